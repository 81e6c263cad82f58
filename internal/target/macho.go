//go:build unix

package target

import (
	"encoding/binary"

	"xtop/internal/dyld"
	"xtop/internal/elffile"
	"xtop/internal/machofile"
)

var imageFinder = dyld.NewFinder(OpenRegular, dyld.SystemCaches())

// MappingOf returns the mapping of an image's code.
func MappingOf(image dyld.Image) Mapping {
	return Mapping{
		Start: image.Start, End: image.End, Path: image.Path, Exec: true, MachO: true,
		Device: binary.BigEndian.Uint64(image.ID[:]), Inode: binary.BigEndian.Uint64(image.ID[8:]),
	}
}

// OpenMachO returns the image that m maps in p, which is nil if it has ended. Unless it is lasting, the image is
// read from p's memory.
func OpenMachO(p *Process, m Mapping) (f *elffile.File, lasting bool, err error) {
	image := dyld.Image{Start: m.Start, End: m.End, Path: m.Path}
	binary.BigEndian.PutUint64(image.ID[:], m.Device)
	binary.BigEndian.PutUint64(image.ID[8:], m.Inode)
	var memory machofile.Memory
	if p != nil {
		memory = p
	}
	found, lasting, err := imageFinder.Find(image, memory)
	if err != nil {
		return nil, false, err
	}
	return elffile.FromMachO(found), lasting, nil
}
