package httpspan

import (
	"bytes"
	"strconv"
	"strings"

	"xtop/recorder"
)

// A state is what comes next in a message of HTTP/1 (RFC 9112).
type state uint8

const (
	startLine state = iota
	headerLine
	sizeLine
	chunkEnd
	trailerLine
	sizedBody
	chunkBody
	endlessBody
)

type http1 struct {
	conn    *Conn
	sides   [2]message
	waiting []*exchange // for their responses to end
}

// A message is the one being read on a side.
type message struct {
	state    state
	exchange *exchange
	line     []byte
	began    recorder.Time // of the line
	status   int
	left     int64 // of the body or the chunk; -1 while no length is known
	chunked  bool
}

func (h *http1) open() []*exchange { return h.waiting }

func (h *http1) read(s side, data []byte) bool {
	m := &h.sides[s]
	for len(data) > 0 && !h.conn.tunnel {
		if m.state >= sizedBody {
			n := m.fitting(int64(len(data)))
			m.exchange.content(s, data[:n], 0)
			h.advance(s, n)
			data = data[n:]
			continue
		}
		if len(m.line) == 0 {
			m.began = h.conn.piece.Began
		}
		part, rest, whole := bytes.Cut(data, []byte("\n"))
		m.line, data = append(m.line, part[:min(len(part), maxLine-len(m.line))]...), rest
		if m.state == startLine && !mayStart(s, m.line) {
			return false
		}
		if whole {
			line := strings.TrimSuffix(string(m.line), "\r")
			if m.line = m.line[:0]; !h.take(s, line) {
				return false
			}
		}
	}
	return true
}

// mayStart finds out at once that a side is out of step, which a line that never ends would hide.
func mayStart(s side, line []byte) bool {
	const version = "HTTP/1."
	if len(line) == 0 || string(line) == "\r" {
		return true
	}
	if s == requests {
		return 'A' <= line[0] && line[0] <= 'Z'
	}
	n := min(len(line), len(version))
	return string(line[:n]) == version[:n]
}

func (h *http1) skip(s side, n int64) bool {
	m := &h.sides[s]
	if h.conn.tunnel {
		return true
	}
	if m.state < sizedBody || m.fitting(n) < n {
		return false
	}
	m.exchange.content(s, nil, n)
	h.advance(s, n)
	return true
}

func (m *message) fitting(n int64) int64 {
	if m.state == endlessBody {
		return n
	}
	return min(n, m.left)
}

func (h *http1) advance(s side, n int64) {
	m := &h.sides[s]
	if m.state == endlessBody {
		return
	}
	if m.left -= n; m.left == 0 && m.state == chunkBody {
		m.state = chunkEnd
	} else if m.left == 0 {
		h.endMessage(s)
	}
}

func (h *http1) take(s side, line string) bool {
	m := &h.sides[s]
	switch m.state {
	case startLine:
		m.left, m.chunked = -1, false
		return line == "" || s == requests && h.beginRequest(line) || s == responses && h.beginResponse(line)
	case headerLine:
		if line == "" {
			h.endHead(s)
			return true
		}
		return m.header(s, line)
	case sizeLine:
		digits, _, _ := strings.Cut(line, ";")
		size, err := strconv.ParseUint(strings.TrimSpace(digits), 16, 62)
		if m.left, m.state = int64(size), chunkBody; size == 0 {
			m.state = trailerLine
		}
		return err == nil
	case chunkEnd:
		m.state = sizeLine
		return line == ""
	default:
		if line == "" {
			h.endMessage(s)
		}
		return true
	}
}

func (h *http1) beginRequest(line string) bool {
	method, rest, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(rest, " ")
	if len(line) >= maxLine-1 {
		version = "HTTP/1.1"
	}
	if !isMethod(method) || version != "HTTP/1.1" && version != "HTTP/1.0" || len(h.waiting) == maxOpen {
		return false
	}
	m := &h.sides[requests]
	m.state, m.exchange = headerLine, h.conn.begin(version, m.began)
	m.exchange.header(requests, ":method", method)
	m.exchange.header(requests, ":path", target)
	h.waiting = append(h.waiting, m.exchange)
	return true
}

func (h *http1) beginResponse(line string) bool {
	_, rest, _ := strings.Cut(line, " ")
	code, _, _ := strings.Cut(rest, " ")
	m := &h.sides[responses]
	if m.status = statusOf(code); m.status == 0 || len(h.waiting) == 0 {
		return false
	}
	m.state, m.exchange = headerLine, h.waiting[0]
	if m.status >= 200 || m.status == 101 {
		m.exchange.respond(m.status, m.began)
	}
	return true
}

func (m *message) header(s side, line string) bool {
	name, value, _ := strings.Cut(line, ":")
	name, value = strings.ToLower(name), strings.TrimSpace(value)
	switch name {
	case "":
		return true // it could pass for a pseudo-header
	case "content-length":
		length, err := strconv.ParseUint(value, 10, 62)
		if m.left = int64(length); err != nil {
			return false
		}
	case "transfer-encoding":
		m.chunked = strings.HasSuffix(strings.ToLower(value), "chunked")
	}
	m.exchange.header(s, name, value)
	return true
}

func (h *http1) endHead(s side) {
	m := &h.sides[s]
	e := m.exchange
	e.touch(s)
	switch {
	case s == responses && (m.status == 101 || e.method == "CONNECT" && m.status/100 == 2):
		h.conn.tunnel = true
		h.endMessage(s)
	case s == responses && m.status < 200:
		m.state = startLine
	case s == responses && (e.method == "HEAD" || m.status == 204 || m.status == 304):
		h.endMessage(s)
	case m.chunked:
		m.state = sizeLine
	case m.left > 0:
		m.state = sizedBody
	case m.left < 0 && s == responses:
		m.state, e.untilClose = endlessBody, true
	default:
		h.endMessage(s)
	}
}

func (h *http1) endMessage(s side) {
	m := &h.sides[s]
	if m.exchange.touch(s); s == responses {
		h.waiting[0], h.waiting = nil, h.waiting[1:]
		m.exchange.finish("")
	}
	m.state, m.exchange = startLine, nil
}
