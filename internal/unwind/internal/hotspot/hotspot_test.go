package hotspot

import (
	"encoding/binary"
	"strings"
	"testing"
)

// An image is the memory of a JVM with one heap, laid out as in Java 23 and later. The tests of the built program try a
// real one.
type image struct {
	memory  []byte
	symbols map[string]uint64
}

func (im *image) put(words ...uint64) uint64 {
	at := uint64(len(im.memory))
	im.memory, _ = binary.Append(im.memory, binary.LittleEndian, words)
	return at
}

func (im *image) text(s string) uint64 {
	im.memory = append(append(im.memory, s...), 0)
	return uint64(len(im.memory) - len(s) - 1)
}

func (im *image) open() *VM {
	return Open(func(b []byte, addr uint64) int {
		if addr < 8 || addr >= uint64(len(im.memory)) {
			return 0
		}
		return copy(b, im.memory[addr:])
	}, func(symbol string) uint64 { return im.symbols[strings.TrimPrefix(symbol, "gHotSpotVM")] })
}

// example has a method in the segments from 0 to 2 of its heap, the interpreter in 3, and nothing in 4.
func example() (im *image, start uint64) {
	im = &image{memory: make([]byte, 8), symbols: map[string]uint64{}}
	interpreter := im.text("Interpreter")
	start = im.put(0, 0, 6<<32|40, 12)
	im.put(make([]uint64, 20)...)
	im.put(0, interpreter, 40, 0xffff, 0, 0, 0, 0)
	heap := im.put(start, start+5*64, im.put(0xff_00_02_01_00), 0, 6)
	heaps := im.put(im.put(1, im.put(heap)))
	var table []uint64
	for name, place := range map[string]uint64{
		"CodeBlob._name": 0, "CodeBlob._code_offset": 8, "CodeBlob._frame_size": 12, "CodeBlob._frame_complete_offset.int16_t": 16,
		"CodeHeap._memory": 0, "CodeHeap._segmap": 16, "CodeHeap._log2_segment_size": 32, "CodeCache._heaps": heaps,
		"VirtualSpace._low_boundary": 0, "VirtualSpace._high_boundary": 8, "GrowableArrayBase._len": 0, "GrowableArray<int>._data": 8,
	} {
		parts, static := strings.Split(name+".int", "."), map[bool]uint64{true: 1}[name == "CodeCache._heaps"]
		table = append(table, im.text(parts[0]), im.text(parts[1]), im.text(parts[2]), static, place*(1-static), place*static)
	}
	for name, value := range map[string]uint64{
		"Structs": im.put(append(table, 0)...), "StructEntryArrayStride": 48, "StructEntryTypeNameOffset": 0, "StructEntryFieldNameOffset": 8,
		"StructEntryTypeStringOffset": 16, "StructEntryIsStaticOffset": 24, "StructEntryOffsetOffset": 32, "StructEntryAddressOffset": 40,
		"Types": im.put(im.text("HeapBlock"), 8, 0), "TypeEntryArrayStride": 16, "TypeEntryTypeNameOffset": 0, "TypeEntrySizeOffset": 8,
	} {
		im.symbols[name] = im.put(value)
	}
	return im, start
}

func TestFind(t *testing.T) {
	im, start := example()
	vm := im.open()
	if vm == nil {
		t.Fatal("the tables are refused")
	}
	for offset, want := range map[uint64]Blob{190: {FrameSize: 48, Built: start + 8 + 40 + 12}, 200: {Name: "Interpreter"}, 260: {}, 320: {}} {
		if got, ok := vm.Find(start + offset); got != want || ok != (want != Blob{}) {
			t.Errorf("at %d: %+v, %t", offset, got, ok)
		}
	}
	if delete(im.symbols, "Types"); im.open() != nil {
		t.Error("a JVM without its table of types passes")
	}
}

func FuzzTables(f *testing.F) {
	im, start := example()
	f.Add(uint16(start), []byte{0xff, 0xff}, uint16(start+100))
	f.Fuzz(func(t *testing.T, at uint16, damage []byte, addr uint16) {
		damaged := image{append([]byte{}, im.memory...), im.symbols}
		copy(damaged.memory[int(at)%len(im.memory):], damage)
		if vm := damaged.open(); vm != nil {
			if blob, _ := vm.Find(uint64(addr)); blob.FrameSize < 0 || blob.FrameSize%wordSize != 0 {
				t.Errorf("a frame of %d bytes", blob.FrameSize)
			}
		}
	})
}
