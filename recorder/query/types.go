package query

import (
	"regexp"
	"time"

	"xtop/recorder"
)

// A Filter selects events. Its zero value selects all. An event must pass every field that is set.
type Filter struct {
	From, To recorder.Time // From is included and To is not
	PIDs     []int
	TIDs     []int
	Ranks    []int
	GPUs     []int    // by Device.Index; CPU samples pass
	Hosts    []string // tells apart the pids and GPU indexes of merged recordings
}

// An Overview is what a session knows without looking at its samples and launches.
type Overview struct {
	Paths        []string
	Hosts        []string
	Host, Target string // of the first recording
	PID          int

	Start, End recorder.Time // every event lies in [Start, End)
	Wall       time.Time     // the time of day at Start

	Live      bool // still being written
	Truncated bool // a recording ends early: its recorder was killed, or the file was cut
	Damaged   bool // part of a recording failed its checksum and is left out
	Trimmed   bool // the session began before Start
	Size      int64

	// Mirror is the file that a live session is also being recorded to, if any.
	Mirror     string
	MirrorSize int64
	// WriteError says why a live session has stopped growing.
	WriteError error

	Samples  int64
	Launches int64 // records, whatever their weight
	Lost     int64

	Processes []Process              // by host and pid
	Threads   []Thread               // by host, pid and tid
	GPUs      []Device               // by host and index
	Probes    []recorder.ProbeStatus // the latest of each, in order of appearance; of several recordings, the worst
	Losses    []recorder.Loss        // the sum for each probe and reason, with the time of the last
	Notices   []recorder.Notice      // oldest first

	// ClockSlack is how far GPU times may be off the host's clock; 0 when no fit was recorded.
	ClockSlack time.Duration
}

// Duration returns the length of the session.
func (o Overview) Duration() time.Duration { return o.End.Sub(o.Start) }

// A Process is a member of the job.
type Process struct {
	recorder.Process
	Host string
	Exit *recorder.Exit // nil while it runs
}

// A Thread is a named thread.
type Thread struct {
	recorder.Thread
	Host string
}

// A Device is a GPU that the job could use.
type Device struct {
	recorder.GPU
	Host string
}

// Weight says what a profile measures.
type Weight int

// The weights of a profile.
const (
	CPU Weight = iota // samples
	GPU               // nanoseconds on a GPU
)

// A Profile is the stacks that a Filter selected, added up.
type Profile struct {
	Weight   Weight
	Total    int64 // in the unit of Weight
	Samples  int64 // CPU samples, or launches with a stack
	Complete int64 // the Samples whose stack reaches its root
	Cuts     map[recorder.Cut]int64
	CPUTime  time.Duration // what the CPU samples stand for
	// Estimated is set when GPU time was scaled up from a share of the launches.
	Estimated bool
}

// FlameOptions say how stacks are shown.
type FlameOptions struct {
	Invert        bool     // leaves at the root; only Flame heeds it
	FoldRecursion bool     // a function that calls itself appears once
	Interpreter   bool     // keep the interpreter's own frames
	Lines         bool     // each line of a function is a Function of its own
	Hide          []string // names of functions whose time goes to their callers
}

// A Function is what frames merge by. It is comparable, and the same from one Profile to the next.
type Function struct {
	Kind recorder.FrameKind
	Name string
	File string // set for Python, where names repeat from file to file, and with FlameOptions.Lines
	Line int    // set with FlameOptions.Lines
}

// A Place says where a Function is. Of several, it is the one with the most weight.
type Place struct {
	Module  string // the path of the file of machine code
	File    string
	Line    int
	Inlined bool
}

// A Node is a frame of a flame graph. The root is named "all".
type Node struct {
	*Function
	Place       *Place // never nil
	Self, Total int64
	Children    []*Node // by name
}

// A Row is a function's weight over all stacks. A stack adds to Total once, however often the function is on it.
type Row struct {
	Function
	Place       Place
	Self, Total int64
}

// A Match is the result of a search.
type Match struct {
	Functions int   // how many match
	Total     int64 // the weight of the stacks that hold one, each counted once
}

// Launches is the table of GPU work.
type Launches struct {
	Rows     []LaunchRow   // by Run.Total, largest first
	Duration time.Duration // of the range that the rows cover, for rates
	// Count, Timed and RunTotal add up the rows of work on the GPU: kernels, copies and memsets.
	Count, Timed int64
	RunTotal     time.Duration
	Estimated    bool
}

// TimedShare returns the share of the work that was timed, from 0 to 1, and whether there was any.
func (l Launches) TimedShare() (float64, bool) {
	return min(1, float64(l.Timed)/float64(max(1, l.Count))), l.Count > 0
}

// A LaunchRow adds up the launches of one name and kind.
type LaunchRow struct {
	Name      string
	Kind      recorder.LaunchKind
	Count     int64 // the sum of the records' weights
	Estimated bool  // some weight is not 1, so Count, Bytes and the totals are estimates
	Timed     int64 // records with a run
	Untimed   int64 // records of work that should have a run and have none
	Bytes     int64

	// Wait, from the call's return to the start of the run, is Behind (earlier work in the stream) plus Delay.
	API, Wait, Behind, Delay, Run Distribution

	Slowest *SlowLaunch // nil when no record has any duration
}

// A SlowLaunch is the launch that took longest from its call to the end of its run.
type SlowLaunch struct {
	recorder.Launch // without its Stack and weights
	Host            string
	// Callers is a call path, root first, without the interpreter's frames. When the launch had no stack, it is that
	// of the slowest launch of the row that had one, and OwnStack is false. It is empty when none had.
	Callers  []recorder.Symbol
	OwnStack bool
}

// A Distribution describes durations, each counted by its launch's weight. Percentiles are good to 2%.
type Distribution struct {
	Records                 int64 // 0 means that nothing is known
	Min, P50, P90, P99, Max time.Duration
	Total                   time.Duration
}

// Known reports whether the distribution holds any duration.
func (d Distribution) Known() bool { return d.Records > 0 }

// Histogram returns the weight in each of n bins of equal width on a log scale from lo to hi. Durations outside
// that range go to the first and last bin.
func (d Distribution) Histogram(lo, hi time.Duration, n int) []float64 { return make([]float64, n) }

// A Point is the mean of a metric's readings in one interval.
type Point struct {
	Value float64
	Known bool
}

// A Meter describes the readings of one metric of a host, GPU or process.
type Meter struct {
	Host           string
	Metric         recorder.Metric
	GPU            string // UUID
	PID            int
	Readings       int64
	Min, Max, Last int64
	Mean           float64
}

// A Bucket is what happened in one interval. The session counts by the second, and shares a second's count among
// shorter buckets.
type Bucket struct {
	Samples, Launches float64
	Lost              bool // events were dropped here, or the recording is damaged
}

// A Usage is the CPU samples of one thread.
type Usage struct {
	Host     string
	PID, TID int
	Samples  int64
	CPUTime  time.Duration
}

// A Session reads recordings. Its methods are safe for concurrent use, and nothing that they return changes later.
// All text in what they return is safe to print.
type Session struct{}

// Open reads the index of finished or cut recordings, and merges them on one time axis.
func Open(paths ...string) (*Session, error) { return nil, recorder.ErrPending }

// Follow reads the recording that w is writing.
func Follow(w *recorder.Writer) (*Session, error) { return nil, recorder.ErrPending }

// Refresh takes in what has been emitted since the last call. It does nothing in replay.
func (s *Session) Refresh() error { return nil }

// Close releases the files.
func (s *Session) Close() error { return nil }

// Overview never waits for another query.
func (s *Session) Overview() Overview { return Overview{} }

// Profile adds up the selected stacks.
func (s *Session) Profile(f Filter, w Weight) *Profile { return &Profile{} }

// Launches adds up the selected launches.
func (s *Session) Launches(f Filter) Launches { return Launches{} }

// Series divides the range of f into equal buckets.
func (s *Session) Series(metric recorder.Metric, gpu string, pid int, f Filter, buckets int) []Point {
	return nil
}

// Latest returns the last reading in the range of f, unless it is stale at the range's end.
func (s *Session) Latest(metric recorder.Metric, gpu string, pid int, f Filter) (int64, bool) {
	return 0, false
}

// Meters describes every metric that was read in the range.
func (s *Session) Meters(f Filter) []Meter { return nil }

// Activity divides the range of f into equal buckets.
func (s *Session) Activity(f Filter, buckets int) []Bucket { return nil }

// Usage returns the threads with samples, busiest first.
func (s *Session) Usage(f Filter) []Usage { return nil }

// WhyNoSamples explains an empty CPU profile in a sentence or two.
func (s *Session) WhyNoSamples(f Filter) string { return "" }

// WhyNoLaunches explains an empty table of launches.
func (s *Session) WhyNoLaunches(f Filter) string { return "" }

// Flame returns the tree of calls.
func (p *Profile) Flame(o FlameOptions) *Node { return nil }

// Top returns a row for each function, by Self and then Total, largest first.
func (p *Profile) Top(o FlameOptions) []Row { return nil }

// Neighbours returns the direct callers and callees of fn, by the Total that passes between them and fn.
func (p *Profile) Neighbours(fn Function, o FlameOptions) (callers, callees []Row) { return nil, nil }

// Search finds the functions whose name matches.
func (p *Profile) Search(pattern *regexp.Regexp, o FlameOptions) Match { return Match{} }
