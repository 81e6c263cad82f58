package recorder

import (
	"math/bits"
	"slices"
	"time"
)

// CallKind says what sort of operation was timed. Recordings store its values.
type CallKind uint8

// The kinds of operation, in the order in which they are shown.
const (
	CallFunction CallKind = iota
	CallSystem
	CallRunQueue
	CallPageFault
	CallPageAlloc
	CallBlockIO
	CallRetransmit
	CallGIL
	CallGC
	CallDriver // a call into the GPU's driver that is neither a launch nor a wait
)

// String gives the kind in a word.
func (k CallKind) String() string {
	names := [...]string{"function", "syscall", "runqueue", "fault", "pagealloc", "block", "retransmit", "gil", "gc", "driver"}
	if int(k) < len(names) {
		return names[k]
	}
	return "other"
}

// An Operation is something that happens again and again and takes time.
type Operation struct {
	Kind CallKind
	Name string // "malloc", "read", "major fault"
	// Detail tells cases of one name apart: a file, a socket, an ioctl's request. Collectors bound how many there are.
	Detail string
}

// Calls adds up the cases of an operation that ended in one process in a short interval, a second or less.
type Calls struct {
	Operation
	Time Time // the interval's end
	PID  int

	Count      int64 // timed or not, failed or not
	Estimated  bool  // Count was scaled up from a sample or a window
	Unreturned int64 // began and will never end, as when an exception passes through; not part of Count
	Errors     []ErrorCount
	Bytes      int64 // read, written or allocated

	// Buckets counts the durations that were measured, by Bucket. It may stop short of MaxBuckets. If it holds fewer
	// than Count, they are taken for a fair sample of them.
	Buckets []uint64
	// Total is the time that all Count cases took. If it is 0, it is worked out from Buckets.
	Total time.Duration
}

// An ErrorCount is the number of cases that failed in one way.
type ErrorCount struct {
	Errno int // Linux's number, positive
	Count int64
}

// Observe counts one case, which failed unless errno is 0.
func (c *Calls) Observe(d time.Duration, errno int) {
	bucket := Bucket(d)
	if missing := bucket + 1 - len(c.Buckets); missing > 0 {
		c.Buckets = append(c.Buckets, make([]uint64, missing)...)
	}
	c.Buckets[bucket]++
	c.Count++
	c.Total += max(0, d)
	if errno == 0 {
		return
	}
	if i := slices.IndexFunc(c.Errors, func(e ErrorCount) bool { return e.Errno == errno }); i >= 0 {
		c.Errors[i].Count++
	} else {
		c.Errors = append(c.Errors, ErrorCount{Errno: errno, Count: 1})
	}
}

// A SlowCall is one of the slowest cases of an operation, which a Calls event counts too. Collectors emit a few for
// each operation in each interval.
type SlowCall struct {
	Operation
	Time     Time // when it ended
	PID, TID int
	Duration time.Duration
	Errno    int
	Note     string // what else is known of this case: "held by thread 4182"
	Stack    Stack  // may be empty
}

// FunctionProbe is the probe that times functions.
const FunctionProbe = "funcs"

// A Timing says how a function that the user asked for is timed from Time on. ProbeOff says that it no longer is.
type Timing struct {
	Time  Time       `col:"1,delta"`
	Name  string     `col:"2"` // as in its Operation
	State ProbeState `col:"3"`
	Cause string     `col:"4"` // of any state but ProbeOK
}

// Each doubling has 16 buckets, so a bucket's middle is within 3.2% of all that it holds. buckets.h has the same
// function for BPF programs.
const (
	bucketBits = 4
	// MaxBuckets is the number of buckets. The last also takes what is longer than 2^43 ns, which is 146 minutes.
	MaxBuckets = 640
)

// Bucket returns the index in Calls.Buckets that counts d.
func Bucket(d time.Duration) int {
	v := uint64(max(0, d))
	shift := max(0, bits.Len64(v)-bucketBits-1)
	return min(shift<<bucketBits+int(v>>shift), MaxBuckets-1)
}

// BucketMiddle returns the duration that stands for all in a bucket.
func BucketMiddle(bucket int) time.Duration {
	shift := max(0, bucket>>bucketBits-1)
	return time.Duration(bucket-shift<<bucketBits)<<shift + 1<<shift>>1
}

func (*Calls) isEvent()    {}
func (*SlowCall) isEvent() {}
func (*Timing) isEvent()   {}
