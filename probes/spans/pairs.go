package spans

import (
	"bytes"
	"encoding/binary"
	"strings"

	"xtop/recorder"
)

// Limits of the spans that have begun and not ended.
const (
	maxOpen  = 1 << 16
	maxDepth = 1 << 10 // of one thread
)

// A hit is struct hit, with ids as its process sees them.
type hit struct {
	time        recorder.Time
	pid, tid    int
	point, call uint64
	name        []byte
}

func parseHit(record []byte) (h hit, ok bool) {
	const size = 32
	if len(record) < size {
		return h, false
	}
	le := binary.LittleEndian
	h = hit{
		time: recorder.Time(le.Uint64(record)), tid: int(le.Uint32(record[8:])), pid: int(le.Uint32(record[12:])),
		point: le.Uint64(record[16:]), call: le.Uint64(record[24:]),
	}
	h.name, _, _ = bytes.Cut(record[size:], []byte{0})
	return h, h.time > 0
}

type opening struct {
	time recorder.Time
	name string
	tid  int
}

// pairs hold the spans of one part that have begun: by process, and then by call or thread.
type pairs struct {
	part
	open map[[2]uint64][]opening
}

func (p *pairs) key(h hit) [2]uint64 {
	if p.form == eachCall && !p.from.python { // a goroutine may return on another thread
		return [2]uint64{uint64(h.pid), h.call}
	}
	return [2]uint64{uint64(h.pid), uint64(h.tid)}
}

// begin returns the span that the hit ends, if it ends one.
func (p *pairs) begin(h hit) (ended recorder.Span, ok bool) {
	if len(p.open) >= maxOpen || p.open == nil {
		p.open = map[[2]uint64][]opening{}
	}
	if p.form == period {
		ended, ok = p.end(h)
	}
	key, began := p.key(h), opening{time: h.time, name: p.name, tid: h.tid}
	if p.form == ranges {
		began.name = string(h.name)
	}
	// Only Python's calls and ranges nest under one key. Any other span that is there will never end.
	nests := p.form == ranges || p.form == eachCall && p.from.python
	if stack := p.open[key]; nests && len(stack) < maxDepth {
		p.open[key] = append(stack, began)
	} else {
		p.open[key] = append(stack[:0], began)
	}
	return ended, ok
}

func (p *pairs) end(h hit) (recorder.Span, bool) {
	key := p.key(h)
	stack := p.open[key]
	if len(stack) == 0 {
		return recorder.Span{}, false
	}
	began := stack[len(stack)-1]
	if p.open[key] = stack[:len(stack)-1]; len(stack) == 1 {
		delete(p.open, key)
	}
	span := recorder.Span{Name: began.name, PID: h.pid, TID: began.tid, Start: began.time, End: h.time}
	if p.form == ranges {
		span.Kind, span.Name = recorder.SpanRange, general(began.name)
		if began.name != span.Name && began.name != "" {
			span.Attributes = []recorder.Attribute{{Key: "text", Value: began.name}}
		}
	}
	return span, span.End >= span.Start
}

// general drops a number from the end of a range's text, so that "step 7" is compared with "step 8".
func general(text string) string {
	if text == "" {
		return "[unnamed range]"
	}
	stem := strings.TrimRight(text, "0123456789")
	if name := strings.TrimRight(stem, " #=:_-"); stem != text && name != stem && name != "" {
		return name
	}
	return text
}
