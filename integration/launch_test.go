package integration

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// runHost takes a file and a plugin. It starts that with a spare, gives it a
// kernel that never ends, makes the file and waits to be killed.
func runHost(args []string) error {
	ctx := context.Background()
	rt, err := core.Open(ctx, core.Options{Plugins: map[string]core.Plugin{"cpu": {Path: args[1], Args: args[2:], Spare: true}}})
	if err != nil {
		return err
	}
	dev, err := rt.Device(ctx, "cpu")
	if err != nil {
		return err
	}
	gate, gateErr := kernels.Load(ctx, dev, kernels.Gate)
	word, wordErr := dev.Alloc(ctx, 4, core.AllocOptions{})
	s, err := dev.NewStream(ctx, core.StreamOptions{})
	if err := errors.Join(gateErr, wordErr, err); err != nil {
		return err
	}
	return errors.Join(
		s.Launch(ctx, gate, kernels.Single(), core.In(word)),
		until(ctx, "the spare is warm", func() bool { return health(rt, "cpu").SparePID != 0 }),
		os.WriteFile(args[0], nil, 0o600),
		s.Sync(ctx),
	)
}

func TestKilledHostLeavesNothingBehind(t *testing.T) {
	up := func(t *testing.T) string { return filepath.Join(t.TempDir(), "up") }
	t.Run("at work", func(t *testing.T) { killHost(t, up(t), testenv.CPU(t), 2) })
	t.Run("before the handshake", func(t *testing.T) {
		file := up(t)
		killHost(t, file, self(t, "starter", "late", file), 1)
	})
}

// killHost runs a host of a plugin, and kills it once a file is there.
func killHost(t *testing.T, file string, p core.Plugin, processes int) {
	t.Helper()
	ctx, temp := testenv.Context(t), shortTempDir(t)
	role := self(t, "host", append([]string{file, p.Path}, p.Args...)...)
	host := exec.CommandContext(ctx, role.Path, role.Args...)
	host.Env, host.Stderr = append(append(os.Environ(), role.Env...), "TMPDIR="+temp), os.Stderr
	check(t, host.Start())
	err := until(ctx, "the host is up", trigger(file).armed)
	plugins := testenv.Children(host.Process.Pid)
	check(t, errors.Join(err, host.Process.Kill()))
	_ = host.Wait() // It reports the kill.

	if len(plugins) != processes {
		t.Errorf("the host had the processes %v, want %d", plugins, processes)
	}
	for _, pid := range plugins {
		check(t, until(ctx, "plugin "+pid+" has ended", func() bool { return hasEnded(must(strconv.Atoi(pid)).in(t)) }))
	}
	wantNoSocketFolder(t, temp)
}

func descriptorsOf(t *testing.T, pid int) (targets []string) {
	t.Helper()
	dir := "/proc/" + strconv.Itoa(pid) + "/fd"
	for _, e := range must(os.ReadDir(dir)).in(t) {
		if target, err := os.Readlink(filepath.Join(dir, e.Name())); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

func TestPluginInheritsNoStrayDescriptor(t *testing.T) {
	// C code and a parent process leave descriptors open across exec.
	for _, least := range []int{0, 300} {
		secret := must(os.Create(filepath.Join(t.TempDir(), "stray"))).in(t)
		fd := must(unix.FcntlInt(secret.Fd(), unix.F_DUPFD, least)).in(t)
		t.Cleanup(func() { check(t, errors.Join(unix.Close(fd), secret.Close())) })
	}
	rt := openBeside(t, testenv.CPU(t), core.Options{}).rt // The host now holds a ring and memory too.
	testenv.Device(t, rt, badName)
	targets := descriptorsOf(t, health(rt, badName).PID)
	if all := strings.Join(targets, " "); len(targets) < 4 || strings.Contains(all, "stray") || strings.Contains(all, "memfd") {
		t.Errorf("a new plugin has %q", targets)
	}
}

func TestPluginThatOthersCanWriteIsRefused(t *testing.T) {
	for _, what := range []string{"file", "folder", "target of a link"} {
		t.Run(what, func(t *testing.T) {
			path := install(t, testenv.CPU(t).Path, t.TempDir(), "gpuhost-cpu")
			writable := path
			switch what {
			case "folder":
				writable = filepath.Dir(path)
			case "target of a link":
				path = filepath.Join(t.TempDir(), "link")
				check(t, os.Symlink(writable, path))
			}
			check(t, os.Chmod(writable, 0o757))
			wantRefused(t, core.Plugin{Path: path}, "others can write", filepath.Base(writable))
			check(t, os.Chmod(writable, 0o755))
			wantWorking(t, openBeside(t, core.Plugin{Path: path}, core.Options{}).rt, badName)
		})
	}
}

func TestPinnedHashHoldsAtEveryStart(t *testing.T) {
	ctx := testenv.Context(t)
	path := install(t, testenv.CPU(t).Path, t.TempDir(), "gpuhost-cpu")
	content := must(os.ReadFile(path)).in(t)
	pinned := core.Plugin{Path: path, SHA256: fmt.Sprintf("%X", sha256.Sum256(content))}
	rt := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"pinned": pinned}, MaxRestarts: 1})
	wantWorking(t, rt, "pinned")

	content = append(content, 0) // It would still run.
	check(t, errors.Join(os.Remove(path), os.WriteFile(path, content, 0o700)))
	actual := fmt.Sprintf("%x", sha256.Sum256(content))
	wantRefused(t, pinned, actual, pinned.SHA256)

	signalChild(t, health(rt, "pinned").PID, unix.SIGKILL)
	check(t, until(ctx, "the restart is refused", func() bool { return health(rt, "pinned").State == core.StateFailed }))
	_, err := rt.Device(ctx, "pinned")
	wantError(t, err, core.ErrBackendFailed, actual)
}

// backendStates runs "devices" in a folder, with only the given environment.
func backendStates(t *testing.T, gpuhost, dir string, env ...string) map[string]core.State {
	t.Helper()
	cmd := exec.CommandContext(testenv.Context(t), gpuhost, "devices", "--json")
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, os.Stderr
	var result struct {
		Backends []struct {
			Name  string
			State core.State
		}
	}
	check(t, json.Unmarshal(must(cmd.Output()).in(t), &result))
	states := map[string]core.State{}
	for _, b := range result.Backends {
		states[b.Name] = b.State
	}
	return states
}

func TestWorkingDirectoryIsNeverSearched(t *testing.T) {
	gpuhost := install(t, testenv.Build(t, testenv.Module+"/cmd/host"), t.TempDir(), "gpuhost")
	dir := t.TempDir()
	check(t, os.Symlink(testenv.CPU(t).Path, filepath.Join(dir, "gpuhost-hip")))
	for _, env := range []string{"PATH=", "PATH=.", "PATH=:/nowhere", "PATH=../" + filepath.Base(dir), "GPUHOST_PLUGIN_PATH=.", "GPUHOST_PLUGIN_PATH=/nowhere:"} {
		if state := backendStates(t, gpuhost, dir, env)["hip"]; state != core.StateAbsent {
			t.Errorf("with %s, the plugin in the working directory is %s", env, state)
		}
	}
	for _, env := range []string{"PATH=" + dir, "GPUHOST_PLUGIN_PATH=" + dir} {
		if state := backendStates(t, gpuhost, dir, env)["hip"]; state != core.StateReady {
			t.Errorf("with %s, the plugin is %s", env, state)
		}
	}
}

func TestHostWorksUnderAnotherName(t *testing.T) {
	for _, name := range []string{"renamed", "gpuhost-v2"} { // The second looks like a plugin's.
		renamed := install(t, testenv.Build(t, testenv.Module+"/cmd/host"), t.TempDir(), name)
		if states := backendStates(t, renamed, t.TempDir(), "PATH="); states["cpu"] != core.StateReady {
			t.Errorf("as %s, the backends are %v", name, states)
		}
	}
}
