package recorder

import "time"

// LaunchProbe is the probe that emits launches. After one of its losses, counts of launches are not exact.
const LaunchProbe = "cuda"

// LaunchKind says what a CUDA call asked for. Recordings store its values.
type LaunchKind uint8

// The kinds of launch.
const (
	LaunchKernel LaunchKind = iota
	LaunchCopy
	LaunchMemset
	// LaunchSync is a call that waits for the GPU. It has no run.
	LaunchSync
	// LaunchGraph is the call that replays a graph. Its run spans its nodes, which are launches of their own,
	// so it adds nothing to sums of GPU time.
	LaunchGraph
)

// String gives the kind in a word.
func (k LaunchKind) String() string {
	if names := [...]string{"kernel", "copy", "memset", "sync", "graph"}; int(k) < len(names) {
		return names[k]
	}
	return "other"
}

// A Launch is one piece of GPU work with the call that asked for it, all on the host's clock:
//
//	Entry ── call ── Exit ── behind earlier work ── Ready ── launch delay ── Start ── run ── End
//
// Entry and Exit are 0 when the call was not seen; Start and End are 0 when the work was not timed.
type Launch struct {
	Kind     LaunchKind
	Name     string // the demangled kernel, or "memcpy HtoD", "cuStreamSynchronize"
	PID, TID int
	Seq      uint64 // numbers the calls of a process; the nodes of a graph share their call's
	InGraph  bool   // a node of a graph: Entry and Exit are those of the graph's call
	GPU      string // UUID; empty when unknown
	Stream   uint32
	Bytes    uint64 // copied or set

	Entry, Exit Time
	Ready       Time // when the stream's previous work ended; 0 when that was not seen
	Start, End  Time

	// Weight is the number of launches that this one stands for: 1 when all are recorded.
	Weight float32
	// Batch makes Weight an exact number of calls whose work was not timed. The first began at Entry, and each took
	// about as long as from Entry to Exit. The last began at Ready, if that is set, which is kept to 8 ms.
	Batch bool
	// Batched says that the other launches for which this one stands are counted in batches, so that its Weight
	// holds only for its wait and its run.
	Batched bool
	// Stack is that of the calling thread, for a sample of launches; it does not hold the kernel.
	Stack Stack
	// StackWeight is the number of recorded launches of this name that Stack stands for; 0 without a stack.
	StackWeight float32
}

// At returns the instant that places the launch on the time axis.
func (l *Launch) At() Time {
	if l.Entry != 0 {
		return l.Entry
	}
	return l.Start
}

// Call returns the time spent in the API call, and whether that is known. A graph's call is not its nodes'.
func (l *Launch) Call() (time.Duration, bool) {
	return l.Exit.Sub(l.Entry), l.Entry != 0 && !l.InGraph
}

// Run returns the time on the GPU, and whether that is known.
func (l *Launch) Run() (time.Duration, bool) {
	return l.End.Sub(l.Start), l.Start != 0
}

// Wait returns the time from the call's return to the start of the work, and whether that is known.
func (l *Launch) Wait() (time.Duration, bool) {
	return max(0, l.Start.Sub(l.Exit)), l.Entry != 0 && l.Start != 0
}

// Delay returns the part of Wait that earlier work in the stream does not explain, and whether that is known.
func (l *Launch) Delay() (time.Duration, bool) {
	_, waited := l.Wait()
	return max(0, l.Start.Sub(max(l.Exit, l.Ready))), waited && l.Ready != 0
}

// A ClockFit says how a process's GPU timestamps were moved to the host's clock around Time.
type ClockFit struct {
	Time   Time          `col:"1,delta"`
	PID    int           `col:"2"`
	Offset time.Duration `col:"3"` // added to the driver's timestamps
	Slack  time.Duration `col:"4"` // the result is good to plus or minus this
}

func (*Launch) isEvent()   {}
func (*ClockFit) isEvent() {}
