package repo

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpuhost/gpuhost/internal/testing/testenv"
)

const root = "../../.."

func TestMain(m *testing.M) { testenv.Main(m) }

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestTheREADMEsExampleRuns(t *testing.T) {
	cmd := exec.Command(testenv.Build(t, testenv.Module+"/examples/squares"))
	cmd.Env = append(os.Environ(), "GPUHOST_PLUGIN_PATH="+filepath.Dir(testenv.CPU(t).Path))
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "[0 1 4 9 16 25 36 49]\n" {
		t.Errorf("%v: %s", err, out)
	}
}

// pages returns the manual's files, by their paths from the root.
func pages(t *testing.T) []string {
	docs, err := fs.Glob(os.DirFS(root), "docs/*.md")
	if err != nil || len(docs) == 0 {
		t.Fatal("there are no pages", err)
	}
	return append(docs, "README.md", "clients/python/README.md")
}

// anchors returns what a link can name in a page.
func anchors(text string) (names []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestLinksLeadSomewhereAndEveryPageIsListed(t *testing.T) {
	readme := read(t, root+"/README.md")
	links := regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	for _, page := range pages(t) {
		if strings.HasPrefix(page, "docs/") && !strings.Contains(readme, "("+page+")") {
			t.Errorf("the README does not link to %s", page)
		}
		for _, link := range links.FindAllStringSubmatch(read(t, root+"/"+page), -1) {
			target, anchor := filepath.Join(root, filepath.Dir(page), cmp.Or(link[1], filepath.Base(page))), link[2]
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}
