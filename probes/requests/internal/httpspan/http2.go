package httpspan

import (
	"encoding/binary"
	"maps"
	"slices"

	"golang.org/x/net/http2/hpack"

	"xtop/recorder"
)

// A frame of HTTP/2 (RFC 9113) is a length of three bytes, a type, flags, a stream of four bytes, and its payload.
const (
	frameHeadSize = 9

	frameData         = 0
	frameHeaders      = 1
	frameReset        = 3
	framePushPromise  = 5
	frameContinuation = 9

	flagEndStream  = 0x01
	flagEndHeaders = 0x04
	flagPadded     = 0x08
	flagPriority   = 0x20
)

type http2 struct {
	conn    *Conn
	sides   [2]frames
	streams map[uint32]*exchange
	newest  uint32 // stream that has been opened
}

type frame struct {
	kind, flags uint8
	stream      uint32
	began       recorder.Time
}

// frames is the state of one side.
type frames struct {
	frame
	head    []byte
	left    int  // of the payload
	padded  bool // the next byte is the length of the padding
	lead    int  // bytes before the content that say nothing to us
	padding int

	opener  frame // of the block of headers
	block   []byte
	decoder *hpack.Decoder
}

func newHTTP2(c *Conn) *http2 {
	h := &http2{conn: c, streams: map[uint32]*exchange{}}
	for s := range h.sides {
		// The peer's settings may have gone by before the preface, so any table up to the limit is allowed.
		h.sides[s].decoder = hpack.NewDecoder(4096, nil)
		h.sides[s].decoder.SetAllowedMaxDynamicTableSize(maxHeaderTable)
		h.sides[s].decoder.SetMaxStringLength(maxHeaderBlock)
	}
	return h
}

func (h *http2) open() (all []*exchange) {
	for _, id := range slices.Sorted(maps.Keys(h.streams)) {
		all = append(all, h.streams[id])
	}
	return all
}

func (f *frame) holdsHeaders() bool {
	return f.kind == frameHeaders || f.kind == framePushPromise || f.kind == frameContinuation
}

func (h *http2) read(s side, data []byte) bool {
	f := &h.sides[s]
	for len(data) > 0 {
		if len(f.head) < frameHeadSize {
			if len(f.head) == 0 {
				f.began = h.conn.piece.Began
			}
			n := min(len(data), frameHeadSize-len(f.head))
			if f.head, data = append(f.head, data[:n]...), data[n:]; len(f.head) < frameHeadSize {
				break
			}
			f.begin()
		}
		n := min(len(data), f.left)
		if !h.payload(s, data[:n]) || f.left == 0 && !h.endFrame(s) {
			return false
		}
		data = data[n:]
	}
	return true
}

func (f *frames) begin() {
	f.left = int(binary.BigEndian.Uint32(f.head) >> 8)
	f.kind, f.flags, f.stream = f.head[3], f.head[4], binary.BigEndian.Uint32(f.head[5:])&^(1<<31)
	f.padded = f.flags&flagPadded != 0 && (f.kind == frameData || f.kind == frameHeaders || f.kind == framePushPromise)
	f.lead, f.padding = 0, 0
	switch {
	case f.kind == framePushPromise:
		f.opener, f.lead = f.frame, 4
	case f.kind == frameHeaders && f.flags&flagPriority != 0:
		f.opener, f.lead = f.frame, 5
	case f.kind == frameHeaders:
		f.opener = f.frame
	}
}

func (h *http2) payload(s side, data []byte) bool {
	f := &h.sides[s]
	if f.padded && len(data) > 0 {
		f.padded, f.padding, f.left, data = false, int(data[0]), f.left-1, data[1:]
	}
	lead := min(f.lead, len(data))
	f.lead, f.left, data = f.lead-lead, f.left-lead, data[lead:]
	content := data[:min(len(data), max(f.left-f.padding, 0))]
	f.left -= len(data)
	if f.holdsHeaders() {
		f.block = append(f.block, content...)
	} else if e := h.streams[f.stream]; e != nil && f.kind == frameData && len(content) > 0 {
		e.content(s, content, 0)
	}
	return len(f.block) <= maxHeaderBlock
}

func (h *http2) skip(s side, n int64) bool {
	f := &h.sides[s]
	if len(f.head) < frameHeadSize || f.kind != frameData || f.padded || n > int64(f.left) {
		return false
	}
	if e := h.streams[f.stream]; e != nil {
		e.content(s, nil, min(n, int64(max(f.left-f.padding, 0))))
	}
	f.left -= int(n)
	return f.left > 0 || h.endFrame(s)
}

func (h *http2) endFrame(s side) bool {
	f := &h.sides[s]
	f.head = f.head[:0]
	switch e := h.streams[f.stream]; {
	case f.holdsHeaders():
		return f.flags&flagEndHeaders == 0 || h.endHeaders(s)
	case f.kind == frameData:
		h.endPart(s, f.frame)
	case f.kind == frameReset && e != nil:
		delete(h.streams, f.stream)
		e.last = max(e.last, h.conn.piece.Ended)
		e.finish("reset")
	}
	return true
}

// endHeaders decodes every block, also of streams that are not followed, since each may change the table.
func (h *http2) endHeaders(s side) bool {
	f := &h.sides[s]
	id := f.opener.stream
	var e *exchange
	switch {
	case f.opener.kind != frameHeaders:
	case s == responses:
		e = h.streams[id]
	case id > h.newest && len(h.streams) == maxOpen:
		h.newest = id
		h.conn.parser.Abandoned++
	case id > h.newest:
		e = h.conn.begin("HTTP/2", f.opener.began)
		h.newest, h.streams[id] = id, e
	}
	fields := 0
	f.decoder.SetEmitFunc(func(field hpack.HeaderField) {
		if fields++; e == nil || fields > maxFields {
			return
		}
		if s == responses && field.Name == ":status" && statusOf(field.Value) >= 200 {
			e.respond(statusOf(field.Value), f.opener.began)
		}
		e.header(s, field.Name, field.Value[:min(len(field.Value), maxLine)])
	})
	_, err := f.decoder.Write(f.block)
	if f.block = nil; err != nil || f.decoder.Close() != nil {
		return false
	}
	if f.opener.kind == frameHeaders {
		h.endPart(s, f.opener)
	}
	return true
}

func (h *http2) endPart(s side, f frame) {
	e := h.streams[f.stream]
	if e == nil {
		return
	}
	if e.touch(s); s == responses && f.flags&flagEndStream != 0 {
		delete(h.streams, f.stream)
		e.finish("")
	}
}
