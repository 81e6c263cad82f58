package capture

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"testing"
)

// The test plays the kernel, so that records lie across the end, are dropped, and are still being written.
func TestRingGivesWholeRecordsInOrder(t *testing.T) {
	r := &ring{consumed: new(atomic.Uint64), produced: new(atomic.Uint64), records: make([]byte, 256)}
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		record, at := make([]byte, 1+random.IntN(200)), r.produced.Load()
		for i := range record {
			record[i] = byte(random.Uint32())
			r.records[(int(at)+recordHead+i)%len(r.records)] = record[i]
		}
		r.produced.Add(uint64(recordHead+len(record)+7) &^ 7)
		head := r.records[at%uint64(len(r.records)):]
		binary.NativeEndian.PutUint32(head, uint32(len(record))|recordBusy)
		r.read(func([]byte) { t.Fatal("a record was read while it was being written") })

		want, flag := [][]byte{record}, uint32(0)
		if random.IntN(4) == 0 {
			want, flag = nil, recordDropped
		}
		binary.NativeEndian.PutUint32(head, uint32(len(record))|flag)
		var got [][]byte
		r.read(func(b []byte) { got = append(got, bytes.Clone(b)) })
		if len(got) != len(want) || len(want) == 1 && !bytes.Equal(got[0], record) || r.consumed.Load() != r.produced.Load() {
			t.Fatalf("at %d: got %x, want %x", at, got, want)
		}
	}
}
