package requests

import (
	"encoding/binary"

	"xtop/probes/requests/internal/httpspan"
	"xtop/recorder"
)

const (
	headSize       = 56
	maxConnections = 1 << 14
	maxUnseen      = 1 << 40
)

// head is struct head of requests.bpf.c.
type head struct {
	connection             uint64
	thread                 thread
	began, ended           recorder.Time
	offset, unseen, traits uint64
}

// A thread is a process's id and a thread's, as the process knows them.
type thread uint64

func headOf(record []byte) head {
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(record[8*i:]) }
	return head{word(0), thread(word(1)), recorder.Time(word(2)), recorder.Time(word(3)), word(4), word(5), word(6)}
}

type connection struct {
	*httpspan.Conn
	pid     int
	offsets [2]uint64 // by direction
	thread  thread    // that made the last call
	tid     int
}

// connections turns the records of the ring into spans.
type connections struct {
	parser httpspan.Parser
	scheme string
	// locate gives xtop's ids of a thread.
	locate func(thread) (pid, tid int)

	open              map[uint64]*connection
	malformed, unread int64
}

// take reads a record, in which the target may have written anything.
func (cs *connections) take(record []byte) {
	if len(record) < headSize {
		cs.malformed++
		return
	}
	h, data := headOf(record), record[headSize:]
	c := cs.open[h.connection]
	if h.traits&closes != 0 {
		if c != nil {
			if h.offset > c.offsets[httpspan.In]+c.offsets[httpspan.Out] {
				c.Lose()
			}
			cs.close(h.connection, h.ended)
		}
		return
	}
	if h.began <= 0 || h.ended < h.began || h.unseen > maxUnseen {
		cs.malformed++
		return
	}
	if c == nil {
		c = cs.add(h)
	} else if h.thread != c.thread && h.traits&inGo == 0 {
		c.thread = h.thread
		_, c.tid = cs.locate(h.thread)
	}
	piece := httpspan.Piece{Direction: httpspan.In, Began: h.began, Ended: h.ended, Data: data, Unseen: int64(h.unseen)}
	if h.traits&writes != 0 {
		piece.Direction = httpspan.Out
	}
	if h.traits&inGo == 0 { // a goroutine has no thread of its own
		piece.TID = c.tid
	}
	if h.offset != c.offsets[piece.Direction] {
		c.Lose()
	}
	c.offsets[piece.Direction] = h.offset + uint64(len(data)) + h.unseen
	c.Feed(piece)
}

func (cs *connections) add(h head) *connection {
	for id, c := range cs.open {
		if len(cs.open) < maxConnections {
			break
		}
		c.Lose()
		delete(cs.open, id)
	}
	c := &connection{thread: h.thread}
	c.pid, c.tid = cs.locate(h.thread)
	c.Conn, cs.open[h.connection] = cs.parser.NewConn(c.pid, cs.scheme), c
	return c
}

func (cs *connections) close(id uint64, at recorder.Time) {
	c := cs.open[id]
	if !c.Understood() {
		cs.unread++
	}
	c.Close(at)
	delete(cs.open, id)
}
