package symbols

import (
	"bytes"
	"hash/crc32"
	"io"
	"path"

	"github.com/mikelolasagasti/xz"

	"xtop/internal/elffile"
	"xtop/internal/machofile"
)

const (
	debugRoot        = "/usr/lib/debug"
	maxLinkBytes     = 4096
	maxChecksumBytes = 4 << 30
	maxMiniDebugInfo = 32 << 20
)

// findDebugFile returns the file that holds what was stripped from f, or nil. It looks where gdb does.
func findDebugFile(f *elffile.File, o Options) *elffile.File {
	id := f.BuildID()
	if f.MachO != nil {
		return o.openMatching(dSYMPaths(o.Path), hasBuildID(id))
	}
	if found := o.openMatching(buildIDPaths(id), hasBuildID(id)); found != nil {
		return found
	}
	// The link is a file name, padding, and a CRC-32 of the whole debug file.
	link, _ := f.SectionData(".gnu_debuglink", maxLinkBytes)
	nameBytes, rest, _ := bytes.Cut(link, []byte{0})
	if len(nameBytes) == 0 || len(rest) < 4 {
		return nil
	}
	dir, name := path.Dir(o.Path), path.Base(string(nameBytes))
	paths := []string{path.Join(dir, name), path.Join(dir, ".debug", name), path.Join(debugRoot, dir, name)}
	return o.openMatching(paths, func(debug *elffile.File) bool {
		if debug.Section(".debug_info") == nil && debug.Symtab().Len() == 0 {
			return false // the stripped file itself, when the link repeats its name
		}
		if debugID := debug.BuildID(); id != "" && debugID != "" {
			return debugID == id
		}
		sum := crc32.NewIEEE()
		_, err := io.Copy(sum, debug.Reader(elffile.Span{Size: maxChecksumBytes}))
		return err == nil && sum.Sum32() == f.ByteOrder.Uint32(rest[len(rest)-4:])
	})
}

func buildIDPaths(id string) []string {
	if len(id) <= 2 {
		return nil
	}
	return []string{path.Join(debugRoot, ".build-id", id[:2], id[2:]+".debug")}
}

func hasBuildID(id string) func(*elffile.File) bool {
	return func(f *elffile.File) bool { return id != "" && f.BuildID() == id }
}

// openMatching returns the first image that matches. It is closed when it becomes garbage.
func (o Options) openMatching(paths []string, matches func(*elffile.File) bool) *elffile.File {
	for _, name := range paths {
		if o.Open == nil || !path.IsAbs(name) {
			continue
		}
		file, err := o.Open(path.Clean(name))
		if err != nil {
			continue
		}
		// The target picks these paths, and reading a file of /proc, which has no size, may block or have effects.
		if info, err := file.Stat(); err == nil && info.Size() > 0 {
			for _, f := range imagesIn(file) {
				if matches(f) {
					return f
				}
			}
		}
		file.Close()
	}
	return nil
}

func imagesIn(file io.ReaderAt) (images []*elffile.File) {
	if f, err := elffile.New(file); err == nil {
		return []*elffile.File{f}
	}
	for _, slice := range machofile.Slices(file) {
		images = append(images, elffile.FromMachO(slice))
	}
	return images
}

// miniDebugInfo returns the compressed ELF file in which Fedora and its relatives keep the names of local
// functions, or nil.
func miniDebugInfo(f *elffile.File) *elffile.File {
	section := f.Section(".gnu_debugdata")
	if section == nil {
		return nil
	}
	r, err := xz.NewReader(f.Reader(elffile.SpanOf(section)), xz.DefaultDictMax)
	if err != nil {
		return nil
	}
	image, err := io.ReadAll(io.LimitReader(r, maxMiniDebugInfo))
	if err != nil {
		return nil
	}
	mini, _ := elffile.New(bytes.NewReader(image)) // a damaged one is as good as none
	return mini
}
