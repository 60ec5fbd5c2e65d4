package core

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"strings"

	"github.com/gpuhost/gpuhost/internal/check"
	"github.com/gpuhost/gpuhost/internal/locate"
)

const pinsVariable = "GPUHOST_PLUGIN_SHA256"

// withPins gives the plugins that have no hash the one that the environment has for them.
func withPins(plugins map[string]Plugin) (map[string]Plugin, error) {
	for entry := range strings.FieldsFuncSeq(os.Getenv(pinsVariable), func(r rune) bool { return r == ',' }) {
		name, sum, _ := strings.Cut(strings.TrimSpace(entry), "=")
		if raw, err := hex.DecodeString(sum); err != nil || len(raw) != sha256.Size || !locate.ValidName(name) {
			return nil, check.Invalid("%s: %.100q is not a backend's name, '=' and 64 hexadecimal digits", pinsVariable, entry)
		}
		if plugins == nil {
			plugins = map[string]Plugin{}
		}
		plugin := plugins[name]
		plugin.SHA256 = cmp.Or(plugin.SHA256, sum)
		plugins[name] = plugin
	}
	return plugins, nil
}
