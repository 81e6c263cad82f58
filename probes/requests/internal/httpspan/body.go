package httpspan

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"unicode/utf8"
)

// A body is the content of a request or a response, without its framing.
type body struct {
	stored            bool
	json, eventStream bool // of a response
	encoded, gzipped  bool

	size       int64
	holed      bool // some of it was not seen
	cut        bool // there is more than kept
	kept       []byte
	compressed []byte
	events     events
	usage      usage
}

func (b *body) setType(s side, mediaType string) {
	b.json = s == responses && strings.Contains(mediaType, "json")
	b.eventStream = s == responses && strings.HasPrefix(mediaType, "text/event-stream")
}

func (b *body) setEncoding(coding string) {
	b.encoded, b.gzipped = coding != "" && coding != "identity", coding == "gzip" || coding == "x-gzip"
}

// countsEvents reports whether events are seen as they come.
func (b *body) countsEvents() bool { return b.eventStream && !b.encoded }

func (b *body) write(data []byte, unseen int64) {
	b.size += int64(len(data)) + unseen
	if !b.encoded {
		b.scan(data)
	} else if b.gzipped && !b.holed && (b.stored || b.json || b.eventStream) {
		b.compressed = append(b.compressed, data[:min(len(data), maxCompressed-len(b.compressed))]...)
	}
	if unseen > 0 {
		b.holed, b.cut = true, b.cut || !b.encoded
		b.usage.skip()
	}
}

func (b *body) scan(data []byte) {
	if b.stored && !b.cut {
		n := min(len(data), maxBody-len(b.kept))
		b.kept, b.cut = append(b.kept, data[:n]...), n < len(data)
	}
	if b.eventStream {
		b.events.scan(data)
	}
	if b.eventStream || b.json {
		b.usage.scan(data)
	}
}

// end reads what was compressed, as far as it is there.
func (b *body) end() {
	if len(b.compressed) == 0 {
		return
	}
	if inflater, err := gzip.NewReader(bytes.NewReader(b.compressed)); err == nil {
		plain, err := io.ReadAll(io.LimitReader(inflater, maxInflated))
		b.scan(plain)
		b.cut = b.cut || err != nil
	}
	b.compressed = nil
}

// text returns what is stored of the body. It is empty unless that is text, since nothing else can be masked.
func (b *body) text(known secrets) string {
	kept, more := b.kept, ""
	if b.cut { // half a secret would not be recognised
		kept, more = kept[:bytes.LastIndexAny(kept, " \n\",&")+1], "…"
	}
	if len(kept) == 0 || !utf8.Valid(kept) || bytes.IndexByte(kept, 0) >= 0 {
		return ""
	}
	return maskText(string(kept), known) + more
}

// events counts server-sent events: groups of lines with a data field, each ended by an empty line.
type events struct {
	count   int64
	start   [len("data:")]byte // of the line
	column  int
	hasData bool
	afterCR bool
}

func (e *events) scan(data []byte) {
	for _, c := range data {
		switch {
		case c == '\n' && e.afterCR:
		case c != '\n' && c != '\r':
			if e.column < len(e.start) {
				e.start[e.column] = c
				e.column++
			}
		case e.column > 0:
			field := string(e.start[:e.column])
			e.hasData, e.column = e.hasData || field == "data:" || field == "data", 0
		case e.hasData:
			e.count, e.hasData = e.count+1, false
		}
		e.afterCR = c == '\r'
	}
}
