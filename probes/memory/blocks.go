package memory

import (
	"sync/atomic"

	"xtop/recorder"
)

// Blocks shows the live blocks of a running probe to other goroutines. Its zero value has none.
type Blocks struct{ ledger atomic.Pointer[ledger] }

// Each yields a process's blocks of host memory. A sampled one stands for more bytes than it has. Blocks of one stack
// have the same pointer, to frames that never change.
func (b *Blocks) Each(pid int, yield func(addr uint64, bytes int64, sampled bool, stack *recorder.Stack)) {
	l := b.ledger.Load()
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, block := range l.blocks {
		if block.pid == pid && id.Place.Heap == host {
			yield(id.Place.Address, block.weight, block.sampled, &block.site.Stack)
		}
	}
}
