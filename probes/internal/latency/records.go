package latency

import (
	"sync/atomic"
	"time"

	"xtop/recorder"
)

// These have the layouts of cells.h, latency.h and names.h, which describe them.

const (
	kindName = 16 + iota // capture.KindOwn
	kindText
	kindOutcome
)

// Untimed is the bucket of cases that have no duration.
const Untimed = 0xffff

// pipes is the object that stands for all of them.
const pipes = 2

// A Key says which cases a Cell counts.
type Key struct {
	Object       uint64
	PID, Request uint32
	Op, Bucket   uint16
	Errno, Whole uint16
}

// A Cell adds up cases.
type Cell struct {
	Count int64
	Total time.Duration
	Bytes int64
}

type note struct {
	Key            Key
	Duration       time.Duration
	Origin         uint64
	Number         uint64
	Weight, IsFast uint32
}

type outcome struct {
	Kind, _ uint32
	Time    recorder.Time
	Note    note
}

type nameHead struct {
	Kind       uint32
	Form, Size uint16
	Object     uint64
}

type textHead struct{ Kind, TID uint32 }

// control is in memory that the programs share.
type control struct {
	openUntil, stackGap, spent, dropped, _     atomic.Int64
	closed, window, table, filled, names, held atomic.Uint32
}
