package jit

import (
	"sync"
	"time"

	"xtop/recorder"
)

// A job can have any number of files, and each can be endless. So memory and time are limited for all of them together,
// in such a way that one leaves some to the others.

// maxBytes is for all tables. Each may take half of what the others leave.
const maxBytes = 256 << 20

// Work is estimated and not timed, so that a busy machine reads as much as an idle one.
const (
	byteWork   = 40 * time.Nanosecond // to parse; to read costs a hundredth
	entryWork  = 500 * time.Nanosecond
	bucketWork = 100 * time.Nanosecond
	slotWork   = 4 * time.Nanosecond

	// readWork ends a Read, which samples may be waiting for.
	readWork = 4 * time.Millisecond
)

// A quota allows a burst of work, and after that a share of the time.
type quota struct {
	burst time.Duration
	oneIn time.Duration
	used  time.Duration
	at    recorder.Time
}

func (q *quota) allows(now recorder.Time) bool {
	if now > q.at {
		q.used, q.at = max(q.used-now.Sub(q.at)/q.oneIn, 0), now
	}
	return q.used < q.burst
}

// A pool is what files share.
type pool struct {
	mu    sync.Mutex
	bytes int
	quota quota
}

var common = newPool()

func newPool() *pool { return &pool{quota: quota{burst: 6 * time.Second, oneIn: 4}} }

// An account is one file's part of a pool.
type account struct {
	pool  *pool
	bytes int
	quota quota
}

func (p *pool) open() *account {
	return &account{pool: p, quota: quota{burst: 3 * time.Second, oneIn: 10}}
}

// begin reports whether the file may be read now, and how many bytes the others hold.
func (a *account) begin(now recorder.Time) (others int, ok bool) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	return a.pool.bytes - a.bytes, a.quota.allows(now) && a.pool.quota.allows(now)
}

// settle takes the work of a Read, and the bytes that the file holds after it.
func (a *account) settle(work time.Duration, bytes int) {
	a.pool.mu.Lock()
	defer a.pool.mu.Unlock()
	a.quota.used += work
	a.pool.quota.used += work
	a.pool.bytes += bytes - a.bytes
	a.bytes = bytes
}

func (a *account) close() { a.settle(0, 0) }
