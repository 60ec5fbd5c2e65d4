package repo

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// goImports has the packages that a snippet can use, by their names.
var goImports = map[string]string{
	"context":  "context",
	"fmt":      "fmt",
	"client":   testenv.Module + "/clients/go",
	"core":     testenv.Module + "/core",
	"ops":      testenv.Module + "/core/ops",
	"tensor":   testenv.Module + "/core/tensor",
	"cuda":     testenv.Module + "/plugins/cuda",
	"sdk":      testenv.Module + "/sdk",
	"cudalike": testenv.Module + "/sdk/cudalike",
	"driver":   testenv.Module + "/sdk/driver",
}

// goCompiler checks snippets' types against the packages as make builds them.
type goCompiler struct {
	files    *token.FileSet
	importer types.Importer
	scope    *ast.File
}

func newGoCompiler(t *testing.T) *goCompiler {
	list := exec.Command("go", "list", "-export", "-f", "{{.ImportPath}} {{.Export}}")
	for _, pkg := range goImports {
		list.Args = append(list.Args, pkg)
	}
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=0"), t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		pkg, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[pkg] = file
	}
	c := &goCompiler{files: token.NewFileSet()}
	c.importer = importer.ForCompiler(c.files, "gc", func(pkg string) (io.ReadCloser, error) { return os.Open(exports[pkg]) })
	if c.scope, err = parser.ParseFile(c.files, "testdata/scope.go", nil, 0); err != nil {
		t.Fatal(err)
	}
	return c
}

// compile takes a snippet that declares a function as a whole file, and any
// other as a function's body among the names of the scope.
func (c *goCompiler) compile(s snippet) error {
	source := "package scope\n"
	for name, pkg := range goImports {
		if regexp.MustCompile(`\b` + name + `\.[A-Z]`).MatchString(s.code) {
			source += fmt.Sprintf("import %s %q\n", name, pkg)
		}
	}
	code := fmt.Sprintf("//line /%s:%d\n%s", path.Base(s.page), s.line+1, s.code)
	var files []*ast.File
	if strings.Contains(code, "\nfunc ") {
		source += code
	} else {
		source += "func _() {\n" + code + "}\n"
		files = append(files, c.scope)
	}
	file, err := parser.ParseFile(c.files, s.page, source, 0)
	if err != nil {
		return err
	}
	var errs []error
	config := types.Config{Importer: c.importer, Error: func(err error) {
		// A snippet may end before it uses what it has made.
		if !strings.Contains(err.Error(), "and not used") {
			errs = append(errs, err)
		}
	}}
	_, _ = config.Check("scope", c.files, append(files, file), nil) // Error has had them all.
	return errors.Join(errs...)
}
