package daemon

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gpuhost/gpuhost/cmd/host/internal/remote"
	"github.com/gpuhost/gpuhost/internal/daemonwire"
	"github.com/gpuhost/gpuhost/internal/locate"
	"github.com/gpuhost/gpuhost/internal/yamlhint"
)

// Source says where a configured set comes from, as the arguments of "gpuhost put" do.
type Source struct {
	From    string `yaml:"from"` // A URL may be signed, so this is never logged.
	Device  string `yaml:"device"`
	Variant string `yaml:"variant"`
}

type configFile struct {
	Sets map[string]Source `yaml:"sets"`
}

// readConfig returns the sets that a file names. Paths are relative to its folder.
func readConfig(path string) (map[string]Source, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	sets, err := parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, remote.WithoutSecrets(err))
	}
	for name, source := range sets {
		if remote.IsURL(source.From) || filepath.IsAbs(source.From) {
			continue
		}
		if source.From, err = filepath.Abs(filepath.Join(filepath.Dir(path), source.From)); err != nil {
			return nil, err
		}
		sets[name] = source
	}
	return sets, nil
}

func parseConfig(text []byte) (map[string]Source, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	var file configFile
	if err := decoder.Decode(&file); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%w%s\nthe form is sets: {NAME: {from: \"FILE_OR_URL\", device: ID, variant: NAME}}, with a URL in quotes",
			err, yamlhint.For(err, text, "config"))
	}
	if file.Sets == nil {
		return nil, errors.New(`it lists no sets; write "sets: {}" if there are none`)
	}
	if hasMore(decoder) {
		return nil, errors.New("it has more than one YAML document")
	}
	if hasNullName(text) {
		return nil, errors.New("YAML reads a set's name as nothing; put the name in quotes")
	}
	for name, source := range file.Sets {
		if err := daemonwire.CheckName(name); err != nil {
			return nil, err
		}
		if source.From == "" || source.From == "-" {
			return nil, fmt.Errorf("set %q needs a file, a folder or a URL as its \"from\"", name)
		}
		if _, err := locate.ParseID(source.Device); err != nil {
			return nil, fmt.Errorf("set %q: %w", name, err)
		}
	}
	return file.Sets, nil
}

// hasNullName finds a key such as null or ~, which decoding into strings leaves out in silence.
func hasNullName(text []byte) bool {
	var file struct{ Sets map[any]any }
	_ = yaml.Unmarshal(text, &file) // The text has been decoded once already.
	_, found := file.Sets[nil]
	return found
}

// hasMore says whether anything but empty documents is left.
func hasMore(decoder *yaml.Decoder) bool {
	for {
		var next any
		if err := decoder.Decode(&next); err != nil || next != nil {
			return !errors.Is(err, io.EOF)
		}
	}
}

// origin is what a configured set was loaded from, as two digests.
type origin struct {
	Entry string `json:"entry"`
	Files string `json:"files"` // empty for a URL, and for files that cannot be seen
}

func originOf(source Source) origin {
	o := origin{Entry: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", source.From, source.Device, source.Variant)))}
	if files := sha256.New(); !remote.IsURL(source.From) && stampModel(files, source.From) {
		o.Files = fmt.Sprintf("%x", files.Sum(nil))
	}
	return o
}

// differsFrom says whether a set is to be loaded again. Files that have gone are no reason.
func (o origin) differsFrom(loaded origin) bool {
	return o.Entry != loaded.Entry || (o.Files != "" && o.Files != loaded.Files)
}

// partPattern matches the name of an index or a shard, which stands for other files too.
var partPattern = regexp.MustCompile(`\.json$|\d-of-\d`)

// stampModel stamps the files that a path stands for, and says whether it names any.
func stampModel(w io.Writer, path string) bool {
	found := stamp(w, path, 2)
	if partPattern.MatchString(filepath.Base(path)) {
		stamp(w, filepath.Dir(path), 1)
	}
	return found
}

// stamp writes the size and time of each file that is not hidden, down to a
// depth of folders, and says whether there was one.
func stamp(w io.Writer, path string, depth int) (found bool) {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	if !info.IsDir() {
		fmt.Fprintf(w, "%q %d %d\n", path, info.Size(), info.ModTime().UnixNano())
		return true
	}
	if depth == 0 {
		return false
	}
	entries, _ := os.ReadDir(path) // Loading reports a folder that cannot be read.
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), ".") && stamp(w, filepath.Join(path, e.Name()), depth-1) {
			found = true
		}
	}
	return found
}
