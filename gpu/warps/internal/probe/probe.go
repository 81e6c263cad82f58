// Package probe is the eBPF program that times warps, and the reading of what it writes.
package probe

//go:generate ./build.sh

import (
	"embed"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"
	"time"

	"xtop/engine"
	"xtop/recorder"
)

// SlotSize is that of struct warp.
const SlotSize = 16

const timeBits = 48

//go:embed *.bpf.o *.cubin
var compiled embed.FS

// sizes are the numbers of slots with which build.sh compiles the program.
var sizes = []int{1 << 16, 1 << 19, 1 << 21, recorder.MaxWarps}

// SizeFor returns the fewest slots that serve a launch of that many warps, or else the most there can be.
func SizeFor(warps int) int {
	i, _ := slices.BinarySearch(sizes, warps)
	return sizes[min(i, len(sizes)-1)]
}

// A Probe is the program, with slots for a number of warps.
type Probe struct{ *engine.GPUInstance }

// New compiles the program for a size that SizeFor has given. It is to be bound to memory before any other use.
func New(sm, size int) (Probe, error) {
	file, err := compiled.ReadFile(fmt.Sprintf("timeline-%d.bpf.o", size))
	if err != nil {
		return Probe{}, err
	}
	object, err := engine.LoadObject(file)
	if err != nil {
		return Probe{}, err
	}
	instance, err := object.ForGPU(engine.GPUOptions{SM: sm})
	return Probe{instance}, err
}

// Slots returns the offset of the first slot in the probe's memory.
func (p Probe) Slots() int64 { return p.Map(".bss").Offset() }

// A Shape is what the code takes for granted of a launch, which halves its length. The zero value is nothing.
// On a launch of another shape it writes the wrong slots, and still nothing but slots.
type Shape struct {
	block [3]uint32
	axes  int // of the grid
}

// ShapeOf returns the shape of a launch.
func ShapeOf(grid, block [3]uint32) Shape {
	s := Shape{block: block, axes: len(grid)}
	for s.axes > 1 && grid[s.axes-1] == 1 {
		s.axes--
	}
	return s
}

// Fits reports whether code for s is right for a launch of another shape.
func (s Shape) Fits(other Shape) bool {
	return s == Shape{} || s.block == other.block && s.axes >= other.axes
}

// Bodies returns the PTX for a kernel's entry and exit.
func (p Probe) Bodies(s Shape) (entry, exit string, err error) {
	var known []string
	for i, axis := range []string{".x", ".y", ".z"} {
		if s.block[i] > 0 {
			known = append(known, "%ntid"+axis, fmt.Sprint(s.block[i]))
		}
		if s.block[i] == 1 {
			known = append(known, "%tid"+axis, "0")
		}
		if s.axes > 0 && i >= s.axes {
			known = append(known, "%ctaid"+axis, "0", "%nctaid"+axis, "1")
		}
	}
	starts, err := p.Program("cuda__warp_starts")
	if err != nil {
		return "", "", err
	}
	ends, err := p.Program("cuda__warp_ends")
	if err != nil {
		return "", "", err
	}
	fold := strings.NewReplacer(known...).Replace
	return fold(starts.Body()), fold(ends.Body()), nil
}

// Patches returns the program in the form for NVIDIA's patching API, and its data for so many slots at an address.
func Patches(sm int, address uint64, slots int) (image []byte, data uint64, err error) {
	const addressBits = 56
	if image, err = compiled.ReadFile(fmt.Sprintf("patches-%d.cubin", sm/10)); err != nil {
		return nil, 0, fmt.Errorf("xtop has no patches for sm_%d", sm)
	}
	return image, address | uint64(bits.TrailingZeros(uint(slots)))<<addressBits, nil
}

// Decode turns slots into warps, with times in the coarsest ticks that lose nothing and fit.
func Decode(slots []byte) (warps []recorder.Warp, tick time.Duration) {
	count := len(slots) / SlotSize
	var origin uint64
	read := func(i int) (start, end int64, sm uint16, whole bool) {
		first, second := binary.LittleEndian.Uint64(slots[i*SlotSize:]), binary.LittleEndian.Uint64(slots[i*SlotSize+8:])
		if origin == 0 {
			origin = first
		}
		since := func(t uint64) int64 { return int64((t-origin)<<(64-timeBits)) >> (64 - timeBits) }
		start, end = since(first), since(second)
		return start, end, uint16(first >> timeBits), first != 0 && second != 0 && end >= start
	}
	earliest, latest, seen := int64(math.MaxInt64), int64(math.MinInt64), int64(1024)
	for i := range count {
		if start, end, _, whole := read(i); whole {
			earliest, latest, seen = min(earliest, start), max(latest, end), seen|start|end
		}
	}
	step := seen & -seen
	for latest > earliest && (latest-earliest)/step > math.MaxUint32 {
		step *= 2
	}
	warps = make([]recorder.Warp, count)
	for i := range warps {
		warps[i].SM = recorder.LostSM
		if start, end, sm, whole := read(i); whole {
			warps[i] = recorder.Warp{Start: uint32((start - earliest) / step), End: uint32((end - earliest) / step), SM: sm}
		}
	}
	return warps, time.Duration(step)
}
