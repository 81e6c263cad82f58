package ledger

import (
	"encoding/binary"
	"time"

	"xtop/internal/python"
	"xtop/recorder"
)

// The sizes and layouts of src/books.h.
const (
	windowCount = 4
	coreCount   = 512
	coreSize    = 128
	openBits    = 14
	wholeSpeed  = 1024

	// Functions is how many can be hooked as regions at once.
	Functions = 16
	// Ranges is how many pieces a sampled region can have in a process.
	Ranges = 32
)

const (
	epochSwitch uint32 = iota
	deadlineSwitch
	spellSwitch
	stoppingSwitch
)

// A Region is a way for threads to earn.
type Region uint32

// The ways, and what Plan.Which means for each.
const (
	NoRegion        Region = iota
	InFunction             // its number
	AtAddresses            // nothing: see SetPlace
	InPython               // how many of the innermost frames count, or 0 for all: see SetPlace
	WaitsInFunction        // its number
	WaitsOfClass           // a WaitClass
	Kernels                // nothing: see SetWork
)

// A WaitClass is a kind of system call that waits.
type WaitClass uint32

// The classes.
const (
	LockWaits WaitClass = iota
	DiskWaits
	Sleeps
	WaitClasses
)

// A Role says what a visit to a progress point counts as.
type Role uint64

// The roles.
const (
	Arrival    Role = 1
	Departure  Role = 2
	WillDepart Role = 4 // with Arrival, for a latency
)

type plan struct {
	Start          int64
	Speedup        uint32
	Region         Region
	Which          uint32
	Pauses, Survey uint16
	Refund         time.Duration
}

type window struct {
	Debt                            meter
	_                               [7]uint64
	Visits, Departures              int64
	InFlight                        meter
	Visited, VisitedReal, LastEvent time.Duration
	_                               [2 + 3*2]uint64
	WokenInside, WokenOutside       int64
	Waited                          [WaitClasses]time.Duration
}

// A meter is a sum whose low bits count the terms that are still growing.
type meter int64

func (m meter) read(worth time.Duration) time.Duration {
	return time.Duration(m>>openBits) + time.Duration(m&(1<<openBits-1))*worth
}

type thread struct {
	Epoch, Busy               uint64
	Settled, Earned, Paused   time.Duration
	Opened                    time.Duration
	_                         [7]uint64
	_                         [2]uint32
	_, Masks, _, _            uint8
	Spell                     uint32
	_                         [3]uint64
	Calling                   uint64
	Hits, HitsInRegion, Ticks int64
	Objected                  recorder.Time
	_                         [Functions]uint64
	Calls                     [Functions]int64
}

// A Range is addresses from Start up to End.
type Range struct{ Start, End uint64 }

type place struct {
	Python python.Layout
	Count  uint64
	Ranges [Ranges]Range
}

type call struct{ Traits, Count uint64 }

// A Handle is a process's kernel or graph.
type Handle struct {
	Address uint64
	Process uint32 // its own id for itself
	IsGraph uint32
}

// Work is what a launch puts on the GPU.
type Work struct {
	Run, InRegion time.Duration
	Role          Role // 0 unless the launch is a progress point
}

func encode(v any) []byte {
	b, err := binary.Append(nil, binary.LittleEndian, v)
	if err != nil {
		panic("BUG: " + err.Error())
	}
	return b
}

func decode[T any](b []byte) (v T) {
	if _, err := binary.Decode(b, binary.LittleEndian, &v); err != nil {
		panic("BUG: " + err.Error())
	}
	return v
}
