package dyld

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"sync"

	"xtop/internal/machofile"
)

// SystemCaches are the places of the shared cache's main file: from macOS 13, and before.
func SystemCaches() (paths []string) {
	for _, dir := range []string{"/System/Volumes/Preboot/Cryptexes/OS/System/Library/dyld", "/System/Library/dyld"} {
		for _, processor := range []string{"arm64e", "x86_64h", "x86_64"} {
			paths = append(paths, path.Join(dir, "dyld_shared_cache_"+processor))
		}
	}
	return paths
}

// A Finder finds the bytes of images. It is safe for concurrent use.
type Finder struct {
	open   func(path string) (*os.File, error)
	caches []func() (*cache, error)
}

// NewFinder returns a finder that reads those shared caches once it needs them. open must refuse all but regular files,
// for the target picks the paths.
func NewFinder(open func(path string) (*os.File, error), caches []string) *Finder {
	f := &Finder{open: open}
	for _, name := range caches {
		f.caches = append(f.caches, sync.OnceValues(func() (*cache, error) { return openCache(name, open) }))
	}
	return f
}

// Find returns an image from its own file or a shared cache, or else from the memory of its process, which may be nil.
// Only the first two are lasting: they can be read once the process has ended. A file is closed when it becomes garbage.
func (f *Finder) Find(image Image, process machofile.Memory) (found *machofile.File, lasting bool, err error) {
	if file, err := f.open(image.Path); err == nil {
		for _, slice := range machofile.Slices(file) {
			if slice.ID == image.ID {
				return slice, true, nil
			}
		}
		file.Close()
	}
	for _, open := range f.caches {
		if c, err := open(); err == nil && c.images[image.ID] != 0 {
			if found, err := machofile.Loaded(c, c.images[image.ID]); err == nil && found.ID == image.ID {
				return found, true, nil
			}
		}
	}
	if process != nil {
		if found, err := machofile.Loaded(process, image.Start); err == nil && found.ID == image.ID {
			return found, false, nil
		}
	}
	return nil, false, fmt.Errorf("%s, as it was loaded: %w", image.Path, fs.ErrNotExist)
}
