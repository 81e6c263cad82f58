package wire

import "slices"

// KindCollectives is a chunk of collectives.
const KindCollectives Kind = 96

// Tables of collectives.
const (
	TableCollectives TableID = iota + 210
	TableStandstills
)

// A Collective is one rank's part in an exchange. Its times are microseconds.
type Collective struct {
	Entry        int64  `col:"1,delta"`
	Call         uint64 `col:"2"`
	Lane         uint32 `col:"3"`
	Op           uint32 `col:"4"` // a word, as is Type
	Type         uint32 `col:"5"`
	Communicator uint64 `col:"6"`
	Rank         int    `col:"7"`
	Ranks        int    `col:"8"`
	Bytes        uint64 `col:"9"`
	Peer         int    `col:"10"`
	Seq          uint64 `col:"11,delta"`
	Group        int    `col:"12"`
	Member       int    `col:"13"`
	Queued       uint64 `col:"14"` // from Entry to its start on the GPU
	Run          uint64 `col:"15"` // 0 if it was not timed
	Overlap      uint64 `col:"16"` // plus one; 0 if it is not known
}

// Nanoseconds converts a stored length, of which it takes no more than can be added to a time.
func Nanoseconds(us uint64) int64 { return 1000 * int64(min(us, 1<<48)) }

// Times returns the range from the call to the end of the work.
func (c *Collective) Times() Range {
	return Range{From: 1000 * c.Entry, To: 1000*c.Entry + max(Nanoseconds(c.Call), Nanoseconds(c.Queued)+Nanoseconds(c.Run))}
}

// A Standstill is a rank's count of one operation, while it issues none.
type Standstill struct {
	Time         int64  `col:"1,delta"` // microseconds
	Lane         uint32 `col:"2"`
	Op           uint32 `col:"3"`
	Communicator uint64 `col:"4"`
	Rank         int    `col:"5"`
	Ranks        int    `col:"6"`
	Count        uint64 `col:"7"`
}

// Collectives are the rows of chunks of that kind.
type Collectives struct {
	Rows        []Collective
	Standstills []Standstill
}

// AppendChunks appends as many chunks as it takes, with at most so many rows in each.
func (c Collectives) AppendChunks(b []byte, e *Encoder, most int) []byte {
	end := func(times Range) {
		Put(e, TableRange, []Range{times})
		b = e.AppendChunk(b, KindCollectives, times)
	}
	for rows := range slices.Chunk(c.Rows, most) {
		times := EmptyRange()
		for i := range rows {
			times.Join(rows[i].Times())
		}
		Put(e, TableCollectives, rows)
		end(times)
	}
	for rows := range slices.Chunk(c.Standstills, most) {
		times := EmptyRange()
		for i := range rows {
			times.Add(1000 * rows[i].Time)
		}
		Put(e, TableStandstills, rows)
		end(times)
	}
	return b
}
