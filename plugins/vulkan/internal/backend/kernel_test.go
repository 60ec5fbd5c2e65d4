package backend

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/spirv"
	"github.com/gpuhost/gpuhost/plugins/vulkan/internal/vk"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

func (r *rig) compile(body string) ([]byte, error) {
	if !slices.Contains(r.caps.KernelFormats, driver.FormatGLSL) {
		testenv.Skip(r.t, needTools, "no GLSL compiler is installed")
	}
	image, err := r.CompileModule(driver.ModuleSource{Code: []byte("#version 460\n" + body), Filename: "mine.comp"})
	return image.Code, err
}

func TestParametersInOrder(t *testing.T) {
	r := newRig(t, installed(t))
	k := r.load(must(r.compile(`
		layout(binding = 7) buffer Out { float result; };
		layout(binding = 2) uniform In { float base; };
		layout(binding = 4) buffer Unused { float unused; };
		layout(push_constant) uniform P { layout(offset = 8) int i; vec2 v; float a[2]; };
		void main() { result = base + i + 10*v.x + 100*v.y + 1000*a[0] + 10000*a[1]; }`)))
	buffer := func(binding uint32) driver.Param {
		return driver.Param{Kind: driver.ParamBuffer, Size: 8, Binding: binding}
	}
	integer, float := driver.Param{Kind: driver.ParamInteger, Size: 4}, driver.Param{Kind: driver.ParamFloat, Size: 4}
	uniform := driver.Param{Kind: driver.ParamBuffer, Size: 8, Access: driver.Read, Binding: 2}
	if got, want := k.Signature().Params, []driver.Param{uniform, buffer(4), buffer(7), integer, float, float, float, float}; !slices.Equal(got, want) {
		t.Fatalf("parameters %v, want %v", got, want)
	}

	x, view := r.visible(1024)
	binary.LittleEndian.PutUint32(view, math.Float32bits(0.5))
	args := []driver.Arg{
		{Type: driver.ArgInt32, Bits: 1},
		{Type: driver.ArgBuffer, Access: driver.Read, Range: part(x, 0, 16)},
		{Type: driver.ArgUnbound, Access: driver.Read, Range: part(x, 1, 1)},
		{Type: driver.ArgBuffer, Access: driver.Read, Range: part(x, 256, 4)},
		{Type: driver.ArgBuffer, Access: driver.Write, Range: part(x, 512, 4)},
	}
	for _, f := range []float32{2, 3, 4, 5} {
		args = append(args, driver.Arg{Type: driver.ArgFloat32, Bits: uint64(math.Float32bits(f))})
	}
	tooLarge := slices.Clone(args)
	tooLarge[1].Range = r.alloc(int64(r.properties.Limits.MaxUniformBufferRange)+4, driver.AllocRequest{Kind: driver.DeviceMemory})
	q := r.queue()
	n, err := q.Launch([]driver.Launch{{Kernel: k, Grid: blocks(1), Args: args}, {Kernel: k, Grid: blocks(1), Args: tooLarge}})
	refused(t, err, driver.ErrInvalid, "binding 2")
	r.finish(q)
	if got := math.Float32frombits(binary.LittleEndian.Uint32(view[512:])); n != 1 || got != 54321.5 {
		t.Errorf("%d launches gave %v, want 1 and 54321.5", n, got)
	}
}

func TestKernelsThatCannotRun(t *testing.T) {
	r := newRig(t, installed(t))
	for words, body := range map[string]string{
		"mine.comp:2":        `void main() { nonsense; }`,
		"highest set":        `layout(set = 60, binding = 0) buffer B { int x; }; void main() { x = 1; }`,
		"plain 2-D image":    `layout(binding = 0, r32f) uniform image3D i; void main() { imageStore(i, ivec3(0), vec4(0)); }`,
		"signed":             `layout(binding = 0, r32i) uniform iimage2D i; void main() { imageStore(i, ivec2(0), ivec4(0)); }`,
		"format 10":          `layout(binding = 0, rgba16) uniform image2D i; void main() { imageStore(i, ivec2(0), vec4(0)); }`,
		"is 65":              `layout(binding = 0) buffer B { int x; } b[65]; void main() { b[1].x = 1; }`,
		"shared memory":      `shared int s[1 << 20]; void main() { s[gl_WorkGroupID.x] = 1; }`,
		"threads in a block": `layout(local_size_x = 1024, local_size_y = 1024) in; void main() {}`,
		"push constants is":  `layout(push_constant) uniform P { layout(offset = 65536) int x; }; void main() { x; }`,
	} {
		image, err := r.compile(body)
		if err == nil {
			_, err = r.kernel(image, driver.KernelRequest{})
		}
		refused(t, err, driver.ErrCompile, words)
	}
}

func TestManyPushConstantsAreOnlyBytes(t *testing.T) {
	r := newRig(t, installed(t))
	k := r.load(must(r.compile(`
		#extension GL_EXT_shader_8bit_storage : require
		layout(binding = 0) buffer B { uint x; };
		layout(push_constant) uniform P { uint8_t p[99]; };
		void main() { x = uint(p[98]); }`)))
	if got := k.Signature().Params[1:]; !slices.Equal(got, []driver.Param{{Kind: driver.ParamAny, Size: 99}}) {
		t.Fatalf("parameters %v, want one of 99 bytes", got)
	}
	x, view := r.visible(4)
	q, data := r.queue(), append(make([]byte, 98), 7)
	must(q.Launch([]driver.Launch{{Kernel: k, Grid: blocks(1), Data: data, Args: []driver.Arg{
		{Type: driver.ArgBytes, Range: driver.Range{Size: 99}}, {Type: driver.ArgBuffer, Access: driver.Write, Range: x},
	}}}))
	r.finish(q)
	r.expectAll(view, 7, 0, 0, 0)
}

func TestLastWordIsBoundOnlyWhereThatIsHarmless(t *testing.T) {
	r := newRig(t, installed(t))
	x, _ := r.visible(14)
	k := r.load(must(r.compile(`
		#extension GL_EXT_shader_16bit_storage : require
		layout(binding = 0) buffer Any { uint any[]; };
		layout(binding = 1) readonly buffer Fixed { uint kept[]; };
		layout(binding = 2) readonly buffer Counted { float16_t counted[]; };
		void main() { any[0] = kept.length() + counted.length(); }`))).(*kernel)
	for what, c := range map[string]struct {
		binding int
		access  driver.Access
		padded  bool
		want    uint64
	}{
		"declared as read":                  {0, driver.Read, false, 16},
		"written, before a neighbour":       {0, driver.ReadWrite, false, 14},
		"written, before padding":           {0, driver.Write, true, 16},
		"readonly in the shader":            {1, driver.ReadWrite, false, 16},
		"whose 16-bit elements are counted": {2, driver.Read, true, 14},
	} {
		s := must(r.boundSpan(&k.bindings[c.binding], &driver.Arg{Range: x, Access: c.access, Padded: c.padded}))
		if got := s.end - s.start; got != c.want {
			t.Errorf("a buffer of 14 bytes %s is bound with %d, want %d", what, got, c.want)
		}
	}
}

// setsLaunch returns a launch of the kernel Sets whose only buffer is the result.
func (r *rig) setsLaunch(result driver.Range) []driver.Launch {
	src, _ := kernels.InFormat(driver.FormatSPIRV, kernels.Sets)
	args := append(slices.Repeat([]driver.Arg{{Type: driver.ArgNone}}, 4), driver.Arg{Type: driver.ArgBuffer, Access: driver.ReadWrite, Range: result})
	return []driver.Launch{{Kernel: r.load(src.Code), Grid: blocks(1), Args: args}}
}

func TestWithoutPushOrNullDescriptors(t *testing.T) {
	r := newRig(t, installed(t))
	r.absent.memory.destroy()
	r.maxPushed, r.features.robustness.NullDescriptor = 0, 0
	ok(t, r.makeAbsent())
	x, view := r.visible(8)
	q, launch := r.queue(), r.setsLaunch(x)
	for range 200 {
		must(q.Launch(launch))
	}
	r.finish(q)
	r.expectAll(view, 0, 0, 0, 0, 200, 0, 0, 0)
}

func TestSetsAreReused(t *testing.T) {
	r := newRig(t, installed(t))
	x, _ := r.visible(8)
	q, launch := r.queue(), r.setsLaunch(x)
	for range 20 {
		for range poolSize / 4 {
			must(q.Launch(launch))
		}
		r.finish(q)
	}
	if buffers := q.pools[r.compute].all; len(buffers) != 1 || len(buffers[0].descriptors.handles) != 1 {
		t.Errorf("%d command buffers, the first with %d pools of descriptors; want 1 and 1", len(buffers), len(buffers[0].descriptors.handles))
	}
}

func TestMatrixShapes(t *testing.T) {
	const half, single = vk.ComponentTypeFloat16KHR, vk.ComponentTypeFloat32KHR
	d := &device{physicalDevice: new(physicalDevice)}
	product := vk.CooperativeMatrixPropertiesKHR{
		MSize: 16, NSize: 8, KSize: 32, AType: half, BType: half, CType: single, ResultType: single, Scope: vk.ScopeSubgroupKHR,
	}
	d.addProduct(&product, matrixShape{})
	product.Scope = vk.ScopeWorkgroupKHR
	d.addProduct(&product, matrixShape{flexible: true, threads: 128})

	const subgroup, workgroup, sum = vk.ScopeSubgroupKHR, vk.ScopeWorkgroupKHR, spirv.MatrixAccumulator
	f16, f32 := componentTypes[half], componentTypes[single]
	for _, c := range []struct {
		m       spirv.Matrix
		threads uint32
		exists  bool
	}{
		{spirv.Matrix{Use: spirv.MatrixA, Component: f16, Rows: 16, Columns: 32, Scope: subgroup}, 64, true},
		{spirv.Matrix{Use: spirv.MatrixB, Component: f16, Rows: 16, Columns: 32, Scope: subgroup}, 64, false},
		{spirv.Matrix{Use: spirv.MatrixA, Component: f32, Rows: 16, Columns: 32, Scope: subgroup}, 64, false},
		{spirv.Matrix{Use: sum, Component: f16, Rows: 16, Columns: 8, Scope: subgroup}, 64, true},
		{spirv.Matrix{Use: sum, Component: f16, Rows: 16, Columns: 8, Scope: subgroup, Product: true}, 64, false},
		{spirv.Matrix{Use: sum, Component: f32, Rows: 48, Columns: 24, Scope: workgroup, Product: true}, 128, true},
		{spirv.Matrix{Use: sum, Component: f32, Rows: 48, Columns: 24, Scope: workgroup, Product: true}, 64, false},
		{spirv.Matrix{Use: sum, Component: f32, Rows: 40, Columns: 24, Scope: workgroup, Product: true}, 128, false},
	} {
		err := d.checkMatrices(&spirv.Kernel{Matrices: []spirv.Matrix{c.m}, LocalSize: [3]uint32{c.threads, 1, 1}})
		if (err == nil) != c.exists {
			t.Errorf("%+v for %d threads gave %v", c.m, c.threads, err)
		}
	}
}

func BenchmarkLaunch(b *testing.B) {
	r := newRig(b, nil)
	x, _ := r.visible(8)
	for name, launch := range map[string][]driver.Launch{"one set": r.affine(x)(1, 1), "three sets": r.setsLaunch(x)} {
		q := r.queue()
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				must(q.Launch(launch))
				if i%256 == 0 {
					r.finish(q)
				}
			}
			r.finish(q)
		})
	}
}

func TestWithoutTools(t *testing.T) {
	r := newRig(t, installed(t))
	t.Setenv("PATH", t.TempDir())
	if got := kernelFormats(); !slices.Equal(got, []driver.KernelFormat{driver.FormatSPIRV}) {
		t.Errorf("formats %v, want only SPIR-V", got)
	}
	_, err := r.CompileModule(driver.ModuleSource{Code: []byte("void main() {}")})
	refused(t, err, driver.ErrCompile, "glslangValidator")

	src, _ := kernels.InFormat(driver.FormatSPIRV, kernels.Add)
	r.load(must(r.CompileModule(driver.ModuleSource{Code: src.Code})).Code)
}

func TestAMissingCapabilityIsUnsupportedAndDoesNotCompile(t *testing.T) {
	const firstCapability, blockLoads, future = 4 * 6, 5434, 60000
	env := append(installed(t), "PATH=") // spirv-val would refuse the edited module.
	_, dev := openRuntime(t, env)
	missing := map[uint32]string{future: "capability 60000"}
	if dev.Info().Type == driver.CPU {
		missing[blockLoads] = "CooperativeMatrixBlockLoadsNV"
	}
	for number, words := range missing {
		src, _ := kernels.InFormat(driver.FormatSPIRV, kernels.Add)
		binary.LittleEndian.PutUint32(src.Code[firstCapability:], number)
		_, err := dev.LoadKernel(testenv.Context(t), core.KernelSource{Code: src.Code, Entry: "main"})
		refused(t, err, core.ErrUnsupported, words)
		refused(t, err, core.ErrCompile, words)
	}
}
