package cpu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// shape is a C type, and how each number in it is reached from a value.
type shape struct {
	ctype   string
	numbers []string
}

func numberShapes(names ...string) (shapes []shape) {
	for _, name := range names {
		shapes = append(shapes, shape{name, []string{""}})
	}
	return shapes
}

func compiles(d *device, source string) bool {
	_, err := d.Compile([]byte(source), "probe.c")
	return err == nil
}

func plainShapes(d *device) []shape {
	shapes := numberShapes("int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "int64_t", "void *", "float", "float", "double", "double")
	if compiles(d, "void k(_Float16 h) {}") {
		shapes = append(shapes, numberShapes("_Float16")...)
	}
	return shapes
}

// program is C source with kernels that compare their arguments with the same values in memory.
type program struct {
	strings.Builder
	types   int
	kernels [][]shape
}

func (p *program) define(ctype string, numbers ...string) shape {
	p.types++
	fmt.Fprintf(p, "typedef %s t%d;\n", ctype, p.types)
	return shape{fmt.Sprint("t", p.types), numbers}
}

// addKernel adds one that sets bit i of its block's word if argument i is wrong.
// It then overwrites the argument, which the next block must not see.
func (p *program) addKernel(params []shape) {
	fmt.Fprintf(p, "void k%d(const gpuhost_block *b, char *memory", len(p.kernels))
	for i, s := range params {
		fmt.Fprintf(p, ", %s a%d", s.ctype, i)
	}
	p.WriteString(") {\nuint32_t wrong = 0;\n")
	for i, s := range params {
		for _, number := range s.numbers {
			fmt.Fprintf(p, "wrong |= (a%[1]d%[2]s != (*(%[3]s *)(memory + %[4]d))%[2]s) << %[1]d;\n", i, number, s.ctype, (i+1)*driver.MaxArgBytes)
		}
		fmt.Fprintf(p, "for (size_t i = 0; i < sizeof a%[1]d; i++) ((volatile char *)&a%[1]d)[i] = 0;\n", i)
	}
	p.WriteString("((uint32_t *)memory)[b->index.x] = ~wrong;\n}\n")
	p.kernels = append(p.kernels, params)
}

// run launches every kernel that loads, and returns the errors of the others.
func (p *program) run(t *testing.T, d *device, rng *rand.Rand, options ...string) (refusals []error) {
	t.Helper()
	const blocks = 40
	m := loadModule(t, d, driver.ModuleSource{Code: []byte("#include <gpuhost.h>\n" + p.String()), Options: append(options, "-O1")})
	memory := alloc(t, d, 32*driver.MaxArgBytes)
	for i, params := range p.kernels {
		k, err := m.Kernel(driver.KernelRequest{Entry: fmt.Sprint("k", i)})
		if err != nil {
			refusals = append(refusals, err)
			continue
		}
		data := bytesOf(memory)
		clear(data)
		l := driver.Launch{Kernel: k, Grid: row(blocks), Args: []driver.Arg{buffer(memory)}, Data: data}
		for i, param := range k.Signature().Params[1:] {
			at := driver.Range{Offset: int64(i+1) * driver.MaxArgBytes, Size: int64(param.Size)}
			for j := range at.Size {
				data[at.Offset+j] = byte(0x21+rng.IntN(26)) | byte(rng.IntN(2))<<7 // No float of these bytes is a NaN.
			}
			arg := driver.Arg{Type: driver.ArgBytes, Range: at}
			if param.Kind != driver.ParamAny { // The parameter's type decides, whatever this one is.
				arg = driver.Arg{Type: driver.ArgUint64, Bits: binary.LittleEndian.Uint64(data[at.Offset:])}
			}
			l.Args = append(l.Args, arg)
		}
		must(new(queue).Launch([]driver.Launch{l}))(t)
		for block := range blocks {
			if wrong := ^word(memory, block); wrong != 0 {
				t.Fatalf("block %d of a kernel of %v got wrong arguments, by bit %#b, in\n%s", block, params, wrong, p.String()[:strings.Index(p.String(), "void k0")])
			}
		}
	}
	return refusals
}

// Each shape comes after every number of integers and of floats that matters.
func TestStructsArriveAsTheCompilerExpects(t *testing.T) {
	d, p := openDevice(t), new(program)
	shapes := []shape{
		p.define("struct { char a; }", ".a"),
		p.define("struct { char a[3]; }", ".a[0]", ".a[2]"),
		p.define("struct { int a; float b; }", ".a", ".b"),
		p.define("struct { double a; int b; }", ".a", ".b"),
		p.define("struct { void *a; float b, c; }", ".a", ".b", ".c"),
		p.define("struct { int64_t a, b; }", ".a", ".b"),
		p.define("struct { float a[3]; }", ".a[0]", ".a[1]", ".a[2]"),
		p.define("struct { float a; double b; }", ".a", ".b"),
		p.define("struct { struct { double x, y; } a[2]; }", ".a[0].x", ".a[0].y", ".a[1].x", ".a[1].y"),
		p.define("struct { float a[5]; }", ".a[0]", ".a[4]"),
		p.define("union { float a[2]; int b; }", ".a[0]", ".a[1]"),
		p.define("union { float a[2]; float b; }", ".a[0]", ".a[1]"),
		p.define("struct { int a : 3, b : 20; float c, d; }", ".a", ".b", ".c", ".d"),
		p.define("struct __attribute__((packed)) { char a; double b; }", ".a", ".b"),
		p.define("struct __attribute__((packed)) { double a; char b; }", ".a", ".b"),
		p.define("struct __attribute__((aligned(16))) { int64_t a; }", ".a"),
		p.define("struct { _Alignas(16) int64_t a; int64_t b; }", ".a", ".b"),
		p.define("struct { _Alignas(16) float a[4]; }", ".a[0]", ".a[3]"),
		p.define("struct { _Alignas(64) int a; }", ".a"),
		p.define("struct { short a[2][500]; }", ".a[0][0]", ".a[1][499]"),
		p.define("double _Complex", ""),
	}
	integer, float := numberShapes("int16_t")[0], numberShapes("float")[0]
	for _, s := range shapes {
		for _, before := range []int{0, 3, 4, 5, 7, 9} {
			var params []shape
			for range before {
				params = append(params, integer, float)
			}
			p.addKernel(append(params, s, integer, float, s))
		}
	}
	p.addKernel([]shape{p.define("struct { char a[4096]; }", ".a[0]", ".a[4095]")})
	check(t, errors.Join(p.run(t, d, rand.New(rand.NewPCG(1, 2)))...))
}

func (p *program) randomRecord(rng *rand.Rand, members []shape) shape {
	oneIn := func(n int, text string) string {
		if rng.IntN(n) != 0 {
			return ""
		}
		return text
	}
	var body strings.Builder
	var numbers []string
	member := members[rng.IntN(len(members))]
	for i := range 1 + rng.IntN(3) {
		if rng.IntN(2) == 0 {
			member = members[rng.IntN(len(members))]
		}
		suffix, indexes := oneIn(20, " __attribute__((aligned(16)))"), []string{""}
		if rng.IntN(5) == 0 {
			suffix, indexes = "[2]", []string{"[0]", "[1]"}
		} else if strings.Contains(member.ctype, "int") && rng.IntN(4) == 0 {
			suffix = " : 7"
		}
		fmt.Fprintf(&body, "%s m%d%s; ", member.ctype, i, suffix)
		for _, index := range indexes {
			for _, number := range member.numbers {
				numbers = append(numbers, fmt.Sprintf(".m%d%s%s", i, index, number))
			}
		}
	}
	keyword := []string{"struct", "struct", "struct", "union"}[rng.IntN(4)]
	attributes := oneIn(6, "__attribute__((packed)) ") + oneIn(15, fmt.Sprintf("__attribute__((aligned(%d)))", 8<<rng.IntN(3)))
	return p.define(fmt.Sprintf("%s %s { %s}", keyword, attributes, &body), numbers...)
}

func TestRandomStructsArriveOrAreRefused(t *testing.T) {
	kernels := testenv.ShortOr(30, 60)
	d := openDevice(t)
	plain := plainShapes(d)
	for seed := range uint64(2) {
		rng, p, shapes := rand.New(rand.NewPCG(seed, 0)), new(program), plain
		for range 2 {
			members := shapes
			for range 30 {
				shapes = append(shapes, p.randomRecord(rng, members))
			}
		}
		for range kernels {
			params := make([]shape, 1+rng.IntN(12))
			for i := range params {
				params[i] = shapes[rng.IntN(len(shapes))]
			}
			p.addKernel(params)
		}
		// The two versions describe bit-fields differently.
		if refusals := p.run(t, d, rng, fmt.Sprint("-gdwarf-", 4+seed%2)); len(refusals) > kernels/2 {
			t.Errorf("too many kernels were refused: %v", errors.Join(refusals...))
		}
	}
}

func TestWhatCannotBeClassifiedIsRefused(t *testing.T) {
	d := openDevice(t)
	const types = `
typedef float four __attribute__((vector_size(16)));
struct vector { four v; };
struct wide { long double x; };
struct empty {};
struct large { char a[4097]; };
struct half { char a[2049]; };
struct pair { __int128 x; };
struct tail { float x; int rest[]; };
`
	for params, want := range map[string]string{
		"four v":                       `has type four, and "v" cannot be passed`,
		"long double x":                "has type long double",
		"__int128 x":                   "numbers of up to 64 bits",
		"int n, struct vector v":       `parameter 3 of k has type struct vector, and "v" cannot be passed: it holds the type vector of float`,
		"struct wide w":                "it holds the type long double",
		"struct empty e":               "it has no bytes",
		"struct tail t":                "an array of no length",
		"struct large l":               "4097 bytes, and the limit is 4096",
		"struct half a, struct half b": `"b" cannot be passed: it brings the structs to 4098 bytes`,
		"long a, long b, long c, long d, long e, long f, long g, long h, struct pair p": "put _Alignas on a number in it",
	} {
		_, err := d.Load(compile(t, d, types+"void k(const gpuhost_block *b_, "+params+") {}"), "k")
		wantError(t, err, driver.ErrCompile, want)
	}
}

func TestNarrowArgumentsAreExtended(t *testing.T) {
	d := openDevice(t)
	out := alloc(t, d, 24)
	args := []driver.Arg{
		buffer(out),
		{Type: driver.ArgInt8, Bits: 0xfe},
		{Type: driver.ArgUint8, Bits: 0xfe},
		{Type: driver.ArgInt16, Bits: 0xfffd},
		{Type: driver.ArgUint16, Bits: 0xfffd},
		{Type: driver.ArgBool, Bits: 1},
		{Type: driver.ArgNone},
	}
	const body = "{ out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = e; out[5] = !f; }"
	for name, image := range map[string][]byte{
		// With no signature, whole registers show what the caller put there.
		"unknown": prebuild(t, "void k(void *block, int *out, int a, int b, int c, int d, int e, void *f)"+body, "-g0"),
		"known":   compile(t, d, "void k(void *block, int *out, int8_t a, uint8_t b, int16_t c, uint16_t d, _Bool e, void *f)"+body),
	} {
		clear(bytesOf(out))
		launch(t, load(t, d, image, "k"), row(1), args...)
		for i, want := range []int32{-2, 0xfe, -3, 0xfffd, 1, 1} {
			if got := int32(word(out, i)); got != want {
				t.Errorf("%s signature: argument %d is %d, want %d", name, i, got, want)
			}
		}
	}
}

func TestHalfFloats(t *testing.T) {
	d := openDevice(t)
	for _, c := range []struct {
		ctype string
		arg   driver.ArgType
		kind  driver.ParamKind
	}{
		{"_Float16", driver.ArgFloat16, driver.ParamFloat},
		{"__bf16", driver.ArgBFloat16, driver.ParamBFloat},
		{"uint16_t", driver.ArgBFloat16, driver.ParamInteger},
	} {
		source := fmt.Sprintf("void k(const gpuhost_block *b, %s *out, %[1]s x) { *out = x; }", c.ctype)
		if !compiles(d, "#include <gpuhost.h>\n"+source) {
			t.Logf("the compiler has no %s", c.ctype)
			continue
		}
		k, out := load(t, d, compile(t, d, source), "k"), alloc(t, d, 4)
		launch(t, k, row(1), buffer(out), driver.Arg{Type: c.arg, Bits: 0xbe42})
		if got := k.Signature().Params[1]; got != (driver.Param{Kind: c.kind, Size: 2}) || word(out, 0) != 0xbe42 {
			t.Errorf("%s is described as %+v and arrives as %#x", c.ctype, got, word(out, 0))
		}
	}
}

func TestLaunchOfOneBlockDoesNotAllocate(t *testing.T) {
	d := openDevice(t)
	known := compile(t, d, "struct s { int a[9]; }; void k(const gpuhost_block *b, short n, struct s s) {}")
	unknown := prebuild(t, "void k(void *b, short n) {}", "-g0")
	args := []driver.Arg{{Type: driver.ArgInt16}, {Type: driver.ArgBytes, Range: driver.Range{Size: 36}}}
	for _, l := range []driver.Launch{
		{Kernel: load(t, d, known, "k"), Args: args, Data: make([]byte, 36)},
		{Kernel: load(t, d, unknown, "k"), Args: args[:1]},
	} {
		l.Grid = row(1)
		q, launches := new(queue), []driver.Launch{l}
		if n := testing.AllocsPerRun(10, func() { _, _ = q.Launch(launches) }); n != 0 {
			t.Errorf("a launch with %d arguments allocates %v times", len(l.Args), n)
		}
	}
}
