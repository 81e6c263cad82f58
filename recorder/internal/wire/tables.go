package wire

// TableID says what a table holds. An id is never reused.
type TableID uint64

// Tables of a segment's dictionary. Rows are numbered from 1, on through the segment's chunks; 0 refers to none.
const (
	TableModules TableID = iota + 1
	TableFunctions
	TableFrames
	TableNames
	TableNodes
	TableLanes
	TableWorks
	TableGauges
)

// Tables of events. The rows of those from TableProcesses on are the event model's own structs.
const (
	TableSamples TableID = iota + 16
	TableLaunches
	TableReadings
	TableProcesses
	TableExits
	TableThreads
	TableGPUs
	TableProbes
	TableLosses
	TableNotices
	TableClockFits
)

// Tables of summaries and of the file's structure.
const (
	TableBegin TableID = iota + 64
	TableRange
	TableActivity
	TableStackCounts
	TableThreadCounts
	TableSites
	TableSpans
	TableCells
	TableSiteStacks
)

// MaxDepth is the most frames that a stack may have, and MaxInlined the most names that a frame may have.
const (
	MaxDepth   = 1 << 14
	MaxInlined = 64
)

// Begin is the one row of the chunk that starts a segment.
type Begin struct {
	Host   string `col:"1"`
	Target string `col:"2"`
	PID    int    `col:"3"`
	Origin int64  `col:"4"` // the session's start, on the host's clock
	Wall   int64  `col:"5"` // Unix time at Origin, in nanoseconds
	Start  int64  `col:"6"` // the segment's, since Origin
	// The distances back to the previous segment and to its index chain the segments, so that opening hops over them.
	PreviousSegment int64 `col:"7"`
	PreviousIndex   int64 `col:"8"`

	Labels []string `col:"9"`  // each "key=value"
	Flight bool     `col:"30"` // summaries also stand for events that are not in the file

	// These are the fields of recorder.Import.
	Format  string `col:"16"`
	Measure string `col:"17"`
	Unit    string `col:"18"`
	Untimed bool   `col:"19"`
	Undated bool   `col:"20"`
	Tiled   bool   `col:"21"`
}

// A Module is a file of machine code.
type Module struct {
	Kind    uint8  `col:"1"`
	BuildID string `col:"2"`
	Path    string `col:"3"`
}

// A Function is a name.
type Function struct {
	Kind uint8  `col:"1"`
	Name string `col:"2"`
	File string `col:"3"`
}

// A Frame is an address in a module, or nothing but its Names when Module is 0.
type Frame struct {
	Module      uint32 `col:"1"`
	Step        int64  `col:"2"` // from the address of the module's previous frame
	Interpreter bool   `col:"3"`
}

// A Name is one of the calls at a frame, innermost first. One that is not Outer replaces the frame's earlier names.
type Name struct {
	Frame    uint32 `col:"1,delta"`
	Function uint32 `col:"2,fresh"`
	Line     uint32 `col:"3"`
	Outer    bool   `col:"4"`
}

// A Node is a stack: its caller's stack and one more frame. A node without a frame is the root of cut stacks.
type Node struct {
	Skip  uint32 `col:"1"` // the number of nodes between its parent and itself
	Frame uint32 `col:"2,fresh"`
	Cut   uint8  `col:"3"`
}

// A Lane is where an event happened: a thread, and for a launch the stream that it fed.
type Lane struct {
	PID    int    `col:"1,delta"`
	TID    int    `col:"2,delta"`
	GPU    string `col:"3"`
	Stream uint32 `col:"4"`
}

// A Work is what a launch asked for.
type Work struct {
	Kind uint8  `col:"1"`
	Name string `col:"2"`
}

// A Gauge is what a reading measured.
type Gauge struct {
	Metric string `col:"1"`
	GPU    string `col:"2"`
	PID    int    `col:"3"`
}

// A Reading is a value of a gauge.
type Reading struct {
	Time  int64  `col:"1,delta"` // microseconds since the session's start
	Gauge uint32 `col:"2,delta"`
	Step  int64  `col:"3"` // from the gauge's previous value in the segment
}

// Activity counts the events of one second of the session.
type Activity struct {
	Second   int64  `col:"1,delta"`
	Samples  uint64 `col:"2"`
	Launches uint64 `col:"3"`
}

// A SampleCount adds up the samples of one stack in the process of a lane, or those of one lane with any stack.
type SampleCount struct {
	Lane    uint32 `col:"1"`
	Stack   uint32 `col:"2,delta"`
	Samples uint64 `col:"3"`
	Period  uint64 `col:"4"` // of each
}
