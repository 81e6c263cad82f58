package wire

// Tables of warp timelines. They use no dictionary.
const (
	TableWarpStatuses TableID = iota + 128
	TableWarpLaunch
	TableWarps
)

// A chunk of KindWarpLaunch describes one launch. Chunks of KindWarps with its warps follow it directly.
const (
	KindWarpLaunch Kind = iota + 20
	KindWarps
)

// A WarpLaunch is a launch whose warps were timed.
type WarpLaunch struct {
	Time       int64  `col:"1"` // nanoseconds since the session's start
	PID        int    `col:"2"`
	Number     uint32 `col:"3"`
	Kernel     string `col:"4"`
	GPU        string `col:"5"`
	SMs        uint16 `col:"6"`
	WarpsPerSM uint16 `col:"7"`
	GridX      uint32 `col:"8"`
	GridY      uint16 `col:"9"`
	GridZ      uint16 `col:"10"`
	BlockX     uint16 `col:"11"`
	BlockY     uint16 `col:"12"`
	BlockZ     uint16 `col:"13"`
	InGraph    bool   `col:"14"`
	Tick       uint32 `col:"15"` // nanoseconds
	Span       uint32 `col:"16"` // ticks to the last end
}

// A Warp differs little from the one before it, which is mostly of the same block.
type Warp struct {
	SM       uint16 `col:"1,delta"`
	Start    uint32 `col:"2,delta"`
	Duration uint32 `col:"3,delta"`
}
