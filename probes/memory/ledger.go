package memory

import (
	"hash/maphash"
	"slices"
	"sync"

	"xtop/recorder"
)

// maxBlocks is the size of the table in memory.bpf.c.
const maxBlocks = 1 << 17

// A place is struct place of memory.bpf.c. Its pid is the one that the process has for itself.
type place struct {
	Address uint64
	PID     uint32
	Heap    heap
}

// A blockID tells a block from the others that have had its place.
type blockID struct {
	Place place
	Born  recorder.Time
}

type freed struct {
	ID   blockID
	Time recorder.Time
}

type block struct {
	pid, tid int
	weight   int64
	sampled  bool
	site     *site
}

// A site is a stack that live blocks share.
type site struct {
	recorder.Stack
	digest uint64
	blocks int
}

// A ledger charges allocations to their stacks, and frees to the stacks that allocated.
type ledger struct {
	sink   recorder.Sink
	seed   maphash.Seed
	mu     sync.Mutex // held to change blocks, and by other goroutines to read it
	blocks map[blockID]block
	sites  map[uint64]*site // by a digest of the frames
	live   [heaps]int64
}

func newLedger(sink recorder.Sink) *ledger {
	return &ledger{sink: sink, seed: maphash.MakeSeed(), blocks: map[blockID]block{}, sites: map[uint64]*site{}}
}

// allocate takes a block whose end will not be heard of, which has no address, as freed at once.
// It reports whether the block is followed.
func (l *ledger) allocate(id blockID, a *recorder.Amount) bool {
	h := id.Place.Heap
	a.Kind = allocatedKinds[h]
	l.sink.Emit(a)
	if _, known := l.blocks[id]; known || id.Place.Address == 0 || len(l.blocks) >= maxBlocks {
		a.Kind = freedKinds[h]
		l.sink.Emit(a)
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocks[id] = block{a.PID, a.TID, a.Value, a.Sampled, l.share(a.Stack)}
	l.live[h] += a.Value
	return true
}

func (l *ledger) share(stack recorder.Stack) *site {
	var hash maphash.Hash
	hash.SetSeed(l.seed)
	maphash.WriteComparable(&hash, stack.Cut)
	for _, frame := range stack.Frames {
		maphash.WriteComparable(&hash, frame)
	}
	s := l.sites[hash.Sum64()]
	if s == nil {
		s = &site{Stack: recorder.Stack{Frames: slices.Clone(stack.Frames), Cut: stack.Cut}, digest: hash.Sum64()}
		l.sites[s.digest] = s
	}
	s.blocks++
	return s
}

// free reports whether the block was known.
func (l *ledger) free(f freed) bool {
	b, known := l.blocks[f.ID]
	if known {
		l.sink.Emit(&recorder.Amount{
			Time: f.Time, PID: b.pid, TID: b.tid, Kind: freedKinds[f.ID.Place.Heap], Value: b.weight, Sampled: b.sampled, Stack: b.site.Stack,
		})
		l.drop(f.ID, b)
	}
	return known
}

// drop leaves a block live in the recording.
func (l *ledger) drop(id blockID, b block) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.blocks, id)
	l.live[id.Place.Heap] -= b.weight
	if b.site.blocks--; b.site.blocks == 0 {
		delete(l.sites, b.site.digest)
	}
}
