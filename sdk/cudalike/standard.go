package cudalike

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

//go:embed include
var includeFiles embed.FS

// standardHeaders are the parts of C's and C++'s libraries that kernels use.
// NVRTC has none, and a system's own do not compile with it or with hiprtc.
var standardHeaders = sync.OnceValue(func() map[string]string {
	headers := map[string]string{}
	files, _ := fs.ReadDir(includeFiles, "include") // Reading what is embedded does not fail.
	for _, file := range files {
		text, _ := includeFiles.ReadFile("include/" + file.Name())
		headers[file.Name()] = string(text)
		// Each header of C also declares its names in std, so it serves for both.
		if stem, ok := strings.CutSuffix(file.Name(), ".h"); ok {
			headers["c"+stem] = "#include <" + file.Name() + ">\n"
		}
	}
	return headers
})

var standardHeadersHash = sync.OnceValue(func() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, standardHeaders())))
})

// writeStandardHeaders puts them into a folder. Given from memory, they would hide
// every file of the same name, even one beside the header that includes it, as CUDA 12 has.
func writeStandardHeaders(folder string) error {
	for name, text := range standardHeaders() {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}
