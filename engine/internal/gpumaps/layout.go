// Package gpumaps lays an object's maps out in one block of device memory, and reads them from the host. The code
// that uses them on the device is in package ptx. A block of zeros holds empty maps.
//
// Each map is a header and then Slots slots of Stride bytes:
//
//	array  a value. That of key k for thread or warp t is in slot k*Copies + t
//	hash   KeyWords words, each 4 bytes of the key under KeyMark; a word that is 1 while the entry exists; a value
//	ring   a word of the record's position + 1 above its flags and length; the record
//
// No operation waits. Threads claim a hash slot by filling its key words in order, each with a compare-and-swap, and
// move on at the first that another key got. So a slot keeps its key for good, even when the entry is deleted.
package gpumaps

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/abi"
	"xtop/engine/internal/object"
)

// A Kind is a way to lay a map out.
type Kind uint8

// The kinds.
const (
	Array Kind = iota + 1
	ThreadArray
	WarpArray
	Hash
	Ring
)

var kinds = map[ebpf.MapType]Kind{
	ebpf.Array: Array, abi.GPUArray: Array, abi.GPUSharedArray: Array, abi.GPUHostArray: Array,
	abi.GPUThreadArray: ThreadArray, abi.GPUHostThreadArray: ThreadArray, abi.GPUWarpArray: WarpArray,
	ebpf.Hash: Hash, abi.GPUHash: Hash,
	ebpf.RingBuf: Ring, ebpf.PerfEventArray: Ring, abi.GPURing: Ring,
}

// The fields of a header. A ring's positions have 32 bits, and wrap.
const (
	Lost        = 0  // u64: records and entries with no room; for an array, 1 once a thread or warp had no value
	Admitted    = 8  // records that were given room, or are asking for it
	Head        = 12 // records that were given a position
	Tail        = 32 // records that the host has read, which only it writes
	ClockOffset = 64 // i64, of the Clock alone: what turns the GPU's time into the host's
	HeaderSize  = 256
)

// The parts of words in slots.
const (
	KeyMark   = 1 << 32
	Busy      = 1 << 31
	Discarded = 1 << 30
)

// The fields of a printed line's record.
const (
	PrintArgs     = 0  // three u64
	PrintFlags    = 24 // u32: bit i is set if argument i pointed to text, which is in the record
	PrintLength   = 28 // u32: of the format
	PrintFormat   = 32
	PrintTexts    = PrintFormat + MaxFormat
	PrintSize     = PrintTexts + 3*MaxText
	PrintVerbatim = 1 << 3 // the flag of a format that is only text

	MaxFormat = 232
	MaxText   = 80
)

// Limits.
const (
	MaxSize   = 4 << 30 // bytes of all maps together
	MaxKey    = 64      // bytes
	MaxRecord = 4096    // bytes
	MaxProbes = 128     // slots of a hash map that one operation tries

	printSlots   = 1 << 14
	eventBytes   = 8 << 20 // of a perf event array, which declares no size
	maxRingBytes = 256 << 20
)

// A Map is where and how one map lies in the block.
type Map struct {
	*object.Map
	Kind          Kind
	Offset        int64 // of its header
	Slots, Stride int64
	Copies        int64 // values for each key
	KeyWords      int
}

// Values returns the offset of the first slot.
func (m *Map) Values() int64 { return m.Offset + HeaderSize }

// A Layout places maps one after another.
type Layout struct {
	Threads, Warps int64 // the Copies of arrays that have a value for each
	Size           int64
	Maps           map[*object.Map]*Map
	Prints         *Map // nil until AddPrints
	Clock          *Map // nil until AddClock
}

// Supports reports whether maps of a type can be laid out.
func Supports(t ebpf.MapType) bool { return kinds[t] != 0 }

// Add places a map. A ring gets slots for records of recordSize bytes.
func (l *Layout) Add(source *object.Map, recordSize int) error {
	m := &Map{Map: source, Kind: kinds[source.Type], Copies: 1, Stride: padded(int64(source.ValueSize))}
	var err error
	switch m.Kind {
	case Ring:
		err = l.shapeRing(m, recordSize)
	case Hash:
		err = shapeHash(m)
	default:
		err = l.shapeArray(m)
	}
	if err == nil && m.Slots > (MaxSize-HeaderSize-l.Size)/m.Stride {
		err = fmt.Errorf("takes the object's maps past %d GiB of device memory", MaxSize>>30)
	}
	if err != nil {
		return fmt.Errorf("the map %s %w", source.Name, err)
	}
	if l.Maps == nil {
		l.Maps = map[*object.Map]*Map{}
	}
	l.Maps[source] = l.place(m)
	return nil
}

// AddPrints places the ring of printed lines.
func (l *Layout) AddPrints() {
	if l.Prints == nil {
		l.Prints = l.place(&Map{Kind: Ring, Slots: printSlots, Stride: 8 + PrintSize})
	}
}

// AddClock places a header with no slots.
func (l *Layout) AddClock() {
	if l.Clock == nil {
		l.Clock = l.place(&Map{})
	}
}

func (l *Layout) place(m *Map) *Map {
	m.Offset = l.Size
	l.Size = (m.Values() + m.Slots*m.Stride + HeaderSize - 1) &^ (HeaderSize - 1)
	return m
}

func (l *Layout) shapeArray(m *Map) error {
	if m.KeySize != 4 || m.ValueSize == 0 || m.MaxEntries == 0 {
		return errors.New("is an array, and needs keys of 4 bytes, a value and max_entries")
	}
	switch m.Kind {
	case ThreadArray:
		m.Copies = l.Threads
	case WarpArray:
		m.Copies = l.Warps
	}
	m.Slots = int64(m.MaxEntries) * m.Copies
	return nil
}

// shapeHash leaves half the slots free, and then no key is as far as MaxProbes from its first.
func shapeHash(m *Map) error {
	if m.KeySize == 0 || m.KeySize > MaxKey || m.ValueSize == 0 || m.MaxEntries == 0 {
		return fmt.Errorf("is a hash map, and needs keys of 1 to %d bytes, a value and max_entries", MaxKey)
	}
	m.KeyWords = int(m.KeySize+3) / 4
	m.Stride += 8 * int64(m.KeyWords+1)
	m.Slots = powerOfTwo(2 * int64(m.MaxEntries))
	return nil
}

func (l *Layout) shapeRing(m *Map, recordSize int) error {
	if recordSize > MaxRecord {
		return fmt.Errorf("is given records of %d bytes, and the limit on the GPU is %d", recordSize, MaxRecord)
	}
	m.Stride = 8 + padded(int64(recordSize))
	records := int64(m.MaxEntries) / m.Stride
	switch m.Type {
	case ebpf.PerfEventArray:
		records = eventBytes / m.Stride
	case abi.GPURing: // all threads share the room that bpftime gives to each
		records = int64(m.MaxEntries) * l.Threads
	}
	m.Slots = powerOfTwo(min(records, maxRingBytes/m.Stride))
	return nil
}

func padded(bytes int64) int64 { return (bytes + 7) &^ 7 }

func powerOfTwo(atLeast int64) int64 { return 1 << bits.Len64(uint64(max(atLeast, 1)-1)) }

// The multipliers of the hash function. For each word of the key, h = mix((h ^ word) * HashA); then h = mix(h * HashB),
// where mix(h) is h ^ h>>HashShift.
const (
	HashA     = 0x9e3779b1
	HashB     = 0x85ebca6b
	HashShift = 15
)
