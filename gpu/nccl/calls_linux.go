package nccl

import (
	"encoding/binary"
	"fmt"

	"xtop/recorder"
)

// A function is one of NCCL's, with the places of its arguments, from 1. The type follows the count.
type function struct {
	op                        string
	count, peer, communicator uint64
	counter                   uint64 // its ncclFunc_t plus one, if NCCL counts it
}

const (
	groupStart, groupEnd = 0, 1
	counted              = 5 // functions
)

// functions lacks ncclBcast, which calls ncclBroadcast.
var functions = []function{
	groupStart: {op: "GroupStart"},
	groupEnd:   {op: "GroupEnd"},
	{"Broadcast", 3, 5, 6, 1},
	{"Reduce", 3, 6, 7, 2},
	{"AllGather", 3, 0, 5, 3},
	{"ReduceScatter", 3, 0, 6, 4},
	{"AllReduce", 3, 0, 6, 5},
	{"AlltoAll", 3, 0, 5, 0},
	{"Gather", 3, 5, 6, 0},
	{"Scatter", 3, 5, 6, 0},
	{"Send", 2, 4, 5, 0},
	{"Recv", 2, 4, 5, 0},
}

// cookies has the names to hook, each with its struct shape. A build need not have them all.
func cookies() map[string]uint64 {
	all := map[string]uint64{}
	for i, f := range functions {
		cookie := uint64(i) | f.count<<8 | f.peer<<16 | f.communicator<<24 | f.counter<<32
		all["nccl"+f.op], all["nccl"+f.op+"Config"] = cookie, cookie
	}
	return all
}

// types is ncclDataType_t.
var types = []struct {
	name string
	size uint64
}{
	{"int8", 1}, {"uint8", 1}, {"int32", 4}, {"uint32", 4}, {"int64", 8}, {"uint64", 8},
	{"float16", 2}, {"float32", 4}, {"float64", 8}, {"bfloat16", 2}, {"float8e4m3", 1}, {"float8e5m2", 1},
}

// Values of ncclResult_t. A communicator that does not block answers the second, and launches from another thread.
const success, inProgress = 0, 7

// A hit is struct hit.
type hit struct {
	Entry, Exit   recorder.Time
	Count         uint64
	Membership    membership
	Before, After uint64
	TID, Function uint32
	Type          uint32
	Peer          int32
	Result, _     uint32
}

type membership struct {
	Hash        uint64
	Rank, Ranks int32
}

// checked returns the zero value for what cannot be a place in a communicator.
func (m membership) checked() recorder.Membership {
	const mostRanks = 1 << 24
	if m.Hash == 0 || m.Rank < 0 || m.Rank >= m.Ranks || m.Ranks > mostRanks {
		return recorder.Membership{}
	}
	return recorder.Membership{Communicator: m.Hash, Rank: int(m.Rank), Ranks: int(m.Ranks)}
}

// Limits of what a process can make xtop hold.
const maxThreads, maxGroup, maxCommunicators = 1 << 10, 1 << 14, 1 << 10

// A call is the collectives that one call has issued.
type call struct {
	members []recorder.Collective
	later   bool // its kernel is launched after it has returned
}

// A group is what a thread has asked for and not yet issued.
type group struct {
	depth   int
	members []recorder.Collective
	counts  map[counter]uint64 // of members
	last    uint64             // what the counter of the last numbered member will be
}

type counter struct {
	recorder.Membership
	op string
}

// A reader turns the records of one process into calls. The process can write anything there.
type reader struct {
	pid      int
	groups   map[uint32]*group
	numbered map[counter]uint64
	counts   bool // NCCL's counters are read
	calls    []call
	lost     int64
}

func newReader(pid int, counts bool) *reader {
	return &reader{pid: pid, counts: counts, groups: map[uint32]*group{}, numbered: map[counter]uint64{}}
}

func (r *reader) record(b []byte) {
	var h hit
	if _, err := binary.Decode(b, binary.LittleEndian, &h); err != nil || int(h.Function) >= len(functions) || h.Entry <= 0 || h.Exit < h.Entry || h.Exit > recorder.Now() {
		r.lost++
		return
	}
	g := r.groups[h.TID]
	if g == nil {
		if len(r.groups) >= maxThreads {
			clear(r.groups)
		}
		g = &group{counts: map[counter]uint64{}}
		r.groups[h.TID] = g
	}
	worked := h.Result == success || h.Result == inProgress
	switch {
	case h.Function == groupStart:
		g.depth++
	case h.Function == groupEnd:
		g.depth = max(0, g.depth-1)
	case len(g.members) == maxGroup:
		r.lost++
	case worked:
		g.add(r.collective(&h), &h)
	}
	if g.depth > 0 {
		return
	}
	if delete(r.groups, h.TID); worked && len(g.members) > 0 {
		r.issue(g, &h)
	}
}

func (r *reader) collective(h *hit) recorder.Collective {
	f := functions[h.Function]
	c := recorder.Collective{PID: r.pid, TID: int(h.TID), Membership: h.Membership.checked(), Op: f.op, Peer: recorder.NoRank, Overlap: -1}
	if c.Type = fmt.Sprint("type ", min(h.Type, 255)); int(h.Type) < len(types) {
		c.Type, c.Bytes = types[h.Type].name, h.Count*types[h.Type].size
	}
	if f.peer != 0 {
		c.Peer = int(h.Peer)
	}
	return c
}

// add numbers c as NCCL will, which drops an empty collective and has no need to count for one rank.
func (g *group) add(c recorder.Collective, h *hit) {
	if key := (counter{c.Membership, c.Op}); functions[h.Function].counter != 0 && c.Ranks > 1 && h.Count > 0 {
		g.counts[key]++
		c.Seq = h.Before + g.counts[key]
		g.last = c.Seq
	}
	g.members = append(g.members, c)
}

// issue keeps the numbers only if NCCL's counter bears them out. It does not for a call that is captured into a graph,
// and it lags behind while NCCL counts in a stream's callbacks.
func (r *reader) issue(g *group, h *hit) {
	if len(r.numbered) >= counted*maxCommunicators {
		clear(r.numbered)
	}
	later := h.Result == inProgress
	for i := range g.members {
		c := &g.members[i]
		c.Entry, c.Exit, c.Group, c.Member = h.Entry, h.Exit, len(g.members), i
		if key := (counter{c.Membership, c.Op}); (later && r.counts || h.After == g.last) && c.Seq > r.numbered[key] {
			r.numbered[key] = c.Seq
		} else {
			c.Seq = 0
		}
	}
	r.calls = append(r.calls, call{g.members, later})
}
