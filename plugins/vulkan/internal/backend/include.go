package backend

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

const sourceName = "gpuhost-source.comp"

var (
	includeLine = regexp.MustCompile(`(?m)^([ \t]*#[ \t]*include[ \t]*)(["<])([^">\n]+)[">]`)
	versionLine = regexp.MustCompile(`^[ \t]*#[ \t]*version\b`)
)

// header is a file of a source: on disk if its path is absolute, and else in memory.
type header string

// staging copies a source and all that it may include into one folder, with
// each #include naming its copy. The compilers' own searches would not do:
// they know no files in memory, and glslangValidator finds no <file>.
type staging struct {
	src     *driver.ModuleSource
	folders []string
	copies  map[header]string
	waiting []header

	options []string // the source's, less those that name folders
	onDisk  []string // the files that were read
}

func stage(src *driver.ModuleSource, dir string) (*staging, error) {
	s := &staging{src: src, folders: slices.Clone(src.Include), copies: map[header]string{}}
	if err := s.takeFolderOptions(); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, sourceName), allowIncludes(s.rewrite(src.Code, "")), 0o600); err != nil {
		return nil, err
	}
	for len(s.waiting) > 0 {
		h := s.waiting[0]
		s.waiting = s.waiting[1:]
		text, err := s.read(h)
		if err != nil {
			return nil, fmt.Errorf("%w: %s: %w", driver.ErrCompile, src.Filename, err)
		}
		if err := os.WriteFile(filepath.Join(dir, s.copies[h]), append(s.rewrite(text, h), '\n'), 0o600); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *staging) takeFolderOptions() error {
	for rest := s.src.Options; len(rest) > 0; rest = rest[1:] {
		folder, isFolder := strings.CutPrefix(rest[0], "-I")
		if !isFolder {
			s.options = append(s.options, rest[0])
			continue
		}
		if folder == "" && len(rest) > 1 {
			folder, rest = rest[1], rest[1:]
		}
		folder, err := filepath.Abs(folder)
		if err != nil {
			return err
		}
		s.folders = append(s.folders, folder)
	}
	return nil
}

func (s *staging) read(h header) ([]byte, error) {
	if !filepath.IsAbs(string(h)) {
		return s.src.Headers[string(h)], nil
	}
	s.onDisk = append(s.onDisk, string(h))
	return os.ReadFile(string(h))
}

// rewrite leaves a file that it cannot find to the compiler, which knows whether the line counts.
func (s *staging) rewrite(text []byte, from header) []byte {
	return includeLine.ReplaceAllFunc(text, func(line []byte) []byte {
		parts := includeLine.FindSubmatch(line)
		name := string(parts[3])
		if h, found := s.find(name, from, parts[2][0] == '"'); found {
			if s.copies[h] == "" {
				s.copies[h], s.waiting = fmt.Sprintf("gpuhost-header-%d.glsl", len(s.copies)), append(s.waiting, h)
			}
			name = s.copies[h]
		}
		return fmt.Appendf(nil, `%s"%s"`, parts[1], name)
	})
}

// find looks in memory and then on disk. In both, a name in quotes is first looked for beside the file that has it.
func (s *staging) find(name string, from header, quoted bool) (header, bool) {
	inMemory, folders := []string{""}, s.folders
	if quoted && s.src.Dir != "" {
		folders = slices.Concat([]string{s.src.Dir}, folders)
	}
	switch beside := filepath.Dir(string(from)); {
	case filepath.IsAbs(name):
		folders = []string{"/"}
	case quoted && filepath.IsAbs(beside):
		folders = slices.Concat([]string{beside}, folders)
	case quoted:
		inMemory = []string{beside, ""}
	}
	for _, folder := range inMemory {
		path := filepath.Join(folder, name)
		if _, ok := s.src.Headers[path]; ok {
			return header(path), true
		}
	}
	for _, folder := range folders {
		path := filepath.Join(folder, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return header(path), true
		}
	}
	return "", false
}

// allowIncludes turns on the extension that glslc always has, and keeps the numbers of the lines.
func allowIncludes(text []byte) []byte {
	if !includeLine.Match(text) {
		return text
	}
	var out []byte
	next := 1
	for line := range bytes.Lines(text) {
		out, next = append(out, line...), next+1
		if versionLine.Match(line) {
			out = fmt.Appendf(out, "#extension GL_GOOGLE_include_directive : enable\n#line %d\n", next)
		}
	}
	return out
}

// restoreNames puts the files' own names into a compiler's log.
func (s *staging) restoreNames(log string) string {
	pairs := []string{sourceName, s.src.Filename}
	for h, name := range s.copies {
		pairs = append(pairs, "./"+name, string(h), name, string(h))
	}
	return strings.NewReplacer(pairs...).Replace(log)
}
