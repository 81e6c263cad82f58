package maps

import (
	"testing"
	"time"

	"github.com/cilium/ebpf"
)

// A sample reserves much and gives most of it back. The records that then take that room are not as old as it is.
func TestOnlyTheLateRecordIsGivenUp(t *testing.T) {
	arena, err := NewArena(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = arena.Close() }()
	layout, _ := Plan(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: 4096}, 1)
	layout.Extent, _ = arena.Allocate(layout.Size)
	r, now, read := NewReader(&Map{layout, arena}), time.Unix(1, 0), 0
	put := func(position, header, produced uint64) {
		r.word(ringData + int(position)).Store(stamp(position)<<32 | header)
		r.word(ringProduced).Store(produced)
	}
	expect := func(after time.Duration, wantRead int, wantLost uint64) {
		t.Helper()
		now = now.Add(after)
		if r.Read(now, func([]byte) { read++ }); read != wantRead || r.Lost() != wantLost {
			t.Fatalf("%d records are read and %d lost, want %d and %d", read, r.Lost(), wantRead, wantLost)
		}
	}
	put(0, recordBusy|1000, 1008)
	expect(0, 0, 0)
	expect(5*Patience, 0, 0) // it holds nobody up
	put(0, 8, 16)
	put(16, recordBusy|8, 32)
	put(32, 8, 48)
	expect(0, 1, 0)
	expect(Patience/2, 1, 0)
	expect(Patience/2, 2, 1)
}
