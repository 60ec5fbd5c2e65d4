package wire

import (
	"errors"
	"reflect"
	"testing"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// samples has a command of each op, with a distinct value in every field.
var samples = []Command{
	{Op: OpCopy, Dst: Range{1<<32 | 1, 2, 3}, Src: Range{2<<32 | 4, 5, 6}},
	{Op: OpFill, Dst: Range{1<<32 | 1, 2, 3}, Value: 0xab},
	{
		Op: OpLaunch, Object: 3<<32 | 7,
		Grid: driver.Grid{Blocks: driver.Dim{X: 1, Y: 2, Z: 3}, Threads: driver.Dim{X: 4, Y: 5, Z: 6}, SharedBytes: 7},
		Args: []Arg{
			{Type: driver.ArgBuffer, Access: driver.Read, Range: Range{1<<32 | 1, 2, 3}},
			{Type: driver.ArgBuffer, Access: driver.Write, Range: Range{1<<32 | 4, 5, 6}},
			{Type: driver.ArgUnbound, Access: driver.ReadWrite, Range: Range{1<<32 | 7, 8, 9}},
			{Type: driver.ArgInt32, Bits: 10}, {Type: driver.ArgUint32, Bits: 11}, {Type: driver.ArgFloat32, Bits: 12},
			{Type: driver.ArgInt64, Bits: 13 << 40}, {Type: driver.ArgUint64, Bits: 14 << 40}, {Type: driver.ArgFloat64, Bits: 15 << 40},
		},
	},
	{
		Op: OpLaunch, Object: 3<<32 | 7, Data: []byte("0123456789abc"),
		Args: []Arg{
			{Type: driver.ArgBuffer, Access: driver.Write, Padded: true, Range: Range{1<<32 | 1, 2, 3}},
			{Type: driver.ArgBool, Bits: 1}, {Type: driver.ArgInt8, Bits: 0x82}, {Type: driver.ArgUint8, Bits: 3},
			{Type: driver.ArgInt16, Bits: 0x8004}, {Type: driver.ArgUint16, Bits: 5},
			{Type: driver.ArgFloat16, Bits: 0x3c06}, {Type: driver.ArgBFloat16, Bits: 0x3f07}, {Type: driver.ArgNone},
			{Type: driver.ArgBytes, Range: Range{Offset: 1, Size: 12}},
			{Type: ArgAddressIn, Access: driver.Read, Range: Range{1<<32 | 8, 9, 10}, Bits: 4},
			{Type: ArgAddress, Access: driver.ReadWrite, Range: Range{1<<32 | 11, 12, 13}},
			{Type: driver.ArgBlocks, Access: driver.Read, Range: Range{1<<32 | 14, 16, 12}},
		},
	},
	{
		Op: OpLaunch, Object: 3<<32 | 7,
		Args: []Arg{
			{Type: driver.ArgImage, Access: driver.Read, Range: Range{Memory: 1<<32 | 1}, Bits: 5},
			{Type: driver.ArgSampler, Bits: 6},
		},
	},
	{
		Op: OpCopyRegion, Dst: Range{1<<32 | 1, 2, 3}, Src: Range{2<<32 | 4, 5, 6},
		Shape: &driver.CopyShape{Width: 7, Height: 8, Depth: 9, DstPitch: 10, SrcPitch: 11, DstSlicePitch: 12, SrcSlicePitch: 13},
	},
	{Op: OpReplay, Object: 1<<32 | 8},
	{Op: OpStamp, Value: 9},
	{Op: OpWait, Object: 1<<32 | 10, Value: 11, Semaphore: 1<<32 | 12},
	{Op: OpFollow, Object: 1<<32 | 13, Value: 14},
	{Op: OpMark},
	{Op: OpRaise, Object: 1<<32 | 17, Value: 18},
	{Op: OpSignal, Object: 1<<32 | 15},
	{
		Op: OpCall, Object: 3<<32 | 16,
		Args: []Arg{
			{Type: driver.ArgBuffer, Access: driver.ReadWrite, Range: Range{1<<32 | 1, 2, 3}},
			{Type: driver.ArgInt32, Bits: 4},
		},
	},
}

func TestCommandsRoundTripAndPrefixesAreShort(t *testing.T) {
	for _, want := range samples {
		encoded := want.Append(nil)
		var got Command
		if rest, err := got.Decode(append(encoded, 42)); err != nil || len(rest) != 1 || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and %v with %d bytes left, want %+v", got, err, len(rest), want)
		}
		for n := range encoded {
			if _, err := got.Decode(encoded[:n]); !errors.Is(err, ErrShort) {
				t.Fatalf("%d bytes of op %d gave %v", n, want.Op, err)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, c := range samples {
		f.Add(c.Append(nil))
	}
	f.Add(make([]byte, 64))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second Command
		rest, err := first.Decode(b)
		if errors.Is(err, ErrShort) && len(b) >= MaxCommand {
			t.Fatal("a reader would wait for more bytes than any command has")
		}
		if err != nil {
			return
		}
		encoded := first.Append(nil)
		if _, err := second.Decode(encoded); err != nil || len(encoded) != len(b)-len(rest) || !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v came back as %+v, %v", first, second, err)
		}
	})
}

func TestAFreedIDIsNotGivenAgain(t *testing.T) {
	var ids IDs
	first, _ := ids.New()
	ids.Free(first)
	if second, _ := ids.New(); second == first || second.Slot() != first.Slot() || first == 0 {
		t.Errorf("%#x, then %#x", first, second)
	}
}
