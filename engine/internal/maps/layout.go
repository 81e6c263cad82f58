package maps

import (
	"fmt"
	"math/bits"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/abi"
)

// A Kind is how a map is stored.
type Kind uint8

// The kinds of map.
const (
	Array Kind = iota + 1
	Hash
	Ring
	Programs
	Stacks
)

var kinds = map[ebpf.MapType]Kind{
	ebpf.Array: Array, ebpf.PerCPUArray: Array, abi.GPUArray: Array, abi.GPUSharedArray: Array, abi.GPUHostArray: Array,
	ebpf.Hash: Hash, ebpf.PerCPUHash: Hash, ebpf.LRUHash: Hash, ebpf.LRUCPUHash: Hash, abi.GPUHash: Hash,
	ebpf.RingBuf: Ring, ebpf.PerfEventArray: Ring, ebpf.ProgramArray: Programs, ebpf.StackTrace: Stacks,
}

// The limits of a map.
const (
	maxKey     = 512
	maxValue   = 1 << 28
	maxEntries = 1 << 28
	maxBytes   = 1 << 40
	maxFrames  = 127

	// EventBytes is the size of the ring that stands for all those of a perf event array.
	EventBytes = 4 << 20
)

// A Layout says where the parts of a map are. Offsets count from Start.
type Layout struct {
	Kind                           Kind
	KeySize, ValueSize, MaxEntries int
	Extent

	Stride     int // between the values of an array, the nodes of a hash map or the buckets of stacks
	Mask       int // the number of buckets, or of a ring's bytes, less 1
	SlotStride int // between the values of one slot and the next; 0 unless the map is per CPU

	// Of a hash map.
	LRU                        bool
	NodeCount, StripeMask      int
	Buckets, Nodes, SlotValues int
	KeyAt, ValueAt             int // in a node
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(atLeast-1)) }

// Plan checks a map's definition, and lays it out for an arena with so many slots.
func Plan(spec *ebpf.MapSpec, slots int) (Layout, error) {
	l := Layout{Kind: kinds[spec.Type], KeySize: int(spec.KeySize), ValueSize: int(spec.ValueSize), MaxEntries: int(spec.MaxEntries)}
	if spec.Type == ebpf.PerfEventArray {
		l.MaxEntries = EventBytes
	}
	if err := l.check(spec); err != nil {
		return l, err
	}
	perCPU := spec.Type == ebpf.PerCPUArray || spec.Type == ebpf.PerCPUHash || spec.Type == ebpf.LRUCPUHash
	switch l.Kind {
	case Array, Programs:
		l.Stride = roundUp(l.ValueSize, 8)
		l.Size = l.MaxEntries * l.Stride
	case Hash:
		l.LRU = spec.Type == ebpf.LRUHash || spec.Type == ebpf.LRUCPUHash
		l.planHash(perCPU, slots)
	case Ring:
		l.KeySize, l.ValueSize = 0, 0
		l.Mask, l.Size = l.MaxEntries-1, ringData+2*l.MaxEntries
	case Stacks:
		l.Stride, l.Mask = 8+l.ValueSize, powerOfTwo(l.MaxEntries)-1
		l.Size = (l.Mask + 1) * l.Stride
	}
	if l.Size <= maxBytes && perCPU {
		l.SlotStride = roundUp(l.Size-l.SlotValues, line)
		l.Size = l.SlotValues + slots*l.SlotStride
	}
	if l.Size > maxBytes {
		return l, fmt.Errorf("it needs more than %d GiB", maxBytes>>30)
	}
	return l, nil
}

func (l *Layout) check(spec *ebpf.MapSpec) error {
	const flagBuildID = 1 << 5
	switch {
	case l.Kind == 0:
		return abi.Lacks("the map type %v is not supported", spec.Type)
	case l.MaxEntries < 1 || l.MaxEntries > maxEntries:
		return fmt.Errorf("its max_entries is %d, and must be from 1 to %d", l.MaxEntries, maxEntries)
	case l.Kind == Ring && (l.MaxEntries < 4096 || l.MaxEntries != powerOfTwo(l.MaxEntries)):
		return fmt.Errorf("its max_entries is %d, and a ring's must be a power of two from 4096", l.MaxEntries)
	case l.Kind == Ring:
		return nil
	case l.Kind != Hash && l.KeySize != 4:
		return fmt.Errorf("its key has %d bytes, and must have 4", l.KeySize)
	case l.KeySize < 1 || l.KeySize > maxKey:
		return fmt.Errorf("its key has %d bytes, and must have from 1 to %d", l.KeySize, maxKey)
	case l.ValueSize < 1 || l.ValueSize > maxValue:
		return fmt.Errorf("its value has %d bytes, and must have from 1 to %d", l.ValueSize, maxValue)
	case l.Kind == Programs && l.ValueSize != 4:
		return fmt.Errorf("its value has %d bytes, and must have 4", l.ValueSize)
	case l.Kind == Stacks && (l.ValueSize%8 != 0 || l.ValueSize > 8*maxFrames):
		return fmt.Errorf("its value has %d bytes, and must hold from 1 to %d addresses", l.ValueSize, maxFrames)
	case l.Kind == Stacks && spec.Flags&flagBuildID != 0:
		return abi.Lacks("stacks with build ids are not supported")
	}
	return nil
}

// planHash follows struct table and struct node of the helpers. For a per-CPU map, Size holds one slot's values.
func (l *Layout) planHash(perCPU bool, spareNodes int) {
	const stripesAt, maxStripes, paddedBytes = 2 * line, 64, 16 << 20
	l.NodeCount, l.Mask = l.MaxEntries+spareNodes, powerOfTwo(2*l.MaxEntries)-1
	l.StripeMask = min(l.Mask, maxStripes-1)
	if l.KeyAt = 8; l.LRU {
		l.KeyAt = 16
	}
	l.ValueAt = l.KeyAt + roundUp(l.KeySize, 8)
	if l.Stride = l.ValueAt; !perCPU {
		l.Stride += roundUp(l.ValueSize, 8)
		// Where it costs little, threads that write to their own keys do not share a cache line.
		if padded := roundUp(l.Stride, 64); padded*l.NodeCount <= paddedBytes {
			l.Stride = padded
		}
	}
	l.Buckets = stripesAt + (l.StripeMask+1)*line
	l.Nodes = roundUp(l.Buckets+8*(l.Mask+1), line)
	if l.Size = roundUp(l.Nodes+l.NodeCount*l.Stride, line); perCPU {
		l.SlotValues = l.Size
		l.Size += l.NodeCount * roundUp(l.ValueSize, 8)
	}
}
