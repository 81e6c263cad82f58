package recorder

import "time"

// MaxWarps is the most warps of one launch that a recording holds.
const MaxWarps = 1 << 22

// LostSM is the SM of a warp whose record is missing.
const LostSM = 1<<16 - 1

// A Warp is one warp's stay on an SM, in ticks since the first warp of its launch started.
type Warp struct {
	Start, End uint32
	SM         uint16
}

// A WarpLaunch describes a launch whose warps were timed.
type WarpLaunch struct {
	Time        Time // of the call
	PID         int
	Number      int    // counts such launches through the session, from 1
	Kernel      string // as in Launch.Name
	GPU         string // UUID
	SMs         int
	WarpsPerSM  int // that can be resident
	Grid, Block [3]int
	InGraph     bool
	Tick        time.Duration
}

// Blocks returns how many blocks were launched.
func (l *WarpLaunch) Blocks() int { return l.Grid[0] * l.Grid[1] * l.Grid[2] }

// WarpsPerBlock returns how many warps each has.
func (l *WarpLaunch) WarpsPerBlock() int { return (l.Block[0]*l.Block[1]*l.Block[2] + 31) / 32 }

// A WarpTimeline is a launch with its warps, block after block with x varying fastest. Those past MaxWarps are missing.
type WarpTimeline struct {
	WarpLaunch
	Warps []Warp
}

// A WarpStatus says from Time on whether the warps of a kernel are sampled. ProbeOff says that they no longer are.
type WarpStatus struct {
	Time   Time       `col:"1,delta"`
	Kernel string     `col:"2"`
	State  ProbeState `col:"3"`
	Cause  string     `col:"4"`
	Remedy string     `col:"5"`
	// Pattern says that Kernel is a regular expression, which is waiting until some kernel has matched.
	Pattern bool `col:"6"`
}

func (*WarpTimeline) isEvent() {}
func (*WarpStatus) isEvent()   {}
