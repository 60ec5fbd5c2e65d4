// Package remote reads folders on web servers and in S3, and writes objects to S3.
// It knows nothing of tensors: core/tensor opens a [Folder] as it does a local one.
//
// No error or warning holds a password, a key or a URL's query.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"regexp"
	"strings"
)

var schemePattern = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*)://`)

// IsURL is false for a path that only looks like one, because a folder's name ends in a colon.
func IsURL(location string) bool {
	if schemeOf(location) == "" {
		return false
	}
	folder, _, _ := strings.Cut(location, "/")
	info, err := os.Stat(folder)
	return err != nil || !info.IsDir()
}

// schemeOf returns a URL's scheme in lower case, or nothing for a path.
func schemeOf(location string) string {
	if m := schemePattern.FindStringSubmatch(location); m != nil {
		return strings.ToLower(m[1])
	}
	return ""
}

// store is a server's side of a folder.
type store interface {
	// get asks once for a file, with a Range header unless that is empty. Any status
	// but 200 and 206 is a *statusError.
	get(ctx context.Context, name, byteRange string) (*http.Response, error)
	// list fails with errors.ErrUnsupported if the server has no listings.
	list(ctx context.Context, dir string) ([]fs.DirEntry, error)
	close()
}

// Source is what a URL names.
type Source struct {
	*Folder
	Name  string // of a file at the top of Folder, or "." for the folder itself
	Label string // the URL without its secrets
}

// Open prepares to read what an http, https or s3 URL names. The end of ctx stops
// every later read. warn is told, a sentence at a time, where a server falls short.
func Open(ctx context.Context, url string, warn func(string)) (*Source, error) {
	return open(ctx, url, warn, defaultPatience)
}

func open(ctx context.Context, url string, warn func(string), p patience) (*Source, error) {
	switch scheme := schemeOf(url); scheme {
	case "http", "https":
		site, name, label, err := newWebsite(url, p)
		if err != nil {
			return nil, err
		}
		return &Source{newFolder(ctx, site, warn, p), name, label}, nil
	case "s3":
		return openS3(ctx, url, warn, p)
	default:
		return nil, fmt.Errorf("%s:// is not one of http://, https:// and s3://", scheme)
	}
}

// openS3 takes a key for a folder if it ends in a slash, or if only a folder has that name.
func openS3(ctx context.Context, url string, warn func(string), p patience) (*Source, error) {
	b, key, err := newBucket(ctx, url, p)
	if err != nil {
		return nil, err
	}
	cut := strings.LastIndex(key, "/") + 1
	b.prefix = key[:cut]
	src := &Source{newFolder(ctx, b, warn, p), key[cut:], url}
	if src.Name == "" {
		src.Name = "."
		return src, nil
	}
	if _, err := src.Stat(src.Name); errors.Is(err, fs.ErrNotExist) {
		if entries, _ := src.ReadDir(src.Name); len(entries) > 0 { // otherwise opening it reports the first error
			src.Close()
			return openS3(ctx, url+"/", warn, p)
		}
	}
	return src, nil
}
