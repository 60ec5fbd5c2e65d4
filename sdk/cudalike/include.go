package cudalike

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// quotedInclude has what comes before the name, and the name.
var quotedInclude = regexp.MustCompile(`(?m)^([ \t]*#[ \t]*include[ \t]*)"([^"\n]+)"`)

// includeSearch finds the includes of texts that are in memory. The compilers
// give those no folder: they match a header only by its exact name, and NVRTC
// looks in the working folder first.
type includeSearch struct {
	src     driver.ModuleSource
	folders []string
}

func newIncludeSearch(src driver.ModuleSource) *includeSearch {
	s := &includeSearch{src: src}
	if src.Dir != "" {
		s.folders = []string{src.Dir}
	}
	s.folders = append(s.folders, src.Include...)
	for _, option := range src.Options {
		for _, flag := range []string{"-I", "--include-path="} {
			if folder, ok := strings.CutPrefix(option, flag); ok && filepath.IsAbs(folder) {
				s.folders = append(s.folders, folder)
			}
		}
	}
	return s
}

// headers returns the source's headers as the compiler is to get them.
func (s *includeSearch) headers() map[string]string {
	headers := map[string]string{}
	for name, text := range s.src.Headers {
		headers[name] = string(s.located(text, path.Dir(name), name))
	}
	return headers
}

// located returns a text that tells the compiler its name, and whose includes
// in quotes name their files exactly. Its folder is among the source's Headers.
func (s *includeSearch) located(text []byte, folder, filename string) []byte {
	const byteOrderMark = "\ufeff"
	text = quotedInclude.ReplaceAllFunc(bytes.TrimPrefix(text, []byte(byteOrderMark)), func(line []byte) []byte {
		m := quotedInclude.FindSubmatch(line)
		return fmt.Appendf(nil, `%s"%s"`, m[1], s.find(string(m[2]), folder))
	})
	return slices.Concat(fmt.Appendf(nil, "#line 1 %q\n", filename), text, []byte("\n"))
}

func (s *includeSearch) find(name, folder string) string {
	if path.IsAbs(name) {
		return name
	}
	for _, candidate := range []string{path.Join(folder, name), path.Clean(name)} {
		if _, ok := s.src.Headers[candidate]; ok {
			return candidate
		}
	}
	for _, folder := range s.folders {
		file := folder + "/" + name // Cleaning it would misread a ".." after a link.
		if info, err := os.Stat(file); err == nil && !info.IsDir() && !strings.ContainsAny(file, "\"\n") {
			return file
		}
	}
	return name
}
