package locate

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
)

const pinsVariable = "GPUHOST_PLUGIN_SHA256"

// Pins returns the hashes that the environment has for plugins, by their backends' names.
func Pins() (map[string]string, error) {
	pins := map[string]string{}
	for entry := range strings.FieldsFuncSeq(os.Getenv(pinsVariable), func(r rune) bool { return r == ',' }) {
		name, sum, _ := strings.Cut(strings.TrimSpace(entry), "=")
		if raw, err := hex.DecodeString(sum); err != nil || len(raw) != sha256.Size || !ValidName(name) {
			return nil, fmt.Errorf("%s: %.100q is not a backend's name, '=' and 64 hexadecimal digits", pinsVariable, entry)
		}
		if other, ok := pins[name]; ok && !strings.EqualFold(other, sum) {
			return nil, fmt.Errorf("%s has two hashes for %s", pinsVariable, name)
		}
		pins[name] = sum
	}
	return pins, nil
}
