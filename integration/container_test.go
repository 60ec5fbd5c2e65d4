package integration

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuhost/gpuhost/core"
	"github.com/gpuhost/gpuhost/internal/testing/kernels"
	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

// outliveAKill checks that bytes on the cpu plugin are there after a kill, which comes after a change.
func outliveAKill(ctx context.Context, rt *core.Runtime, change func() error) error {
	dev, err := rt.Device(ctx, "cpu")
	if err != nil {
		return err
	}
	b, err := dev.Alloc(ctx, 4, core.AllocOptions{})
	if err != nil {
		return err
	}
	defer b.Close()
	plugin, err := child(health(rt, "cpu").PID)
	if err != nil {
		return err
	}
	if err := errors.Join(b.Write(ctx, 0, []byte("kept")), change(), plugin.Kill(), plugin.Release()); err != nil {
		return err
	}
	err = until(ctx, "the plugin is replaced", func() bool {
		s := health(rt, "cpu")
		return (s.Restarts > 0 && s.State == core.StateReady) || s.State == core.StateFailed
	})
	got := make([]byte, 4)
	if err := errors.Join(err, b.Read(ctx, 0, got)); err != nil || string(got) != "kept" {
		return errors.Join(fmt.Errorf("read %q", got), err)
	}
	return nil
}

func noChange() error { return nil }

func compileOn(ctx context.Context, rt *core.Runtime) error {
	dev, err := rt.Device(ctx, "cpu")
	if err != nil {
		return err
	}
	k, err := kernels.Load(ctx, dev, kernels.Affine)
	return errors.Join(err, k.Close())
}

func TestAnyTMPDIRWillDo(t *testing.T) {
	cpu, base := testenv.CPU(t), shortTempDir(t)
	t.Chdir(base)
	for _, temp := range []string{base + "//a/", base + "/b|c", base + "/d\ne", base + "/./f/../f", "g", base + "/" + strings.Repeat("h", 120)} {
		t.Run(strings.TrimPrefix(temp, base), func(t *testing.T) {
			check(t, os.MkdirAll(filepath.Clean(temp), 0o700))
			t.Setenv("TMPDIR", temp)
			ctx, rt := testenv.Context(t), testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"cpu": cpu}})
			check(t, compileOn(ctx, rt))
			check(t, outliveAKill(ctx, rt, func() error { return os.Remove(temp) }))
			if err := compileOn(ctx, rt); err == nil || !strings.Contains(err.Error(), "TMPDIR") {
				t.Errorf("with the folder gone, a compile gives %v", err)
			}
		})
	}
}

// runRecovery takes a plugin. It shows a recovery, and prints what a compile gives.
func runRecovery(args []string) error {
	ctx, cancel := patience()
	defer cancel()
	rt, err := core.Open(ctx, core.Options{Plugins: map[string]core.Plugin{"cpu": {Path: args[0], Args: args[1:]}}})
	if err != nil {
		return err
	}
	if err := outliveAKill(ctx, rt, noChange); err != nil {
		return err
	}
	fmt.Println(compileOn(ctx, rt))
	return rt.Close()
}

// inRole returns the command for this executable in a role, behind a shell script that ends by running "$@".
func inRole(t *testing.T, script, role string, args ...string) *exec.Cmd {
	p := self(t, role, args...)
	cmd := exec.CommandContext(testenv.Context(t), "sh", slices.Concat([]string{"-ec", script, "sh", p.Path}, p.Args)...)
	cmd.Env = append(os.Environ(), p.Env...)
	return cmd
}

func TestNoWritableFolderAtAll(t *testing.T) {
	const readOnly = `exec unshare --mount sh -ec '
		for dir in /tmp /dev/shm; do mount --bind $dir $dir; mount -o remount,bind,ro $dir; done
		unset TMPDIR; exec "$@"' sh "$@"`
	if out, err := exec.Command("sh", "-ec", readOnly, "sh", "true").CombinedOutput(); err != nil {
		testenv.Skip(t, "root", "cannot make folders read-only in a namespace: %v %s", err, out)
	}
	out, err := inRole(t, readOnly, "recovery", testenv.CPU(t).Path).CombinedOutput()
	if err != nil || !regexp.MustCompile(`set TMPDIR .*read-only file system`).Match(out) {
		t.Errorf("got %v: %s", err, out)
	}
	older := self(t, "starter", "older")
	out, err = inRole(t, readOnly, "recovery", append([]string{older.Path}, older.Args...)...).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "none of TMPDIR, /tmp and /dev/shm") {
		t.Errorf("an older plugin gives %v: %s", err, out)
	}
}

func hasEnded(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err != nil || strings.Contains(string(status), "\nState:\tZ")
}

func TestACompileThatIsCutShortLeavesNothing(t *testing.T) {
	gpuhost := testenv.Build(t, testenv.Module+"/cmd/host")
	for _, end := range []string{"interrupt", "kill of the host", "kills of the plugin", "kill of both"} {
		t.Run(end, func(t *testing.T) {
			ctx, dir, temp := testenv.Context(t), t.TempDir(), t.TempDir()
			syscall.ForkLock.RLock()
			for name, text := range map[string]string{
				"cc":       "#!/bin/sh\necho $$ >" + dir + "/new && mv " + dir + "/new " + dir + "/pid && exec sleep 600\n",
				"k.c":      "void k(void) {}",
				"job.yaml": "version: 1\ndevices: {a: cpu}\nkernels: {k: {cpu: k.c}}\nsteps: [{device: a, launch: k, grid: [1], block: [1]}]\n",
			} {
				check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
			}
			syscall.ForkLock.RUnlock()
			run := func(cc string) *exec.Cmd {
				cmd := exec.CommandContext(ctx, gpuhost, "run", "--log-level", "debug", filepath.Join(dir, "job.yaml"))
				cmd.Env = append(os.Environ(), "TMPDIR="+temp, "CC="+cc)
				return cmd
			}
			host := run(filepath.Join(dir, "cc"))
			check(t, host.Start())
			var compilers []int
			compiling := func() (plugin *os.Process) {
				check(t, until(ctx, "a compiler runs", func() bool { return trigger(dir+"/pid").armed() || hasEnded(host.Process.Pid) }))
				pid, err := os.ReadFile(dir + "/pid")
				if err != nil {
					return nil
				}
				check(t, os.Remove(dir+"/pid"))
				compilers = append(compilers, must(strconv.Atoi(strings.TrimSpace(string(pid)))).in(t))
				return must(childOf(host.Process.Pid, must(syscall.Getpgid(compilers[len(compilers)-1])).in(t))).in(t)
			}
			plugin := compiling()
			if plugin == nil || len(must(os.ReadDir(temp)).in(t)) != 1 {
				t.Fatalf("no compiler has a folder in TMPDIR; the host ended with %v", host.Wait())
			}
			switch end {
			case "interrupt":
				check(t, host.Process.Signal(os.Interrupt))
			case "kill of the host":
				check(t, host.Process.Kill())
			case "kills of the plugin":
				for ; plugin != nil; plugin = compiling() {
					check(t, plugin.Kill())
				}
			case "kill of both":
				check(t, host.Process.Signal(syscall.SIGSTOP))
				check(t, until(ctx, "the host has stopped", func() bool { return testenv.Stopped(host.Process.Pid) }))
				check(t, errors.Join(syscall.Kill(-plugin.Pid, syscall.SIGKILL), host.Process.Kill()))
			}
			if host.Wait() == nil {
				t.Error("the job succeeded")
			}
			check(t, until(ctx, "the processes have ended", func() bool {
				return (plugin == nil || hasEnded(plugin.Pid)) && !slices.ContainsFunc(compilers, func(pid int) bool { return !hasEnded(pid) })
			}))
			if end == "kill of both" { // Nobody was left to clean up, so the next compile does.
				_ = run("false").Run() // It fails.
			}
			if left := must(os.ReadDir(temp)).in(t); len(left) > 0 {
				t.Errorf("%v is left", left)
			}
		})
	}
}

func TestCloseDoesNotWaitForACompile(t *testing.T) {
	dir, cpu := t.TempDir(), testenv.CPU(t)
	check(t, os.WriteFile(dir+"/cc", []byte("touch "+dir+"/up; exec sleep 600\n"), 0o600))
	cpu.Env = []string{"CC=sh " + dir + "/cc"}
	// Patience is far longer than the test's, so only the compile's end lets Close return.
	rt := testenv.Open(t, core.Options{Plugins: map[string]core.Plugin{"cpu": cpu}, FreezeTimeout: 10 * *hangLimit})
	ctx, compiled, closed := testenv.Context(t), make(chan error, 1), make(chan error, 1)
	go func() { compiled <- compileOn(ctx, rt) }()
	check(t, until(ctx, "the compiler runs", trigger(dir+"/up").armed))
	go func() { closed <- rt.Close() }()
	check(t, until(ctx, "Close returns", func() bool { return len(closed) > 0 }))
	check(t, <-closed)
	wantError(t, <-compiled, core.ErrClosed)
}

// openVolume returns a folder that anybody can write to.
func openVolume(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o777))
	return dir
}

func TestTheProgramIsItsOwnPluginAnywhere(t *testing.T) {
	gpuhost := install(t, testenv.Build(t, testenv.Module+"/cmd/host"), openVolume(t), "gpuhost")
	check(t, os.Chmod(gpuhost, 0o777))
	if states := backendStates(t, gpuhost, "/", "PATH="); states["cpu"] != core.StateReady {
		t.Errorf("the backends are %v", states)
	}
	// Whatever has its name by the time of a restart, it is the program that runs.
	copied := install(t, self(t, "").Path, openVolume(t), "program")
	if out, err := exec.CommandContext(testenv.Context(t), copied, rolePrefix+"replaced").CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

// runReplaced is its own plugin, and puts another file in its place before that is killed.
func runReplaced([]string) error {
	ctx, cancel := patience()
	defer cancel()
	path := os.Args[0]
	rt, err := core.Open(ctx, core.Options{Plugins: map[string]core.Plugin{"cpu": {Path: path, Args: []string{rolePrefix + "starter", "well"}}}})
	if err != nil {
		return err
	}
	err = outliveAKill(ctx, rt, func() error {
		return errors.Join(os.Rename(path, path+".old"), os.WriteFile(path, []byte("#!/bin/false\n"), 0o700))
	})
	return errors.Join(err, rt.Close())
}

func TestAPinnedPluginRunsFromAnOpenVolume(t *testing.T) {
	volume := openVolume(t)
	check(t, os.Mkdir(volume+"/own", 0o755)) // Others can put another folder in its place.
	for _, dir := range []string{volume, volume + "/own"} {
		path := install(t, testenv.CPU(t).Path, dir, "gpuhost-toy")
		sum := fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(path)).in(t)))
		rt := openBeside(t, core.Plugin{Path: path, SHA256: sum}, core.Options{}).rt
		wantWorking(t, rt, badName)

		// The file of a running process could not be opened like this.
		check(t, must(os.OpenFile(path, os.O_WRONLY, 0)).in(t).Close())
		proc := fmt.Sprint("/proc/", health(rt, badName).PID)
		running, name := must(os.ReadFile(proc+"/exe")).in(t), must(os.ReadFile(proc+"/comm")).in(t)
		if fmt.Sprintf("%x", sha256.Sum256(running)) != sum || string(name) != "gpuhost-toy\n" {
			t.Errorf("the process %q runs other bytes", name)
		}
		wantRefused(t, core.Plugin{Path: path, SHA256: strings.Repeat("0", 64)}, sum)
	}
	gpuhost, sum := testenv.Build(t, testenv.Module+"/cmd/host"), sha256.Sum256(must(os.ReadFile(volume+"/gpuhost-toy")).in(t))
	for pins, want := range map[string]core.State{"": core.StateFailed, fmt.Sprintf("toy=%x", sum): core.StateReady} {
		gpuhost := install(t, gpuhost, t.TempDir(), "gpuhost")
		if got := backendStates(t, gpuhost, "/", "PATH="+volume, "GPUHOST_PLUGIN_SHA256="+pins)["toy"]; got != want {
			t.Errorf("with the pins %q the plugin is %s", pins, got)
		}
	}
	t.Setenv("GPUHOST_PLUGIN_SHA256", fmt.Sprintf("toy=%x", sum))
	// The case starts the plugin again under another name.
	if out, err := exec.CommandContext(testenv.Context(t), gpuhost, "conform", volume+"/gpuhost-toy", "--run", "^share/twin$").CombinedOutput(); err != nil {
		t.Errorf("conform: %v: %s", err, out)
	}
	t.Setenv("GPUHOST_PLUGIN_SHA256", fmt.Sprintf("toy=%x,toy=%064d", sum, 0))
	_, err := core.Open(t.Context(), core.Options{})
	wantError(t, err, core.ErrInvalid, "two hashes for toy")
	t.Setenv("GPUHOST_PLUGIN_SHA256", "toy=12")
	_, err = core.Open(t.Context(), core.Options{})
	wantError(t, err, core.ErrInvalid, "GPUHOST_PLUGIN_SHA256", "toy=12")
}
