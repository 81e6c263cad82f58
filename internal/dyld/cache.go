package dyld

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"unsafe"
)

// The shared cache is one address space, stored in a main file and, from macOS 12, in further ones. Each file has a
// header that lists the ranges that it holds. The main one also lists the other files, and the images by UUID.

const maxMappings, maxSubcaches = 64, 256

// cacheHeader is struct dyld_cache_header, up to the list of files. It grows with each release, and ends where the
// mappings start.
type cacheHeader struct {
	Magic                    [16]byte
	Mappings, MappingCount   uint32
	_                        [64]byte
	UUID                     [16]byte
	_                        [32]byte
	Images, ImageCount       uint64
	_                        [240]byte
	Subcaches, SubcacheCount uint32
}

var _ [400]byte = [unsafe.Sizeof(cacheHeader{})]byte{}

// A header longer than this has cacheSubType, and with it the suffixes of the other files.
const headerWithoutSuffixes = 456

// cacheMapping is struct dyld_cache_mapping_info.
type cacheMapping struct{ Addr, Size, Offset, _ uint64 }

// cacheImage is struct dyld_cache_image_text_info.
type cacheImage struct {
	UUID    [16]byte
	Addr, _ uint64
}

// A cache is the shared cache's files, read at the addresses that it was built for. It is safe for concurrent use.
type cache struct {
	parts  []part
	images map[[16]byte]uint64
}

type part struct {
	cacheMapping
	file io.ReaderAt
}

// openCache opens the main file. The files are closed when they become garbage.
func openCache(path string, open func(string) (*os.File, error)) (*cache, error) {
	c := &cache{images: map[[16]byte]uint64{}}
	main, h, err := c.addFile(path, open)
	if err != nil {
		return nil, err
	}
	images := make([]cacheImage, min(h.ImageCount, maxImages))
	if err := readAt(main, h.Images, images); err != nil {
		return nil, fmt.Errorf("%s: read its images: %w", path, err)
	}
	for _, image := range images {
		c.images[image.UUID] = image.Addr
	}
	if int(h.Mappings) < binary.Size(h) {
		return c, nil
	}
	// An entry is the file's UUID, its distance in memory, and in later releases its suffix.
	entry := make([]byte, 56)
	if h.Mappings <= headerWithoutSuffixes {
		entry = entry[:24]
	}
	for i := range int(min(h.SubcacheCount, maxSubcaches)) {
		if err := readAt(main, uint64(int(h.Subcaches)+i*len(entry)), entry); err != nil {
			return nil, fmt.Errorf("%s: read its list of files: %w", path, err)
		}
		suffix, _, _ := bytes.Cut(entry[24:], []byte{0})
		if len(suffix) == 0 {
			suffix = fmt.Append(nil, ".", i+1)
		}
		_, sub, err := c.addFile(path+string(suffix), open)
		if err != nil {
			return nil, err
		}
		if sub.UUID != [16]byte(entry) {
			return nil, fmt.Errorf("%s%s belongs to another cache", path, suffix)
		}
	}
	return c, nil
}

func (c *cache) addFile(path string, open func(string) (*os.File, error)) (file *os.File, h cacheHeader, err error) {
	if file, err = open(path); err != nil {
		return nil, h, err
	}
	if readAt(file, 0, &h) != nil || !bytes.HasPrefix(h.Magic[:], []byte("dyld_v1")) || h.MappingCount > maxMappings {
		return nil, h, fmt.Errorf("%s is not a shared cache", path)
	}
	mappings := make([]cacheMapping, h.MappingCount)
	if err := readAt(file, uint64(h.Mappings), mappings); err != nil {
		return nil, h, fmt.Errorf("%s: read its mappings: %w", path, err)
	}
	for _, m := range mappings {
		c.parts = append(c.parts, part{m, file})
	}
	return file, h, nil
}

func readAt(r io.ReaderAt, offset uint64, value any) error {
	return binary.Read(io.NewSectionReader(r, int64(min(offset, math.MaxInt64)), int64(binary.Size(value))), le, value)
}

var errOutsideCache = errors.New("the address is not in the shared cache")

// ReadMemory makes the cache a machofile.Memory.
func (c *cache) ReadMemory(b []byte, addr uint64) (done int, err error) {
	for done < len(b) && err == nil {
		at := addr + uint64(done)
		i := slices.IndexFunc(c.parts, func(p part) bool { return at-p.Addr < p.Size })
		if i < 0 {
			return done, errOutsideCache
		}
		p, n := c.parts[i], 0
		n, err = p.file.ReadAt(b[done:][:min(uint64(len(b)-done), p.Size-(at-p.Addr))], int64(p.Offset+at-p.Addr))
		done += n
	}
	return done, err
}
