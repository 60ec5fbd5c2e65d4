package repo

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/standin"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
	"github.com/gpuhost/gpuhost/sdk/cudalike"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// snippet is a fenced block. docs/development.md says what its fence asks for.
type snippet struct {
	page     string
	line     int
	language string
	tag      string // the word after the language
	code     string
}

func snippetsOf(page, text string) (found []snippet, err error) {
	var open *snippet
	for i, line := range strings.Split(text, "\n") {
		trimmed := strings.TrimSpace(line)
		isFence := strings.HasPrefix(trimmed, "```") || strings.HasPrefix(trimmed, "~~~")
		switch {
		case isFence && open == nil:
			open = &snippet{page: page, line: i + 1}
			open.language, open.tag, _ = strings.Cut(trimmed[3:], " ")
		case isFence:
			found, open = append(found, *open), nil
		case open != nil:
			open.code += line + "\n"
		}
	}
	if open != nil {
		return nil, fmt.Errorf("%s:%d: the fence is never closed", page, open.line)
	}
	return found, nil
}

// manual is every snippet, and the scratch folder in which they run.
type manual struct {
	snippets []snippet
	dir      string
	compiler *goCompiler
	help     map[string]string // by command
}

func openManual(t *testing.T) *manual {
	m := &manual{dir: scratchFolder(t), compiler: newGoCompiler(t), help: map[string]string{}}
	for _, page := range pages(t) {
		found, err := snippetsOf(page, read(t, root+"/"+page))
		if err != nil {
			t.Fatal(err)
		}
		m.snippets = append(m.snippets, found...)
	}
	for _, s := range m.snippets {
		if s.language == "go" || s.language == "sh" || s.tag == "" {
			continue
		}
		if err := os.WriteFile(filepath.Join(m.dir, s.tag), []byte(s.code), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func (m *manual) check(t *testing.T, s snippet) error {
	switch s.language {
	case "go":
		if s.tag != "" {
			return quotes(s, read(t, root+"/"+s.tag))
		}
		return m.compiler.compile(s)
	case "c":
		return m.run(t, s.code, "cc", "-fsyntax-only", "-Wall", "-Werror", "-I.", "-x", "c", "-")
	case "cuda":
		return compileCUDA(t, s)
	case "glsl":
		if _, err := exec.LookPath("glslangValidator"); err != nil {
			testenv.Skip(t, "vulkan-tools", "%v", err)
		}
		return m.run(t, s.code, "glslangValidator", "-V", "--stdin", "-S", "comp")
	case "json":
		return json.Unmarshal([]byte(s.code), new(any))
	case "yaml":
		return m.checkYAML(t, s)
	case "sh":
		return m.checkShell(t, s)
	case "python":
		if s.tag != "" {
			return errors.New("test_torch.py runs only blocks whose fence is plain python")
		}
		return nil
	case "text": // a diagram, or what a program prints
		return nil
	}
	return fmt.Errorf("nothing checks a block whose language is %q", s.language)
}

// quotes checks that an example has each paragraph of a snippet.
func quotes(s snippet, example string) error {
	unindented := strings.ReplaceAll(example, "\n\t", "\n")
	for part := range strings.SplitSeq(s.code, "\n\n") {
		if !strings.Contains(example, part) && !strings.Contains(unindented, part) {
			return fmt.Errorf("%s does not have:\n%s", s.tag, part)
		}
	}
	return nil
}

func compileCUDA(t *testing.T, s snippet) error {
	toolkit := standin.CUDAToolkit(t)
	nvrtc, err := cudalike.Load("GPUHOST_NVRTC_LIBRARY", toolkit+"/lib/libnvrtc.so.13")
	if err != nil {
		testenv.Skip(t, "cuda-toolkit", "%v", err)
	}
	_, _, err = nvrtc.CompileModule(
		driver.ModuleSource{Code: []byte(s.code), Filename: "scale.cu", Entries: []string{"scale<__half>"}},
		cudalike.Compilation{Prefix: "nvrtc", Options: []string{"-I" + toolkit + "/include"}, Outputs: []string{"PTX"}})
	return err
}

func TestEverySnippetIsChecked(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		testenv.Skip(t, "bash", "%v", err)
	}
	m := openManual(t)
	// Jobs come last, as they use what the commands have built.
	others := slices.DeleteFunc(slices.Clone(m.snippets), func(s snippet) bool { return s.language == "yaml" })
	jobs := slices.DeleteFunc(slices.Clone(m.snippets), func(s snippet) bool { return s.language != "yaml" })
	for _, s := range append(others, jobs...) {
		t.Run(fmt.Sprintf("%s:%d", s.page, s.line), func(t *testing.T) {
			if err := m.check(t, s); err != nil {
				t.Error(err)
			}
		})
	}

	t.Run("wrong ones are noticed", func(t *testing.T) {
		for _, c := range [][3]string{
			{"", "x", "nothing checks"},
			{"rust", "fn main() {}", "nothing checks"},
			{"go", "s.Lunch(ctx)", "Lunch"},
			{"go", "s.Fill(ctx, x)", "not enough arguments"},
			{"go examples/squares/main.go", "cubes()", "does not have"},
			{"c", "int f(void) { return y; }", "undeclared"},
			{"json", "{", "unexpected end"},
			{"yaml", "devises: {}", "devises"},
			{"yaml unread.yaml", "sets: {}", "no command"},
			{"sh", "gpuhost put a b --kind fp16", "--kind"},
			{"sh", "gpuhost putt a b", "putt"},
			{"sh", "bin/recover -devise cpu", "-devise"},
			{"sh", "make demos", "demos"},
			{"sh", "scripts/none.sh", "none.sh"},
			{"sh run", "gpuhost inspect none.npy", "none.npy"},
		} {
			found, err := snippetsOf("page.md", "```"+c[0]+"\n"+c[1]+"\n```\n")
			if err == nil {
				err = m.check(t, found[0])
			}
			if err == nil || !strings.Contains(err.Error(), c[2]) {
				t.Errorf("%s block %q: %v", c[0], c[1], err)
			}
		}
	})
}
