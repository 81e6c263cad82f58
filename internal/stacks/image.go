//go:build unix

package stacks

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"

	"xtop/internal/target"
)

const (
	maxCopiedImage = 32 << 20 // a larger segment is read from the process, for as long as that lives
	maxDynamic     = 64 << 10
	maxSegments    = 64
)

var errNoImage = errors.New("no ELF image in memory")

// An image is an ELF file put together from a process's memory, for a deleted library that only root could open.
// It has what the loader maps: code, unwind tables and exported names, but no sections.
type image struct {
	process *target.Process
	parts   []imagePart // a later one overrides an earlier one
}

type imagePart struct {
	offset, size uint64
	addr         uint64
	data         []byte // nil if it is read from addr
}

func readImage(from origin, mappings []target.Mapping) (*image, error) {
	var base uint64
	for _, m := range mappings {
		if m.Device == from.mapping.Device && m.Inode == from.mapping.Inode && m.Offset == 0 && m.Start <= from.mapping.Start {
			base = m.Start
		}
	}
	if from.process == nil || base == 0 {
		return nil, errNoImage
	}
	header, segments, err := readHeaders(from.process, base)
	if err != nil {
		return nil, err
	}
	im := &image{process: from.process}
	bias := im.addLoads(segments, base)
	for _, s := range segments {
		if elf.ProgType(s.Type) == elf.PT_DYNAMIC {
			im.addDynamic(s, bias)
		}
	}
	header.Shoff, header.Shnum, header.Shstrndx = 0, 0, 0
	im.addPatch(0, header)
	return im, nil
}

func readHeaders(p *target.Process, base uint64) (header elf.Header64, segments []elf.Prog64, err error) {
	if err := readValue(p, base, &header); err != nil {
		return header, nil, err
	}
	if !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG)) || header.Phnum > maxSegments {
		return header, nil, errNoImage
	}
	segments = make([]elf.Prog64, header.Phnum)
	return header, segments, readValue(p, base+header.Phoff, segments)
}

func readValue(p *target.Process, addr uint64, value any) error {
	b := make([]byte, binary.Size(value))
	if _, err := p.ReadMemory(b, addr); err != nil {
		return err
	}
	_, err := binary.Decode(b, binary.LittleEndian, value)
	return err
}

// addLoads adds the segments of the file whose start is mapped at base, and returns its load bias.
func (im *image) addLoads(segments []elf.Prog64, base uint64) (bias uint64) {
	budget := uint64(maxCopiedImage)
	for _, s := range segments {
		if elf.ProgType(s.Type) != elf.PT_LOAD {
			continue
		}
		if im.parts == nil {
			bias = base + s.Off - s.Vaddr
		}
		part := imagePart{offset: s.Off, size: s.Filesz, addr: s.Vaddr + bias}
		if s.Filesz <= budget {
			budget -= s.Filesz
			part.data = make([]byte, s.Filesz)
			n, _ := im.process.ReadMemory(part.data, part.addr)
			part.size = uint64(n)
		}
		im.parts = append(im.parts, part)
	}
	return bias
}

// addDynamic undoes glibc's relocation of the addresses in the dynamic section.
func (im *image) addDynamic(s elf.Prog64, bias uint64) {
	entries := make([]elf.Dyn64, min(s.Filesz, maxDynamic)/uint64(binary.Size(elf.Dyn64{})))
	if readValue(im.process, s.Vaddr+bias, entries) != nil {
		return
	}
	for i, e := range entries {
		for _, part := range im.parts {
			if e.Val-part.addr < part.size {
				entries[i].Val = e.Val - bias
			}
		}
	}
	im.addPatch(s.Off, entries)
}

func (im *image) addPatch(offset uint64, value any) {
	data, _ := binary.Append(nil, binary.LittleEndian, value) // fails only for a type of no fixed size
	im.parts = append(im.parts, imagePart{offset: offset, size: uint64(len(data)), data: data})
}

func (im *image) readsProcess() bool {
	for _, part := range im.parts {
		if part.data == nil {
			return true
		}
	}
	return false
}

// ReadAt reads the file's bytes. The gaps between segments read as zeros.
func (im *image) ReadAt(b []byte, offset int64) (int, error) {
	clear(b)
	start, filled := uint64(offset), uint64(0)
	for _, part := range im.parts {
		from, to := max(start, part.offset), min(start+uint64(len(b)), part.offset+part.size)
		if from >= to {
			continue
		}
		into := b[from-start : to-start]
		if part.data != nil {
			copy(into, part.data[from-part.offset:])
		} else if _, err := im.process.ReadMemory(into, part.addr+from-part.offset); err != nil {
			return 0, err
		}
		filled = max(filled, to-start)
	}
	if filled < uint64(len(b)) {
		return int(filled), io.EOF
	}
	return len(b), nil
}
