package standin

import (
	"embed"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

//go:embed vulkan/*
var vulkanFiles embed.FS

// Vulkan returns the environment that gives Vulkan's loader one driver: a stand-in in
// front of lavapipe, which vulkan/standin.h describes. Without lavapipe or Vulkan's
// headers it skips for want of "vulkan-tools".
func Vulkan(t testing.TB) []string {
	t.Helper()
	NeedVulkanHeaders(t)
	lavapipe := lavapipeLibrary(t)
	sources, err := fs.Glob(vulkanFiles, "vulkan/*.c")
	if err != nil {
		t.Fatal(err)
	}
	manifest := filepath.Join(filepath.Dir(Build(t, vulkanFiles, "standin.so", sources...)), "standin.json")
	const text = `{"file_format_version": "1.0.0", "ICD": {"api_version": "1.3.0", "library_path": "./standin.so"}}`
	if err := os.WriteFile(manifest, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"VK_ICD_FILENAMES=" + manifest, "VK_DRIVER_FILES=" + manifest, "STANDIN_LAVAPIPE=" + lavapipe}
}

var findVulkanHeaders = sync.OnceValue(func() error {
	return exec.Command("cc", "-E", "-include", "vulkan/vk_icd.h", "-x", "c", os.DevNull).Run()
})

// NeedVulkanHeaders skips for want of "vulkan-tools" unless cc finds Vulkan's headers.
func NeedVulkanHeaders(t testing.TB) {
	t.Helper()
	if err := findVulkanHeaders(); err != nil {
		testenv.Skip(t, "vulkan-tools", "this needs cc and the Vulkan headers: %v", err)
	}
}

// VulkanManifests returns the installed files of Vulkan's loader that match a pattern, such as "icd.d/*.json".
func VulkanManifests(pattern string) (found []string) {
	for _, root := range []string{"/etc", "/usr/local/share", "/usr/share"} {
		paths, _ := filepath.Glob(filepath.Join(root, "vulkan", pattern)) // A bad pattern matches nothing.
		found = append(found, paths...)
	}
	return found
}

func lavapipeLibrary(t testing.TB) string {
	t.Helper()
	found := VulkanManifests("icd.d/lvp_icd*.json")
	if len(found) == 0 {
		testenv.Skip(t, "vulkan-tools", "the stand-in driver needs lavapipe")
	}
	var manifest struct {
		ICD struct {
			Path string `json:"library_path"`
		}
	}
	text, err := os.ReadFile(found[len(found)-1])
	if err == nil {
		err = json.Unmarshal(text, &manifest)
	}
	if err != nil {
		t.Fatal(err)
	}
	return manifest.ICD.Path
}
