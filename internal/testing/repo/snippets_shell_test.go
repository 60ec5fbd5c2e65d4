package repo

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/core/tensor"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// scratchFolder returns a folder with the tensor files that the snippets name.
func scratchFolder(t *testing.T) string {
	dir, err := os.MkdirTemp("", "manual") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	ctx, dev := testenv.Context(t), testenv.Device(t, testenv.Open(t, core.Options{}), "cpu")
	set, err := tensor.Alloc(ctx, dev, []tensor.Info{{Name: "x", DType: tensor.Float32, Shape: []int64{32, 32}}}, core.AllocOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer set.Close()
	if err := errors.Join(
		os.Mkdir(dir+"/bin", 0o700),
		os.Symlink(program(t, "gpuhost"), dir+"/bin/gpuhost"),
		os.Symlink(program(t, "recover"), dir+"/bin/recover"),
		os.Mkdir(dir+"/Llama-3.2-1B", 0o700),
		tensor.Save(ctx, dir+"/Llama-3.2-1B/model.safetensors", set.Tensors, nil),
		tensor.Save(ctx, dir+"/in.npy", set.Tensors, nil),
	); err != nil {
		t.Fatal(err)
	}
	return dir
}

// program returns the executable that make writes to bin under this name.
func program(t *testing.T, name string) string {
	if name == "gpuhost" {
		return testenv.Build(t, testenv.Module+"/cmd/host")
	}
	return testenv.Build(t, testenv.Module+"/examples/"+strings.TrimPrefix(name, "gpuhost"))
}

// run runs a command in the scratch folder, with sockets there and with neither
// cuda nor hip, so that the snippets do the same on a machine with a GPU.
func (m *manual) run(t *testing.T, input, name string, args ...string) error {
	cmd := exec.CommandContext(testenv.Context(t), name, args...)
	cmd.Dir, cmd.Stdin = m.dir, strings.NewReader(input)
	cmd.Env = append(os.Environ(), "PATH="+m.dir+"/bin:"+os.Getenv("PATH"), "LC_ALL=C",
		"XDG_RUNTIME_DIR="+m.dir, "GPUHOST_SOCKET="+m.dir+"/gpuhost.sock",
		"GPUHOST_PLUGIN_PATH="+filepath.Dir(testenv.CPU(t).Path),
		"GPUHOST_CUDA_LIBRARY="+m.dir+"/none", "GPUHOST_HIP_LIBRARY="+m.dir+"/none")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// checkYAML runs a job. One that is not its page's first adds to that.
func (m *manual) checkYAML(t *testing.T, s snippet) error {
	if s.tag != "" {
		if !slices.ContainsFunc(m.snippets, func(o snippet) bool { return o.tag == "run" && strings.Contains(o.code, s.tag) }) {
			return fmt.Errorf("no command that is run reads %s", s.tag)
		}
		return nil
	}
	text := []byte(s.code)
	first := slices.IndexFunc(m.snippets, func(o snippet) bool { return o.page == s.page && o.language == "yaml" })
	if first >= 0 && m.snippets[first] != s {
		var job, more map[string]any
		err := errors.Join(yaml.Unmarshal([]byte(m.snippets[first].code), &job), yaml.Unmarshal(text, &more))
		if err != nil {
			return err
		}
		for key, value := range more {
			old, wasMap := job[key].(map[string]any)
			if added, isMap := value.(map[string]any); wasMap && isMap {
				maps.Copy(old, added)
			} else {
				job[key] = value
			}
		}
		if text, err = yaml.Marshal(job); err != nil {
			return err
		}
	}
	if err := os.WriteFile(m.dir+"/job.yaml", text, 0o600); err != nil {
		return err
	}
	// The second device is cpu too, as Vulkan would need a GLSL compiler.
	return m.run(t, "", program(t, "gpuhost"), "run", "job.yaml", "--device", "b=cpu@b")
}

var (
	comment   = regexp.MustCompile(`(?m)(^|\s)#.*`)
	separator = regexp.MustCompile(`\n|&&| \| `)
	ourPath   = regexp.MustCompile(`^(\./)?(clients|cmd|core|deploy|examples|integration|plugins|scripts|sdk)(/|$)`)
)

func (m *manual) checkShell(t *testing.T, s snippet) error {
	code := strings.ReplaceAll(comment.ReplaceAllString(s.code, ""), "\\\n", " ")
	errs := []error{m.run(t, code, "bash", "-n")}
	for _, command := range separator.Split(code, -1) {
		errs = append(errs, m.checkWords(t, strings.Fields(command)))
	}
	switch s.tag {
	case "":
	case "run":
		errs = append(errs, m.run(t, "", "bash", "-c", script(code)))
	default:
		errs = append(errs, fmt.Errorf("the fence has %q in place of run", s.tag))
	}
	return errors.Join(errs...)
}

// script makes a snippet wait for its daemon, as someone who types it does, and stop that at the end.
func script(code string) string {
	text := "set -eo pipefail\ntrap 'for p in $(jobs -p); do kill $p; done; wait' EXIT\n"
	for line := range strings.Lines(code) {
		if line == "make build examples\n" {
			continue // They are built.
		}
		text += line
		if strings.HasPrefix(line, "gpuhost serve ") {
			text += "until gpuhost ls >/dev/null 2>&1; do kill -0 $!; sleep 0.02; done\n"
		}
	}
	return text
}

// checkWords checks the paths, make targets and flags that a command names, and does not run it.
func (m *manual) checkWords(t *testing.T, words []string) error {
	var errs []error
	for i, word := range words {
		name, inBin := strings.CutPrefix(word, "bin/")
		switch {
		case ourPath.MatchString(word):
			path, _, _ := strings.Cut(strings.TrimSuffix(word, "/..."), "{")
			if found, _ := filepath.Glob(root + "/" + path + "*"); len(found) == 0 {
				errs = append(errs, fmt.Errorf("there is no %s", word))
			}
		case word == "make" && i == 0:
			errs = append(errs, checkTargets(t, words[1:]))
		case (inBin || name == "gpuhost") && (i == 0 || strings.Contains(words[i-1], "=") || words[0] == "taskset"):
			errs = append(errs, m.checkFlags(t, name, words[i+1:]))
		}
	}
	return errors.Join(errs...)
}

func checkTargets(t *testing.T, args []string) error {
	if slices.Contains(args, "-C") {
		return nil // That is another Makefile.
	}
	makefile := read(t, root+"/Makefile")
	for _, arg := range args {
		if !strings.Contains(arg, "=") && !strings.Contains(makefile, "\n"+arg+":") {
			return fmt.Errorf("make has no target %s", arg)
		}
	}
	return nil
}

// checkFlags looks a command's flags up in its help.
func (m *manual) checkFlags(t *testing.T, name string, args []string) error {
	ask := []string{"--help"}
	if name == "gpuhost" && len(args) > 0 {
		ask, args = []string{args[0], "--help"}, args[1:]
	}
	key := name + " " + ask[0]
	if m.help[key] == "" {
		out, err := exec.CommandContext(testenv.Context(t), program(t, name), ask...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s: %w\n%s", key, err, out)
		}
		m.help[key] = string(out)
	}
	for _, arg := range args {
		flag, _, _ := strings.Cut(arg, "=")
		if len(flag) > 1 && flag[0] == '-' && !regexp.MustCompile(`(?m)^ +(-\w, )?`+regexp.QuoteMeta(flag)+`[\s,]`).MatchString(m.help[key]) {
			return fmt.Errorf("%s has no flag %s", key, flag)
		}
	}
	return nil
}
