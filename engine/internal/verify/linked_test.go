package verify_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"xtop/engine/internal/interp"
	"xtop/engine/internal/link"
	"xtop/engine/internal/maps"
	"xtop/engine/internal/object"
	"xtop/engine/internal/verify"
)

// Where a linked program sees its memory. Nothing is near anything else.
const (
	arenaAt = (1 + iota) << 40
	threadAt
	contextAt
	constantsAt
	stackAt
)

// A world is real maps for the breeder's programs, which the interpreter lets them and their helpers reach, and no more.
type world struct {
	unit    link.Unit
	regions []interp.Region // of the maps
	rings   []*maps.Reader
	runs    int
}

func newWorld(t testing.TB) *world {
	arena, err := maps.NewArena(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = arena.Close() })
	arena.Slots, arena.Spread = 4, 2
	return &world{unit: link.Unit{Arena: arena}, regions: []interp.Region{{Base: arenaAt, Data: arena.Header()}}}
}

func (w *world) place(declared *object.Map) *link.Map {
	layout, err := maps.Plan(declared.MapSpec, w.unit.Arena.Slots)
	if err != nil {
		return &link.Map{Err: err}
	}
	if declared.Frozen {
		return &link.Map{Layout: layout, Frozen: declared.Data}
	}
	extent, err := w.unit.Arena.Allocate(layout.Size + 4096) // the page more is a gap
	layout.Start = extent.Start
	m := &maps.Map{Layout: layout, Arena: w.unit.Arena}
	w.regions = append(w.regions, interp.Region{Base: arenaAt + uint64(m.Start), Data: m.Bytes()})
	if layout.Kind == maps.Ring {
		w.rings = append(w.rings, maps.NewReader(m))
	}
	return &link.Map{Layout: layout, Err: err}
}

func edgeNumber(random *rand.Rand) uint64 {
	edges := []uint64{0, 0, 0, 0, 16, 4096, 1 << 31, 1 << 32, 1 << 63, 0x7325_7325_7325_7325 /* %s%s%s%s */, random.Uint64()}
	return edges[random.IntN(len(edges))] + uint64(random.Int64N(8)-1)
}

// disturb lets the maps be sound for a while, and then damages them more and more.
func (w *world) disturb(random *rand.Rand) {
	const period = 64
	for _, r := range w.regions {
		if w.runs%period == 0 {
			clear(r.Data)
		}
		for range max(0, w.runs%period-period/2) {
			if len(r.Data) >= 8 {
				// A structure's first words are the likeliest to matter.
				at := random.IntN(len(r.Data)-7) &^ []int{7, 63, 127}[random.IntN(3)]
				binary.LittleEndian.PutUint64(r.Data[at:], edgeNumber(random))
			}
		}
	}
	w.runs++
}

func (w *world) try(p *object.Program, facts *verify.Facts, random *rand.Rand) any {
	if w.unit.Maps == nil {
		for _, declared := range p.Maps {
			w.unit.Maps = append(w.unit.Maps, w.place(declared))
		}
		w.unit.Prints = w.place(&object.Map{MapSpec: &ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: 4096}})
	}
	w.unit.Programs = []link.Source{{Program: p, Facts: facts}}
	linked, err := w.unit.Link(0)
	if err == nil {
		_, err = linked.Compile()
	}
	if err != nil {
		return err
	}
	w.disturb(random)
	given, err := binary.Append(nil, binary.LittleEndian, []uint64{edgeNumber(random), edgeNumber(random), 7: 0})
	if err != nil {
		return err
	}
	var violation any
	stack := interp.Region{Base: stackAt, Data: make([]byte, interp.StackSize)}
	writable := append(slices.Clip(w.regions), stack, interp.Region{Base: threadAt, Data: make([]byte, link.ThreadSize)})
	constants, before := slices.Clone(linked.Constants), slices.Clone(given)
	env := interp.Env{
		Regions:   slices.Concat(w.regions, writable[len(writable)-1:], []interp.Region{{Base: contextAt, Data: given}, {Base: constantsAt, Data: constants}}),
		Addresses: linked.Addresses(link.Binding{Arena: arenaAt}, constantsAt),
		Stack:     stack,
		Thread:    threadAt,
		Syscall: func(call [7]uint64) uint64 {
			if !slices.Contains(linked.Syscalls, int(call[0])) {
				violation = fmt.Sprint("an unlisted system call ", call[0])
			}
			return fakeSyscall(call, writable, random, &violation)
		},
	}
	// bpf_loop may take millions of rounds, of which the first show enough.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Millisecond)
	defer cancel()
	if _, err := interp.Run(ctx, linked.Code, env, [5]uint64{contextAt}); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if !slices.Equal(given, before) || !slices.Equal(constants, linked.Constants) {
		return "a write to the context or the constants"
	}
	for _, ring := range w.rings {
		ring.Read(time.Unix(int64(w.runs), 0), func([]byte) {})
	}
	return violation
}

// fakeSyscall fills the buffer of a read of the process's memory, if that is the program's to give.
func fakeSyscall(call [7]uint64, writable []interp.Region, random *rand.Rand, violation *any) uint64 {
	find := func(address, size uint64) []byte {
		for _, r := range writable {
			if offset := address - r.Base; offset <= uint64(len(r.Data)) && size <= uint64(len(r.Data))-offset {
				return r.Data[offset:][:size]
			}
		}
		*violation = fmt.Sprintf("a system call with %d bytes at %#x", size, address)
		return make([]byte, 16)
	}
	const readsOnAMD64, readsOnARM64 = 310, 270
	if call[0] != readsOnAMD64 && call[0] != readsOnARM64 {
		return 1
	}
	vector := find(call[2], 16)
	buffer := find(binary.LittleEndian.Uint64(vector), binary.LittleEndian.Uint64(vector[8:]))
	for i := range buffer {
		buffer[i] = byte(random.IntN(40))
	}
	return []uint64{uint64(len(buffer)), uint64(len(buffer)), uint64(len(buffer) / 2), 1<<64 - 14}[random.IntN(4)]
}

func TestLinkedProgramsKeepToTheirMemory(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for seed := range uint64(10) {
		verify.Breed(t, verify.RandomChoices(seed), w.try)
	}
	if w.runs < 300 {
		t.Errorf("only %d programs ran, too few to show anything", w.runs)
	}
}

func FuzzLinked(f *testing.F) {
	for seed := range uint64(4) {
		f.Add(verify.RandomChoices(seed))
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		verify.Breed(t, choices[:min(len(choices), 2000)], newWorld(t).try)
	})
}
