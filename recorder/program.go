package recorder

// OutputKind says what a user's eBPF program put out. Recordings store its values.
type OutputKind uint8

// The kinds of output.
const (
	OutputLine   OutputKind = iota // text that it printed
	OutputRecord                   // a record of a ring or perf buffer, as JSON
	// OutputEntry is an entry of a map, as JSON with "key" and "value". The entries of one reading of a map share their
	// Time and replace those before. An empty map has one without Text.
	OutputEntry
)

// An Output is something that a user's eBPF program put out.
type Output struct {
	Time   Time
	PID    int // 0 when unknown
	Kind   OutputKind
	Source string // the map's name; empty for a line
	Text   string // at most 64 KiB is kept
}

func (*Output) isEvent() {}
