package pickle

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

func read(text string) (any, int64, error) {
	return Read(func() (io.Reader, error) { return strings.NewReader(text), nil }, Hooks{
		Call:       func(Global, []any) (any, error) { return nil, nil },
		Persistent: func(id any) (any, error) { return id, nil },
	})
}

func show(value any) string {
	class, items := Global("tuple"), Sequence(value)
	switch v := value.(type) {
	case *Container:
		class, items = v.Class, v.Items
	case *Tuple:
	default:
		return fmt.Sprint(v)
	}
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = show(item)
	}
	return fmt.Sprintf("%s(%s)", class, strings.Join(texts, " "))
}

// protocols is what Python's pickle.dumps gives with protocols 0 to 4 for
//
//	shared = [1]
//	OrderedDict(a=(-2, 300, -2**40), b=[shared, shared], c=[None, 0.5], d=Namespace(x=1))
var protocols = []string{
	"ccollections\nOrderedDict\np0\n(tRp1\nVa\np2\n(I-2\nI300\nL-109951162777" +
		"6L\ntp3\nsVb\np4\n(lp5\n(lp6\nI1\naag6\nasVc\np7\n(lp8\nNaF0.5\nasVd\np9\nccop" +
		"y_reg\n_reconstructor\np10\n(cargparse\nNamespace\np11\nc__builtin__\no" +
		"bject\np12\nNtp13\nRp14\n(dp15\nVx\np16\nI1\nsbs.",
	"ccollections\nOrderedDict\nq\x00)Rq\x01(X\x01\x00\x00\x00aq\x02(J\xfe\xff\xff\xffM,\x01L-1099511627776" +
		"L\ntq\x03X\x01\x00\x00\x00bq\x04]q\x05(]q\x06K\x01ah\x06eX\x01\x00\x00\x00cq\x07]q\x08(NG?\xe0\x00\x00\x00\x00\x00\x00eX\x01\x00\x00\x00dq\x09ccopy_r" +
		"eg\n_reconstructor\nq\n(cargparse\nNamespace\nq\x0bc__builtin__\nobject\nq" +
		"\x0cNtq\x0dRq\x0e}q\x0fX\x01\x00\x00\x00xq\x10K\x01sbu.",
	"\x80\x02ccollections\nOrderedDict\nq\x00)Rq\x01(X\x01\x00\x00\x00aq\x02J\xfe\xff\xff\xffM,\x01\x8a\x06\x00\x00\x00\x00\x00\xff\x87q\x03X\x01\x00" +
		"\x00\x00bq\x04]q\x05(]q\x06K\x01ah\x06eX\x01\x00\x00\x00cq\x07]q\x08(NG?\xe0\x00\x00\x00\x00\x00\x00eX\x01\x00\x00\x00dq\x09cargparse\nNames" +
		"pace\nq\n)\x81q\x0b}q\x0cX\x01\x00\x00\x00xq\x0dK\x01sbu.",
	"\x80\x03ccollections\nOrderedDict\nq\x00)Rq\x01(X\x01\x00\x00\x00aq\x02J\xfe\xff\xff\xffM,\x01\x8a\x06\x00\x00\x00\x00\x00\xff\x87q\x03X\x01\x00" +
		"\x00\x00bq\x04]q\x05(]q\x06K\x01ah\x06eX\x01\x00\x00\x00cq\x07]q\x08(NG?\xe0\x00\x00\x00\x00\x00\x00eX\x01\x00\x00\x00dq\x09cargparse\nNames" +
		"pace\nq\n)\x81q\x0b}q\x0cX\x01\x00\x00\x00xq\x0dK\x01sbu.",
	"\x80\x04\x95\x85\x00\x00\x00\x00\x00\x00\x00\x8c\x0bcollections\x94\x8c\x0bOrderedDict\x94\x93\x94)R\x94(\x8c\x01a\x94J\xfe\xff\xff\xffM,\x01\x8a\x06\x00\x00\x00\x00\x00" +
		"\xff\x87\x94\x8c\x01b\x94]\x94(]\x94K\x01ah\x08e\x8c\x01c\x94]\x94(NG?\xe0\x00\x00\x00\x00\x00\x00e\x8c\x01d\x94\x8c\x08argparse\x94\x8c\x09Namespace\x94\x93" +
		"\x94)\x81\x94}\x94\x8c\x01x\x94K\x01sbu.",
}

func TestEveryProtocolGivesTheSameValue(t *testing.T) {
	const want = "dict(a tuple(-2 300 -1099511627776) b list(list(1) list(1)) c list({} {}) d argparse.Namespace())"
	for protocol, text := range protocols {
		value, length, err := read(text + "what follows")
		if err != nil || show(value) != want || length != int64(len(text)) {
			t.Errorf("protocol %d: got %s from %d of %d bytes, %v", protocol, show(value), length, len(text), err)
		}
		for n := range len(text) {
			if _, _, err := read(text[:n]); !errors.Is(err, io.EOF) {
				t.Errorf("protocol %d, cut to %d bytes: %v", protocol, n, err)
			}
		}
	}
}

type refusal struct{ text, want string }

func wantRefusals(t *testing.T, refusals []refusal) {
	t.Helper()
	for _, c := range refusals {
		if _, _, err := read(c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	wantRefusals(t, []refusal{
		{".", "lacks its operands"},
		{"N(\x85.", "lacks its operands"},
		{"Nt.", "lacks its operands"},
		{"h\x05.", "no entry 5"},
		{"\x82\x01.", "0x82 is not an opcode"},
		{"\x8e\xff\xff\xff\xff\xff\xff\xff\xff", "limit of 1 GiB"},
		{"V" + strings.Repeat("a", maxText), "limit of 65536 bytes"},
		{"N" + strings.Repeat("2\x86", 64) + ".", "limit of 2097152"},
	})
}

func TestLongPicklesAreLimited(t *testing.T) {
	testenv.Long(t)
	longName := "U\xff" + strings.Repeat("a", 255) + "q\x00"
	wantRefusals(t, []refusal{
		{strings.Repeat("N", MaxValues+1) + ".", "limit of 2097152"},
		{longName + strings.Repeat("h\x00h\x00\x93", MaxValues/6) + ".", "limit of 2097152"},
		{strings.Repeat("N0", maxInstructions/2) + "N.", "limit of 16777216"},
	})
}

func FuzzRead(f *testing.F) {
	for _, text := range protocols {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		value, length, err := read(text)
		if err != nil {
			return
		}
		// The older checkpoints rely on the length to find what follows.
		if _, again, err := read(text[:length]); value == nil || text[length-1] != '.' || again != length || err != nil {
			t.Fatalf("%d bytes gave a %T, and by themselves %d bytes and %v", length, value, again, err)
		}
	})
}
