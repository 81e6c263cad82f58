package wire

// KindSpans is a chunk of spans.
const KindSpans Kind = 48

// Tables of spans. TableWords is part of the dictionary.
const (
	TableWords TableID = iota + 200
	TableSpanRows
	TableSpanParts
	TableSpanMarks
	TableSpanAttributes
)

// A Word is the name of a span, a cause or an attribute.
type Word struct {
	Text string `col:"1"`
}

// A Span is a unit of work.
type Span struct {
	Start    int64  `col:"1,delta"` // nanoseconds since the session's start
	Duration uint64 `col:"2"`
	Lane     uint32 `col:"3"`
	Kind     uint8  `col:"4"`
	Name     uint32 `col:"5"`
	// Level keeps apart the spans of one lane and kind that overlap. One that holds another has a higher level.
	Level uint8 `col:"6"`
	// Its shares of the rows of the chunk's other tables.
	Parts      uint32 `col:"7"`
	Marks      uint32 `col:"8"`
	Attributes uint32 `col:"9"`
}

// Times returns the span's range, without the instant at which it ends.
func (s *Span) Times() Range {
	return Range{From: s.Start, To: s.Start + max(0, int64(min(s.Duration, 1<<61))-1)}
}

// A SpanPart is the time of one cause.
type SpanPart struct {
	Cause uint32 `col:"1"`
	Time  uint64 `col:"2"` // microseconds
}

// A SpanMark is an instant in a span.
type SpanMark struct {
	Step int64 `col:"1"` // microseconds since the mark before it, or the span's start
}

// A SpanAttribute is a fact about a span.
type SpanAttribute struct {
	Key   uint32 `col:"1"`
	Value string `col:"2"`
}
