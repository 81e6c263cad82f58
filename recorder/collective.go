package recorder

import (
	"strings"
	"time"

	"xtop/recorder/internal/wire"
)

// CollectiveProbe is the probe that emits collectives.
const CollectiveProbe = "nccl"

// UncalledCollective is the Op of a kernel whose call was not seen, as when a graph replays it.
const UncalledCollective = "[no call]"

// A Membership is a place in a communicator.
type Membership struct {
	Communicator uint64 // the same in all its ranks, on every node; 0 if it is not known
	Rank, Ranks  int
}

// A Collective is one rank's part in an exchange. It is emitted when its call returns, and again, in its own place, if its
// kernel is timed.
type Collective struct {
	PID, TID int
	Membership
	Op, Type string // "AllReduce", "float32"
	Bytes    uint64 // its count, as the call gave it, times the size of Type
	Peer     int    // the root, or the other end of a Send or Recv; otherwise NoRank
	// Seq numbers a communicator's collectives of one Op, alike in all ranks. It is 0 if it is not known.
	Seq uint64
	// Group is the number of collectives that were issued as one and share their times, and Member its place among them.
	Group, Member int

	Entry, Exit Time // of the call that issued it
	Start, End  Time // on the GPU, with the wait for other ranks; 0 if it was not timed
	// Overlap is the part of that in which the process's other kernels ran. It is negative if they were not all timed.
	Overlap time.Duration
}

// A Standstill says how many collectives of one Op a rank has issued, while it issues no more.
type Standstill struct {
	Time Time
	PID  int
	Membership
	Op    string
	Count uint64
}

// IsCollectiveKernel reports whether a kernel is one of NCCL's.
func IsCollectiveKernel(name string) bool {
	rest, ok := strings.CutPrefix(strings.TrimPrefix(name, "void "), "nccl")
	rest, _, _ = strings.Cut(rest, "_")
	return ok && strings.HasSuffix(rest, "Kernel")
}

// collectiveWeight is what a row weighs in memory, in bytes.
const collectiveWeight = 112

func (s *segment) addCollective(e *Collective, lane uint32) {
	if e.Entry == 0 {
		return
	}
	row := wire.Collective{
		Entry: s.microseconds(e.Entry), Call: wholeMicroseconds(e.Exit.Sub(e.Entry)), Lane: lane, Op: s.word(e.Op), Type: s.word(e.Type),
		Communicator: e.Communicator, Rank: e.Rank, Ranks: e.Ranks, Bytes: e.Bytes, Peer: e.Peer, Seq: e.Seq, Group: e.Group, Member: e.Member,
	}
	if e.Start != 0 {
		row.Queued = uint64(max(0, s.microseconds(e.Start)-row.Entry))
		row.Run = max(1, wholeMicroseconds(e.End.Sub(e.Start)))
		if e.Overlap >= 0 {
			row.Overlap = 1 + min(row.Run, wholeMicroseconds(e.Overlap))
		}
	}
	s.times.Join(row.Times())
	s.collectives.Rows = append(s.collectives.Rows, row)
}

func (s *segment) addStandstill(e *Standstill, at Time, lane uint32) {
	s.collectives.Standstills = append(s.collectives.Standstills, wire.Standstill{
		Time: s.microseconds(at), Lane: lane, Op: s.word(e.Op), Communicator: e.Communicator, Rank: e.Rank, Ranks: e.Ranks, Count: e.Count,
	})
}

func (*Collective) isEvent() {}
func (*Standstill) isEvent() {}
