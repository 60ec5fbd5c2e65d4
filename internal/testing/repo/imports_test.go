package repo

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// layer says which of our packages those in a folder may import. Each name
// stands for a folder and all below it, or with a final dot for that one package.
type layer struct {
	folder  string
	imports []string
}

// layers lists each folder before the one around it. Tests may import anything.
var layers = []layer{
	{"cmd/host/internal/bench", []string{"core", "sdk/driver", "internal/rights", "internal/room", "internal/testing/kernels"}},
	{"cmd/host/internal/daemon/keeper", []string{"internal/rights"}},
	{"cmd/host/internal/daemon", []string{"cmd/host/internal/daemon", "cmd/host/internal/remote", "core", "sdk/driver", "internal", "internal/daemonwire"}},
	{"cmd/host/internal", []string{"core", "sdk/driver", "internal"}},
	// The command is also the cpu plugin.
	{"cmd/host", []string{"cmd/host/internal", "clients", "conformance", "core", "plugins/cpu", "sdk", "internal", "internal/daemonwire"}},
	{"clients", []string{"core", "internal/daemonwire"}},
	{"conformance", []string{"core", "sdk/driver", "sdk/oplib", "internal", "internal/testing/kernels"}},
	{"examples/recover", []string{"core", "internal/testing/kernels"}},
	{"examples", []string{"clients", "core"}},

	{"core/internal/transfer", []string{"core/internal/hazard", "core/internal/extent", "core/internal/sched", "sdk/driver", "internal"}},
	{"core/internal/hazard", []string{"core/internal/extent", "core/internal/sched", "sdk/driver"}},
	{"core/internal/supervise", []string{"core/internal/conn", "core/internal/sched", "sdk/driver", "internal"}},
	{"core/internal/conn", []string{"sdk/driver", "internal"}},
	{"core/internal/extent", nil},
	{"core/internal/sched", nil},
	{"core/ops", []string{"core.", "core/tensor.", "sdk/driver", "internal"}},
	{"core/tensor/internal", nil},
	{"core/tensor", []string{"core/tensor/internal", "core.", "sdk/driver", "internal"}},
	{"core.", []string{"core/internal", "sdk/driver", "internal"}},

	{"plugins/amdf", []string{"plugins/amdf", "sdk"}},
	{"plugins/cpu", []string{"plugins/cpu", "sdk"}},
	{"plugins/cuda", []string{"plugins/cuda", "sdk"}},
	{"plugins/hip", []string{"plugins/hip", "sdk"}},
	{"plugins/vulkan", []string{"plugins/vulkan", "sdk"}},
	{"sdk/cudalike", []string{"sdk/driver", "sdk/oplib", "internal"}},
	{"sdk/driver", nil},
	{"sdk", []string{"sdk/driver", "sdk/internal", "internal"}},

	{"integration", nil},
	{"internal/testing", []string{"core", "sdk", "internal", "internal/testing"}},
	// Both ends of the daemon's protocol are users of core, and its messages hold core's types.
	{"internal/daemonwire", []string{"core.", "core/tensor", "internal/rights"}},
	{"internal", []string{"sdk/driver", "internal"}},
}

// within says whether a name covers a package. The name "internal" leaves out
// the two folders that lie above core, so a layer has to ask for those by name.
func within(pkg string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		if name == "internal" && within(pkg, "internal/testing", "internal/daemonwire") {
			return false
		}
		return pkg+"." == name || pkg == name || strings.HasPrefix(pkg, name+"/")
	})
}

// objection says why pkg may not import dep, or nothing if it may. Our own
// packages are named by their folder, and a dep that is ours starts with "./".
func objection(pkg, dep string) string {
	folder, ours := strings.CutPrefix(dep, "./")
	isRPC := within(folder, "internal/wire/pb", "google.golang.org/grpc", "google.golang.org/protobuf", "github.com/golang/protobuf")
	i := slices.IndexFunc(layers, func(l layer) bool { return within(pkg, l.folder) })
	switch {
	case i < 0:
		return "it is in no layer"
	case isRPC && !within(pkg, "core/internal/conn", "sdk.", "internal/wire"):
		return "only the two ends of the connection see protobuf and gRPC"
	case within(folder, "github.com/aws") && !within(pkg, "cmd/host/internal/remote"):
		return "only the command links the S3 client"
	case pkg == "sdk/driver" && strings.Contains(dep, "."):
		return "the drivers' interfaces need only the standard library"
	case ours && !within(folder, layers[i].imports...):
		return "imports only run down"
	}
	return ""
}

func TestImportsRunOneWay(t *testing.T) {
	modules, _ := filepath.Glob(root + "/plugins/*/go.mod")
	var packages []string
	for _, module := range append(modules, root+"/integration/go.mod", root+"/go.mod") {
		cmd := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
		cmd.Dir = filepath.Dir(module)
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(module, err)
		}
		for line := range strings.Lines(strings.ReplaceAll(string(out), testenv.Module+"/", "./")) {
			fields := strings.Fields(line)
			pkg := strings.TrimPrefix(fields[0], "./")
			packages = append(packages, pkg)
			for _, dep := range fields[1:] {
				if why := objection(pkg, dep); why != "" {
					t.Errorf("%s imports %s, but %s", pkg, dep, why)
				}
			}
		}
	}
	for _, l := range layers {
		if !slices.ContainsFunc(packages, func(pkg string) bool { return within(pkg, l.folder) }) {
			t.Errorf("no package was found in %s", l.folder)
		}
	}
}

func TestWrongImportsAreNoticed(t *testing.T) {
	for _, c := range [][2]string{
		{"core", "./core/tensor"},
		{"core", "./internal/wire/pb"},
		{"core/tensor", "github.com/aws/aws-sdk-go-v2/service/s3"},
		{"core", "./internal/testing/kernels"},
		{"core/internal/supervise", "google.golang.org/grpc/status"},
		{"core/internal/hazard", "./core/internal/conn"},
		{"core/internal/extent", "./sdk/driver"},
		{"core/internal/sched", "./internal/spin"},
		{"core/internal/conn", "./core/internal/supervise"},
		{"cmd/host", "./internal/testing/testenv"},
		{"conformance", "./internal/testing/standin"},
		{"internal/ring", "./core"},
		{"internal/check", "./sdk"},
		{"sdk", "./internal/daemonwire"},
		{"sdk/driver", "golang.org/x/sys/unix"},
		{"plugins/cuda/internal/cuda", "./internal/shm"},
		{"elsewhere", "fmt"},
	} {
		if objection(c[0], c[1]) == "" {
			t.Errorf("%s may import %s", c[0], c[1])
		}
	}
}
