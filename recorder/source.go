package recorder

import (
	"xtop/internal/sourcetext"
	"xtop/recorder/internal/wire"
)

// A SourceReader reads the source files of one process. The writer calls it off the sampling path, possibly after the
// process has gone.
type SourceReader interface {
	ReadSource(path string) SourceText
}

// A SourceText is a source file. One that does not exist has neither lines nor a note.
type SourceText struct {
	Lines []string
	Note  string // a sentence without its full stop: why there are no lines, or why they may be wrong
}

// maxQuoted is the most bytes of source in a segment.
const maxQuoted = 1 << 20

// quotes are the lines of source that a dictionary holds.
type quotes struct {
	lines map[quotedLine]bool
	bytes int
}

type quotedLine struct {
	file string
	line int
}

func (s *Symbol) hasLine() bool { return s.File != "" && s.Line > 0 }

func (w *Writer) addSource(a address) {
	text := a.sources.ReadSource(a.symbol.File)
	w.mu.Lock()
	defer w.mu.Unlock()
	a.owner.quote(a.symbol, text)
}

// quote adds the lines around that of s.
func (d *dictionary) quote(s *Symbol, text SourceText) {
	if text.Lines != nil && d.quotes.bytes > maxQuoted {
		text = SourceText{Note: "Some of it is left out: a recording keeps 1 MiB of source for each five minutes"}
	}
	if text.Note != "" {
		d.quoteLine(s.File, 0, text.Note)
	}
	for n := max(s.Line-sourcetext.Context, 1); n-sourcetext.Context <= s.Line && n <= len(text.Lines); n++ {
		d.quoteLine(s.File, n, text.Lines[n-1])
	}
}

func (d *dictionary) quoteLine(file string, line int, text string) {
	key := quotedLine{file, line}
	if d.quotes.lines[key] {
		return
	}
	if d.quotes.lines == nil {
		d.quotes.lines = map[quotedLine]bool{}
	}
	d.quotes.lines[key] = true
	d.quotes.bytes += len(text) + 1
	d.weight += entryWeight
	d.fresh.weight += entryWeight + len(text)
	d.fresh.source = append(d.fresh.source, wire.SourceLine{File: file, Line: uint32(line), Text: text})
}
