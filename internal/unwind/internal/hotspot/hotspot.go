// Package hotspot finds the size of a frame of the code that a JVM has generated.
//
// libjvm.so exports two tables for debuggers, gHotSpotVMStructs and gHotSpotVMTypes, with the offsets and sizes of its
// structures. Its code lies in a few heaps of equal segments. A map with a byte for each segment leads back to the first
// of a block, which holds a CodeBlob: the description of one method or group of stubs, then its code.
package hotspot

import (
	"bytes"
	"encoding/binary"
	"strings"

	"xtop/internal/unwind/internal/cfi"
)

const (
	maxEntries = 4096
	maxHeaps   = 8
	maxHops    = 4096
	maxHeader  = 256
	wordSize   = 8
)

// A Blob describes one piece of code.
type Blob struct {
	Name      string // of a group of stubs; empty for code with a frame of fixed size
	FrameSize int32  // in bytes, with the return address
	Built     uint64 // the address from which the frame is whole, or 0 if that is not known
}

// A VM is the code cache of one process.
type VM struct {
	read   cfi.Reader
	fields map[string]field
	block  uint64 // the size of the header before each blob
	heaps  []heap
}

type field struct {
	place uint64 // an offset, or the address of a static field
	short bool   // of 16 bits
}

type heap struct {
	start, end, segmentMap uint64
	segmentBits            uint64
}

// Open reads the tables of a JVM, whose exported symbols lookup gives. It returns nil unless they have all that it needs.
func Open(read cfi.Reader, lookup func(symbol string) uint64) *VM {
	vm := &VM{read: read, fields: map[string]field{}}
	constant := func(name string) uint64 { return vm.number(lookup("gHotSpotVM"+name), wordSize) }
	kind, name, spelling := constant("StructEntryTypeNameOffset"), constant("StructEntryFieldNameOffset"), constant("StructEntryTypeStringOffset")
	static, offset, address := constant("StructEntryIsStaticOffset"), constant("StructEntryOffsetOffset"), constant("StructEntryAddressOffset")
	vm.each(constant("Structs"), constant("StructEntryArrayStride"), kind, func(entry uint64, owner string) {
		if !wanted(owner) {
			return
		}
		f := field{place: vm.number(entry+offset, wordSize), short: strings.Contains(vm.text(entry+spelling), "16")}
		if vm.number(entry+static, 4) != 0 {
			f.place = vm.number(entry+address, wordSize)
		}
		if strings.Contains(owner, "GrowableArray") { // its base class has been renamed
			owner = "GrowableArray"
		}
		vm.fields[owner+"."+vm.text(entry+name)] = f
	})
	size := constant("TypeEntrySizeOffset")
	vm.each(constant("Types"), constant("TypeEntryArrayStride"), constant("TypeEntryTypeNameOffset"), func(entry uint64, name string) {
		if name == "HeapBlock" {
			vm.block = vm.number(entry+size, wordSize)
		}
	})
	for _, name := range []string{"CodeBlob._name", "CodeBlob._frame_size", "CodeBlob._frame_complete_offset"} {
		if f, ok := vm.fields[name]; !ok || f.place > maxHeader {
			return nil
		}
	}
	if vm.findHeaps(); len(vm.heaps) == 0 || vm.block == 0 {
		return nil
	}
	return vm
}

func wanted(owner string) bool {
	return strings.HasPrefix(owner, "Code") || owner == "VirtualSpace" || strings.Contains(owner, "GrowableArray")
}

// each visits the entries of a table, which ends with one that has no name.
func (vm *VM) each(table, stride, nameOffset uint64, visit func(entry uint64, name string)) {
	for i := range uint64(maxEntries) {
		name := vm.text(table + i*stride + nameOffset)
		if name == "" {
			return
		}
		visit(table+i*stride, name)
	}
}

func (vm *VM) findHeaps() {
	get := func(object uint64, name string, size int) uint64 {
		return vm.number(object+vm.fields[name].place, size)
	}
	addresses := []uint64{get(0, "CodeCache._heap", wordSize)} // Java 8 has one
	if list := get(0, "CodeCache._heaps", wordSize); list != 0 {
		for i := range min(get(list, "GrowableArray._len", 4), maxHeaps) {
			addresses = append(addresses, vm.number(get(list, "GrowableArray._data", wordSize)+i*wordSize, wordSize))
		}
	}
	for _, at := range addresses {
		memory, segments := at+vm.fields["CodeHeap._memory"].place, at+vm.fields["CodeHeap._segmap"].place
		h := heap{
			start: get(memory, "VirtualSpace._low_boundary", wordSize), end: get(memory, "VirtualSpace._high_boundary", wordSize),
			segmentMap: get(segments, "VirtualSpace._low_boundary", wordSize), segmentBits: get(at, "CodeHeap._log2_segment_size", 4),
		}
		if at != 0 && h.start < h.end && h.segmentBits < 32 {
			vm.heaps = append(vm.heaps, h)
		}
	}
}

// number is 0 where nothing can be read.
func (vm *VM) number(addr uint64, size int) uint64 {
	var b [wordSize]byte
	if vm.read(b[:size], addr) < size {
		return 0
	}
	return binary.LittleEndian.Uint64(b[:])
}

// text reads the string that the word at addr points to.
func (vm *VM) text(addr uint64) string {
	var b [64]byte
	text, _, _ := bytes.Cut(b[:vm.read(b[:], vm.number(addr, wordSize))], []byte{0})
	return string(text)
}

// Find returns the blob that holds an address.
func (vm *VM) Find(addr uint64) (Blob, bool) {
	for _, h := range vm.heaps {
		if h.start <= addr && addr < h.end {
			if block, ok := vm.blockOf(h, addr); ok {
				return vm.blob(block + vm.block), true
			}
		}
	}
	return Blob{}, false
}

func (vm *VM) blockOf(h heap, addr uint64) (uint64, bool) {
	const free = 0xff
	segment := (addr - h.start) >> h.segmentBits
	for range maxHops {
		switch back := vm.number(h.segmentMap+segment, 1); {
		case back == 0:
			return h.start + segment<<h.segmentBits, true
		case back == free || back > segment:
			return 0, false
		default:
			segment -= back
		}
	}
	return 0, false
}

func (vm *VM) blob(at uint64) (b Blob) {
	var header [maxHeader + wordSize]byte
	vm.read(header[:], at)
	signed := func(name string) int32 {
		f := vm.fields[name]
		if f.short {
			return int32(int16(binary.LittleEndian.Uint16(header[min(f.place, maxHeader):])))
		}
		return int32(binary.LittleEndian.Uint32(header[min(f.place, maxHeader):]))
	}
	if words := signed("CodeBlob._frame_size"); words <= 0 || words >= 1<<20 {
		b.Name = vm.text(at + vm.fields["CodeBlob._name"].place)
	} else {
		b.FrameSize = words * wordSize
	}
	code := at + uint64(signed("CodeBlob._code_offset"))
	if f, ok := vm.fields["CodeBlob._code_begin"]; ok { // Java 9 to 22
		code = binary.LittleEndian.Uint64(header[min(f.place, maxHeader):])
	}
	if offset := signed("CodeBlob._frame_complete_offset"); offset >= 0 {
		b.Built = code + uint64(offset)
	}
	return b
}
