// Package imagecache keeps compiled images on disk.
//
// An entry's key is the source with all its settings, the backend's compiler
// and the plugin's executable. Beside the image it lists the files that went
// into it, and those that would have if they had existed. It serves only while
// all of these are as they were.
package imagecache

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/rogpeppe/go-internal/cache"

	"github.com/gpuhost/gpuhost/internal/wire"
	"github.com/gpuhost/gpuhost/sdk/driver"
)

// subfolder keeps the cache's many files apart from the user's own.
const subfolder = "gpuhost-images"

type entry struct {
	Inputs inputs
	Image  []byte
}

// Compile returns a source's image from the cache in a folder, or else compiles
// it and keeps it there. An image that cannot be kept is still returned, and the log says why.
func Compile(folder string, loader driver.ModuleLoader, src driver.ModuleSource, log hclog.Logger) (image []byte, cached bool, err error) {
	store, err := open(folder)
	if err != nil {
		return nil, false, fmt.Errorf("%w: the kernel cache: %w", driver.ErrInvalid, err)
	}
	key, err := keyOf(loader, &src)
	if err != nil {
		return nil, false, err
	}
	if e, ok := lookUp(store, key); ok {
		return e.Image, true, nil
	}
	included, whyNot := includedBy(&src)
	compiled, err := loader.CompileModule(src)
	if err != nil || bytes.Equal(compiled.Code, src.Code) {
		return compiled.Code, false, err
	}
	if whyNot == nil {
		whyNot = keep(store, key, included, compiled)
	}
	if whyNot != nil {
		log.Warn("the image is not cached", "source", src.Filename, "reason", whyNot)
	}
	return compiled.Code, false, nil
}

// open refuses a folder in which another user could plant native code.
func open(folder string) (*cache.Cache, error) {
	folder = filepath.Join(folder, subfolder)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	info, err := os.Stat(folder)
	if err != nil {
		return nil, err
	}
	if int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode().Perm()&0o077 != 0 {
		return nil, fmt.Errorf("%s must be yours and closed to others (chmod 700), as it holds code that will run", folder)
	}
	return cache.Open(folder)
}

func keyOf(loader driver.ModuleLoader, src *driver.ModuleSource) (cache.ActionID, error) {
	encoded, err := wire.EncodeSource(src)
	if err != nil {
		return cache.ActionID{}, err
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q ", fingerprint("/proc/self/exe"), loader.Compiler())
	hash.Write(encoded)
	return cache.ActionID(hash.Sum(nil)), nil
}

// lookUp takes a damaged entry for a missing one.
func lookUp(store *cache.Cache, key cache.ActionID) (e entry, ok bool) {
	data, _, err := store.GetBytes(key)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(data)).Decode(&e)
	}
	return e, err == nil && e.Inputs.unchanged()
}

func keep(store *cache.Cache, key cache.ActionID, included inputs, compiled driver.Compiled) error {
	if !included.unchanged() {
		return errors.New("an included file changed while it was compiled")
	}
	for _, path := range compiled.Inputs {
		included[path] = fingerprint(path)
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(entry{included, compiled.Code}); err != nil {
		return err
	}
	if err := store.PutBytes(key, data.Bytes()); err != nil {
		return err
	}
	_ = store.Trim() // It only frees room, and is tried again with the next image.
	return nil
}
