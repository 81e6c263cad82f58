// Package dyld reads what macOS's loader keeps: the list of a process's images, and the shared cache, which holds the
// system's libraries in place of files of their own. It covers macOS 11 and later, and runs anywhere.
package dyld

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"xtop/internal/machofile"
)

const (
	maxImages = 1 << 16
	maxPath   = 1024
)

var (
	le = binary.LittleEndian

	errChanging = errors.New("the loader is changing its list of images")
)

// An Image is a program, a library or the loader, as a process has loaded it.
type Image struct {
	Start, End uint64 // of its __TEXT
	ID         [16]byte
	Path       string
	Program    bool
}

// allImages is the start of struct dyld_all_image_infos, as of its version 15.
type allImages struct {
	Version, Count uint32
	Array          uint64 // 0 while it is being changed
	_              [2]uint64
	Loader         uint64
	_              [18]uint64
	Changed        uint64 // a time
	LoaderPath     uint64
}

var _ [200]byte = [unsafe.Sizeof(allImages{})]byte{}

// An entry is struct dyld_image_info.
type entry struct{ Header, Path, _ uint64 }

// A List follows the images of one process. The zero value is ready. One goroutine uses it at a time.
type List struct {
	seen   allImages
	images []Image
	cached map[entry]Image // the parts of the shared cache, which stay where they are
}

// Read returns the images in order of address, given the address of dyld_all_image_infos. The process runs on
// meanwhile, so it can fail for an instant. The caller must not change the result.
func (l *List) Read(m machofile.Memory, addr uint64) ([]Image, error) {
	var all, after allImages
	if err := read(m, addr, &all); err != nil {
		return nil, fmt.Errorf("read the list of images: %w", err)
	}
	switch {
	case all.Version < 15 || all.Count > maxImages:
		return nil, fmt.Errorf("unknown list of %d images, of version %d", all.Count, all.Version)
	case all.Array == 0:
		return nil, errChanging
	case all == l.seen:
		return l.images, nil
	}
	entries := make([]entry, all.Count, all.Count+1)
	if read(m, all.Array, entries) != nil {
		return nil, errChanging
	}
	images := l.describe(m, append(entries, entry{Header: all.Loader, Path: all.LoaderPath}))
	if read(m, addr, &after) != nil || after != all {
		return nil, errChanging
	}
	l.seen, l.images = all, images
	return images, nil
}

// describe leaves out what is not an image, or overlaps another.
func (l *List) describe(m machofile.Memory, entries []entry) (images []Image) {
	cached := map[entry]Image{}
	for _, e := range entries {
		image, inCache := l.cached[e]
		if !inCache {
			f, err := machofile.Loaded(m, e.Header)
			if err != nil {
				continue
			}
			text, _ := f.Text()
			image = Image{e.Header, e.Header + text.Size, f.ID, cmp.Or(readPath(m, e.Path), f.Name), f.Program}
			inCache = f.Cached
		}
		if images = append(images, image); inCache {
			cached[e] = image
		}
	}
	l.cached = cached
	slices.SortStableFunc(images, func(a, b Image) int { return cmp.Compare(a.Start, b.Start) })
	var end uint64
	return slices.DeleteFunc(images, func(image Image) bool {
		if image.Start < end || image.End <= image.Start {
			return true
		}
		end = image.End
		return false
	})
}

func read(m machofile.Memory, addr uint64, value any) error {
	b := make([]byte, binary.Size(value))
	if _, err := m.ReadMemory(b, addr); err != nil {
		return err
	}
	_, err := binary.Decode(b, le, value)
	return err
}

func readPath(m machofile.Memory, addr uint64) string {
	var b [maxPath]byte
	n, _ := m.ReadMemory(b[:], addr)
	path, _, _ := bytes.Cut(b[:n], []byte{0})
	return string(path)
}
