// Package recorder holds xtop's event model and its file format. Collectors emit events into a Sink; views read
// them back through package query, from a finished recording or from one that is still being written.
package recorder

import "time"

// Time is an instant in nanoseconds on the recording host's CLOCK_MONOTONIC. Zero means unknown.
type Time int64

// Add returns the instant d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// An Event is a pointer to one of this package's event types. Where fields have a col tag, that is the column in which
// recordings store them: a new field takes a number that its type has never used.
type Event interface{ isEvent() }

// A Sink takes events, in any order of time.
type Sink interface {
	// Emit may be called from many goroutines. It never waits for I/O, and keeps neither the event nor its
	// slices, so the caller may reuse them.
	Emit(Event)
}

// A Sample is a thread found running.
type Sample struct {
	Time     Time
	PID, TID int
	Period   time.Duration // the CPU time that the sample stands for
	Count    int64         // how many such samples, if more than one: other tools' files add them up
	Stack    Stack
}

// NoRank is the rank of a process that is not part of a distributed job.
const NoRank = -1

// A Process describes a member of the job. A later event for the same pid replaces it.
type Process struct {
	Time    Time     `col:"1,delta"`
	PID     int      `col:"2"`
	PPID    int      `col:"3"`
	Name    string   `col:"4"`
	Command []string `col:"5"`
	Rank    int      `col:"6"`
}

// An Exit is the end of a process.
type Exit struct {
	Time Time `col:"1,delta"`
	PID  int  `col:"2"`
	// Status is the exit code, or 128 plus the number of the fatal signal. Only a parent can know it.
	Status      int  `col:"3"`
	StatusKnown bool `col:"4"`
}

// A Thread names a thread. A later event for the same thread replaces it.
type Thread struct {
	Time Time   `col:"1,delta"`
	PID  int    `col:"2"`
	TID  int    `col:"3"`
	Name string `col:"4"`
}

// ProbeState says whether a collector works.
type ProbeState string

// The states of a probe.
const (
	ProbeOK          ProbeState = "ok"
	ProbeDegraded    ProbeState = "degraded"    // collecting, with the shortfall in Cause
	ProbeWaiting     ProbeState = "waiting"     // nothing to collect from yet
	ProbeOff         ProbeState = "off"         // not asked for
	ProbeUnavailable ProbeState = "unavailable" // cannot run here
)

// A ProbeStatus is the state of a collector from Time on.
type ProbeStatus struct {
	Time   Time       `col:"1,delta"`
	Name   string     `col:"2"` // as in --probes
	State  ProbeState `col:"3"`
	Detail string     `col:"4"` // a few words for the header: "99 Hz, eBPF"
	Cause  string     `col:"5"`
	Remedy string     `col:"6"`
}

// A Loss counts events that a collector dropped since its last Loss for that reason.
type Loss struct {
	Time   Time   `col:"1,delta"`
	Probe  string `col:"2"`
	Reason string `col:"3"`
	Count  int64  `col:"4"`
}

// A Notice is something that happened once and that the user should know of, such as a GPU's Xid error.
type Notice struct {
	Time  Time   `col:"1,delta"`
	Probe string `col:"2"`
	Text  string `col:"3"`
}

func (*Sample) isEvent()      {}
func (*Process) isEvent()     {}
func (*Exit) isEvent()        {}
func (*Thread) isEvent()      {}
func (*ProbeStatus) isEvent() {}
func (*Loss) isEvent()        {}
func (*Notice) isEvent()      {}
