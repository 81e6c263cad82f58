package foreign

import (
	"bytes"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A folded line is "root;…;leaf COUNT". The count is what follows the last space, so a name may end in a number.

func (c *converter) readFolded(r io.Reader) error {
	f := folded{lines: c.lines(r), known: map[string]recorder.Frame{}}
	for line, ok := f.next(); ok; line, ok = f.next() {
		f.read(bytes.TrimSpace(line))
	}
	if err := f.finish(); err != nil {
		return err
	}
	if c.Measure != "" && c.Measure != "samples" {
		return c.noSuchMeasure([]string{"samples"})
	}
	if f.all > 1 && f.twice == f.all {
		c.notef("every line ends in two numbers, and the first was taken for part of a name. If difffolded.pl wrote it, give its inputs to xtop diff.")
	}
	if f.fractions.rounded {
		c.notef("rounded its counts to whole numbers, keeping their sum.")
	}
	return nil
}

type folded struct {
	*lines
	known     map[string]recorder.Frame
	stack     []recorder.Frame
	fractions rounder
	// Lines of data, and those of them whose last name ends in a number, as if they had two counts.
	all, twice int
}

func (f *folded) read(line []byte) {
	// A private method of JavaScript starts with # too.
	if len(line) == 0 || line[0] == '#' && (len(line) == 1 || !unicode.IsLetter(rune(line[1])) || !bytes.Contains(line, []byte(";"))) {
		return
	}
	stack := bytes.TrimRightFunc(line, func(r rune) bool { return !unicode.IsSpace(r) })
	count, ok := f.count(string(line[len(stack):]))
	if !ok {
		f.reject(line, bytes.Contains(line, []byte(";")), "does not end in a count")
		return
	}
	f.started, stack = true, bytes.TrimSpace(stack)
	if f.all++; bytes.HasSuffix(bytes.TrimRight(stack, "0123456789"), []byte(" ")) {
		f.twice++
	}
	f.start(recorder.Options{Import: recorder.Import{Format: "folded", Untimed: true}}, 0)
	f.stack = f.stack[:0]
	for len(stack) > 0 && len(f.stack) <= wire.MaxDepth {
		cut := bytes.LastIndexByte(stack, ';')
		if name := stack[cut+1:]; len(name) > 0 {
			f.stack = append(f.stack, f.frameNamed(name))
		}
		stack = stack[:max(0, cut)]
	}
	if count > 0 {
		f.add(recorder.Sample{Time: origin, Count: count, Stack: recorder.Stack{Frames: f.stack}})
	}
}

var fraction = regexp.MustCompile(`^\d+(\.\d*)?([eE][-+]?\d+)?$`)

func (f *folded) count(text string) (int64, bool) {
	if n, err := strconv.ParseUint(text, 10, 63); err == nil {
		return int64(n), true
	}
	v, err := strconv.ParseFloat(text, 64)
	if err != nil || !fraction.MatchString(text) {
		return 0, false
	}
	return f.fractions.round(v), true
}

var placed = regexp.MustCompile(`^(.+?) \((.+):(0|[1-9]\d{0,8})\)$`)

func (f *folded) frameNamed(text []byte) recorder.Frame {
	frame, ok := f.known[string(text)]
	if ok {
		return frame
	}
	s := recorder.Symbol{Name: strings.ReplaceAll(string(text), `\x3b`, ";")}
	if strings.HasSuffix(s.Name, "_[k]") {
		s.Kind = recorder.FrameKernel
	} else if strings.HasSuffix(s.Name, ")") {
		if m := placed.FindStringSubmatch(s.Name); m != nil && kindOfFile(m[2]) == recorder.FramePython {
			s = recorder.Symbol{Kind: recorder.FramePython, Name: m[1], File: m[2]}
			s.Line, _ = strconv.Atoi(m[3])
		}
	}
	frame = f.frame(s, "")
	f.known[string(text)] = frame
	f.hold(len(text))
	return frame
}
