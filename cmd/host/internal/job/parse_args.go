package job

import (
	"encoding/hex"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

const addressSize = 8

var (
	accesses = map[string]core.Access{"in": core.Read, "out": core.Write, "inout": core.ReadWrite}

	argumentKinds = []string{
		"in", "out", "inout", "none", "sampler", "bytes", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
		"float16", "bfloat16", "float32", "float64",
	}
	// formKeys say how a buffer is passed.
	formKeys     = []string{"set", "binding", "address", "at", "image", "filter", "edge"}
	argumentKeys = slices.Concat(argumentKinds, formKeys)
)

func (p *parser) parseArguments(list node) []argument {
	var args []argument
	var lastBytes []byte
	for _, n := range list.items("a list of arguments") {
		n.expect(yaml.MappingNode, "an argument such as {in: x} or {float32: 2.5}")
		r := n.record(argumentKeys...)
		kind := r.choice(argumentKinds...)
		value := r.get(kind)
		var a argument
		switch kind {
		case "in", "out", "inout":
			a = p.bufferArgument(value, accesses[kind])
			a.parseAddress(r, len(lastBytes))
			a.parseBinding(r)
			a.parseImage(r)
		case "sampler":
			r.without(kind, "address", "at", "image", "filter", "edge")
			value.expect(yaml.MappingNode, "a map such as {filter: linear, edge: repeat}")
			a.scalar = core.WithSampler(parseSampler(value.record("filter", "edge")))
			a.parseBinding(r)
		case "none":
			r.without(kind, "address", "at", "image", "filter", "edge")
			if !value.boolean() {
				value.fail("this key takes only true")
			}
			a.scalar = core.None()
			a.parseBinding(r)
		case "bytes":
			r.without(kind, formKeys...)
			lastBytes = value.hexadecimal()
			a.scalar = core.Bytes(lastBytes)
		default:
			r.without(kind, formKeys...)
			a.scalar = parseScalar(kind, value)
		}
		args = append(args, a)
	}
	return args
}

func (p *parser) bufferArgument(n node, access core.Access) argument {
	return argument{buffer: reference(n, "buffer", p.buffers), access: access}
}

// parseAddress is given the size of the last bytes before the argument.
func (a *argument) parseAddress(r record, room int) {
	address, at := r.get("address"), r.get("at")
	if address.present() && address.boolean() {
		a.form = asAddress
	}
	if !at.present() {
		return
	}
	if address.present() && a.form != asAddress {
		address.fail(`"at" passes an address, so this cannot be false`)
	}
	a.form, a.at = asMember, int(at.whole(0, driver.MaxArgBytes).Int64())
	if room == 0 {
		at.fail(`this puts an address into the "bytes" argument before it, and there is none`)
	} else if a.at+addressSize > room {
		at.fail("an address takes bytes %d to %d, but the argument before it has only %d", a.at, a.at+addressSize-1, room)
	}
}

func (a *argument) parseBinding(r record) {
	r.only("binding", "set")
	binding := r.get("binding")
	if !binding.present() {
		return
	}
	if a.form != asParameter {
		binding.fail("an address has no binding")
	}
	a.form, a.binding = asBinding, binding.uint32()
	if set := r.get("set"); set.present() {
		a.set = set.uint32()
	}
}

func parseScalar(kind string, n node) core.Arg {
	switch kind {
	case "bool":
		return core.Bool(n.boolean())
	case "int8":
		return core.Int8(int8(n.whole(math.MinInt8, math.MaxInt8).Int64()))
	case "uint8":
		return core.Uint8(uint8(n.whole(0, math.MaxUint8).Uint64()))
	case "int16":
		return core.Int16(int16(n.whole(math.MinInt16, math.MaxInt16).Int64()))
	case "uint16":
		return core.Uint16(uint16(n.whole(0, math.MaxUint16).Uint64()))
	case "int32":
		return core.Int32(int32(n.whole(math.MinInt32, math.MaxInt32).Int64()))
	case "uint32":
		return core.Uint32(n.uint32())
	case "int64":
		return core.Int64(n.whole(math.MinInt64, math.MaxInt64).Int64())
	case "uint64":
		return core.Uint64(n.whole(0, math.MaxUint64).Uint64())
	case "float16":
		return core.Float16(n.half(float16Format))
	case "bfloat16":
		return core.BFloat16(n.half(bfloat16Format))
	case "float32":
		return core.Float32(float32(n.float(32)))
	default:
		return core.Float64(n.float(64))
	}
}

// hexadecimal reads two digits for each byte, with any space between bytes.
func (n node) hexadecimal() []byte {
	const what = "two hexadecimal digits for each byte, in the order of memory"
	var data []byte
	for word := range strings.FieldsSeq(n.text(what)) {
		var err error
		data, err = hex.AppendDecode(data, []byte(word))
		if strings.HasPrefix(strings.ToLower(word), "0x") {
			n.fail("expected %s, found %.60q; leave out 0x, and put a number's lowest byte first", what, word)
		} else if err != nil {
			n.fail("expected %s, found %.60q", what, word)
		}
	}
	if len(data) == 0 || len(data) > driver.MaxArgBytes {
		n.fail("expected 1 to %d bytes, found %d", driver.MaxArgBytes, len(data))
	}
	return data
}
