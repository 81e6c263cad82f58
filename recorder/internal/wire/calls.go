package wire

// Tables of timed operations. TableOperations is part of the dictionary.
const (
	TableOperations TableID = iota + 96
	TableCalls
	TableCallBuckets
	TableCallErrors
	TableSlowCalls
	TableOutput
	TableTimings
)

// KindCalls is a chunk of timed operations, and of what users' programs put out.
const KindCalls Kind = 24

// An Operation is what was timed.
type Operation struct {
	Kind   uint8  `col:"1"`
	Name   string `col:"2"`
	Detail string `col:"3"`
}

// Calls adds up the cases of an operation in an interval.
type Calls struct {
	Time       int64  `col:"1,delta"` // microseconds since the session's start
	Lane       uint32 `col:"2"`
	Operation  uint32 `col:"3,delta"`
	Count      uint64 `col:"4"`
	Estimated  bool   `col:"5"`
	Unreturned uint64 `col:"6"`
	Bytes      uint64 `col:"7"`
	Total      uint64 `col:"8"`
	// Its shares of the rows of the chunk's buckets and errors.
	Buckets uint32 `col:"9"`
	Errors  uint32 `col:"10"`
}

// A CallBucket is a bucket that is not empty.
type CallBucket struct {
	Gap   uint32 `col:"1"` // the number of empty buckets before it
	Count uint64 `col:"2"`
}

// A CallError counts the cases that failed in one way.
type CallError struct {
	Errno int    `col:"1"`
	Count uint64 `col:"2"`
}

// A SlowCall is one case of an operation.
type SlowCall struct {
	Time      int64  `col:"1,delta"` // microseconds since the session's start
	Lane      uint32 `col:"2"`
	Operation uint32 `col:"3"`
	Duration  uint64 `col:"4"`
	Errno     int    `col:"5"`
	Note      string `col:"6"`
	Stack     uint32 `col:"7"`
}

// An Output is a line that a user's program printed, or the contents of one of its maps.
type Output struct {
	Time   int64  `col:"1,delta"` // microseconds since the session's start
	Lane   uint32 `col:"2"`
	Kind   uint8  `col:"3"`
	Source string `col:"4"`
	Text   string `col:"5"`
}
