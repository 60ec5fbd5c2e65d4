// Package locate is how backends and their executables are named, and where those are looked for.
package locate

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const prefix = "gpuhost-"

var namePattern = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

// NameRule says which names ValidName accepts.
const NameRule = "up to 32 lower-case letters, digits, '-' and '_', starting with a letter"

// ValidName reports whether a backend can have the name.
func ValidName(name string) bool { return namePattern.MatchString(name) }

// SearchPath returns the folders that hold plugins, after those given.
func SearchPath(first []string) []string {
	var dirs []string
	for _, dir := range first {
		if abs, err := filepath.Abs(dir); err == nil && dir != "" {
			dirs = append(dirs, abs)
		}
	}
	dirs = append(dirs, filepath.SplitList(os.Getenv("GPUHOST_PLUGIN_PATH"))...)
	if self, err := os.Executable(); err == nil {
		dirs = append(dirs, filepath.Dir(self))
	}
	dirs = append(dirs, filepath.SplitList(os.Getenv("PATH"))...)
	return slices.DeleteFunc(dirs, func(dir string) bool { return !filepath.IsAbs(dir) })
}

// IsExecutable reports whether a path is a regular file that someone may run.
func IsExecutable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// Find returns a backend's executable, or "", and the arguments that it needs.
// The gpuhost command can serve as the cpu plugin.
func Find(dirs []string, name string) (path string, args []string) {
	for _, dir := range dirs {
		if path := filepath.Join(dir, prefix+name); IsExecutable(path) {
			return path, nil
		}
		if path := filepath.Join(dir, "gpuhost"); name == "cpu" && IsExecutable(path) {
			return path, []string{"cpu-plugin"}
		}
	}
	return "", nil
}

// List returns the names of the backends in the folders, perhaps repeated.
func List(dirs []string) []string {
	var names []string
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // A search path often names folders that are not there.
		for _, e := range entries {
			name, ok := strings.CutPrefix(e.Name(), prefix)
			if ok && ValidName(name) && IsExecutable(filepath.Join(dir, e.Name())) {
				names = append(names, name)
			}
		}
	}
	return names
}
