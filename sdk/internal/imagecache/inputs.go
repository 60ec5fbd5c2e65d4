package imagecache

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuhost/gpuhost/sdk/driver"
)

// inputs holds the fingerprints of files, by path.
type inputs map[string]string

func (in inputs) unchanged() bool {
	for path, was := range in {
		if fingerprint(path) != was {
			return false
		}
	}
	return true
}

// maxHashed is above any header. Reading all of a compiler would cost as much as running it.
const maxHashed = 4 << 20

// absent is the fingerprint of anything but a regular file.
const absent = ""

// fingerprint is the hash of a small file, and the size and time of a large one.
func fingerprint(path string) string {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return absent
	}
	if info.Size() > maxHashed {
		return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return absent
	}
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

var (
	// include matches a directive that names a file: in quotes, in angle brackets, or otherwise.
	include = regexp.MustCompile(`(?:#[ \t]*(?:include|include_next|import|embed)\b|__has_include\w*[ \t]*\()[ \t]*` +
		`(?:"([^"\n]+)"|<([^>\n]+)>|(\S.*))`)
	includeOption = regexp.MustCompile(`^(?:-I|-iquote|-isystem|--include-path=)(/.*)$`)
	// readingOption matches the other flags by which compilers read or look for files.
	readingOption = regexp.MustCompile(`^(?:@|-I|-i[a-z]|-Wp,|--include|--pre-include|--options-file)`)
)

// includedBy returns every path that a source's includes could lead to. It
// ignores conditions and the order of the search, so it finds too many and never
// too few. The error says why they cannot be known.
func includedBy(src *driver.ModuleSource) (inputs, error) {
	s := scan{found: inputs{}, folders: slices.Clone(src.Include)}
	if src.Dir != "" {
		s.folders = append(s.folders, src.Dir)
	}
	for _, option := range src.Options {
		if m := includeOption.FindStringSubmatch(option); m != nil {
			s.folders = append(s.folders, m[1])
		} else if readingOption.MatchString(option) {
			return nil, fmt.Errorf("the files that the option %s reads are not known", option)
		}
	}
	if err := s.follow(src.Code, s.folders); err != nil {
		return nil, err
	}
	for _, header := range src.Headers {
		if err := s.follow(header, s.folders); err != nil {
			return nil, err
		}
	}
	return s.found, nil
}

type scan struct {
	folders []string
	found   inputs
}

func (s *scan) follow(text []byte, folders []string) error {
	for _, m := range include.FindAllSubmatch(text, -1) {
		if m[3] != nil {
			return fmt.Errorf("the file that %.80q names is not known", m[0])
		}
		for _, path := range candidates(string(m[1])+string(m[2]), folders) {
			if err := s.visit(path); err != nil {
				return err
			}
		}
	}
	return nil
}

// candidates does not clean its paths, which would be wrong for ".." after a symbolic link.
func candidates(name string, folders []string) (paths []string) {
	if filepath.IsAbs(name) {
		return []string{name}
	}
	for _, folder := range folders {
		paths = append(paths, strings.TrimSuffix(folder, "/")+"/"+name)
	}
	return paths
}

func (s *scan) visit(path string) error {
	if _, seen := s.found[path]; seen {
		return nil
	}
	s.found[path] = fingerprint(path)
	if s.found[path] == absent {
		return nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// The real folder ends the search in headers that include one another through "..".
	folder, _ := filepath.Split(path)
	folder, err = filepath.EvalSymlinks(folder)
	if err != nil {
		return err
	}
	return s.follow(text, append([]string{folder}, s.folders...))
}
