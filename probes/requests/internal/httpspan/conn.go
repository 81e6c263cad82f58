// Package httpspan turns the plaintext of connections into spans, one for each request of HTTP/1.x or HTTP/2.
//
// Bytes come in the pieces in which a program read or wrote them, and are not kept. A span holds no header but the
// host, no query string and no user info; bodies are kept only on request, and are masked.
package httpspan

import (
	"bytes"
	"hash/maphash"

	"xtop/recorder"
)

// Limits.
const (
	maxLine        = 8 << 10   // of HTTP/1; the rest of a line is passed over
	maxHeaderBlock = 256 << 10 // of HTTP/2, compressed
	maxHeaderTable = 64 << 10  // of HPACK
	maxFields      = 256       // of a block that are looked at; one byte can stand for a long field
	maxOpen        = 1 << 10   // requests under way on a connection
	maxNames       = 1 << 10   // different names of spans
	maxMarks       = 1 << 14   // of a span; its figures count all chunks
	maxBody        = 16 << 10  // that is stored
	maxCompressed  = 256 << 10 // of a gzip body that is searched for token counts
	maxInflated    = 4 << 20
)

// A Parser holds what its connections share. One goroutine uses it and them.
type Parser struct {
	Bodies bool // store the start of each body
	Emit   func(*recorder.Span)
	// Abandoned counts the requests that have no span because their connection could no longer be followed.
	Abandoned int64

	names map[string]bool
	seed  maphash.Seed // never stored, so that a digest cannot confirm a guess at a secret
}

// A Direction is which way bytes went, as the process sees it.
type Direction uint8

// The directions.
const (
	In Direction = iota
	Out
)

// A Piece is what one call read or wrote.
type Piece struct {
	Direction    Direction
	Began, Ended recorder.Time
	TID          int
	Data         []byte
	Unseen       int64 // bytes after Data that went by without being copied
}

// A side is one of the two streams of a connection.
type side uint8

const (
	requests side = iota
	responses
)

// A protocol follows both sides. Its methods return false once it cannot.
type protocol interface {
	read(s side, data []byte) bool
	skip(s side, n int64) bool
	// open returns the exchanges under way, oldest first.
	open() []*exchange
}

// A Conn is one connection of a process.
type Conn struct {
	parser *Parser
	pid    int
	scheme string

	protocol   protocol  // nil until a piece begins with a request
	asks       Direction // in which requests go
	piece      Piece     // the one being read
	held       [2]Piece  // by direction: the bytes that may be the start of a request
	tunnel     bool      // it has turned to another protocol
	understood bool
}

// NewConn starts to follow a connection, which may be in any state.
func (p *Parser) NewConn(pid int, scheme string) *Conn {
	if p.names == nil {
		p.names, p.seed = map[string]bool{}, maphash.MakeSeed()
	}
	return &Conn{parser: p, pid: pid, scheme: scheme}
}

// Understood reports whether a request has been seen on the connection.
func (c *Conn) Understood() bool { return c.understood }

// Feed reads the next piece, and emits the spans that it ends.
func (c *Conn) Feed(p Piece) {
	if c.tunnel || c.protocol == nil && !c.seek(&p) {
		return
	}
	s := responses
	if c.piece = p; p.Direction == c.asks {
		s = requests
	}
	if !c.protocol.read(s, p.Data) || p.Unseen > 0 && !c.protocol.skip(s, p.Unseen) {
		c.Lose()
	}
	c.piece.Data = nil
}

const preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

var openings = []string{preface, "GET ", "POST ", "PUT ", "DELETE ", "HEAD ", "PATCH ", "OPTIONS ", "CONNECT ", "TRACE ", "QUERY "}

// opening returns the one that data begins with, or says whether more bytes could make it so.
func opening(data []byte) (found string, possible bool) {
	for _, o := range openings {
		if n := min(len(o), len(data)); string(data[:n]) == o[:n] {
			if n == len(o) {
				return o, true
			}
			possible = true
		}
	}
	return "", possible
}

// seek picks the protocol if a request begins with the piece, or with those just before, which it then joins to it.
func (c *Conn) seek(p *Piece) bool {
	held := c.held[p.Direction]
	c.held[p.Direction] = Piece{}
	if len(held.Data) > 0 {
		joined := append(held.Data, p.Data...) //nolint:gocritic // held is given up
		if _, possible := opening(joined); possible {
			p.Began, p.Data = held.Began, joined
		}
	}
	found, possible := opening(p.Data)
	switch found {
	case "":
		if possible && p.Unseen == 0 {
			c.held[p.Direction] = Piece{Began: p.Began, Data: bytes.Clone(p.Data)}
		}
		return false
	case preface:
		c.protocol, p.Data = newHTTP2(c), p.Data[len(preface):]
	default:
		c.protocol = &http1{conn: c}
	}
	c.asks, c.held = p.Direction, [2]Piece{}
	return true
}

// Lose says that bytes went by at unknown times. The requests under way are abandoned. HTTP/1 is taken up again at the
// next piece that begins with a request; HTTP/2 cannot be, since its headers refer to earlier ones.
func (c *Conn) Lose() {
	if c.protocol != nil {
		c.parser.Abandoned += int64(len(c.protocol.open()))
	}
	c.protocol, c.held = nil, [2]Piece{}
}

// Close ends the requests under way, as the connection has.
func (c *Conn) Close(at recorder.Time) { c.end(at, "closed") }

// Leave ends the requests under way on a connection that is no longer watched.
func (c *Conn) Leave(at recorder.Time) { c.end(at, "unfinished") }

func (c *Conn) end(at recorder.Time, why string) {
	if c.protocol == nil {
		return
	}
	for _, e := range c.protocol.open() {
		switch {
		case e.untilClose && why == "closed":
			e.finish("")
		case e.status != 0 && why == "closed": // a client may close long after it has lost interest
			e.finish(why)
		default:
			e.last = max(e.last, at)
			e.finish(why)
		}
	}
	c.protocol = nil
}
