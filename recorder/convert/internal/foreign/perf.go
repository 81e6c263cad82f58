package foreign

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// perf script prints a sample as a header and its frames, leaf first:
//
//	COMM [PID/]TID [CPU] SECONDS: PERIOD EVENT: REST
//		ADDRESS SYMBOL+OFFSET (MODULE)
//
// With -F any field from CPU on may be missing. Without call graphs, REST is the one frame. Indents and the blank line
// between samples are not relied on.

const (
	perfThread = `^(.*?\S)\s+(-?\d+)(?:/(-?\d+))?(?:\s+\[-?\d+\])?`
	perfPeriod = `(?:\s+(\d+))?`
	perfEvent  = `\s+([^\d\s]\S*):`
)

var (
	timedHeader   = regexp.MustCompile(perfThread + `\s+(\d+\.\d+):` + perfPeriod + `(?:` + perfEvent + `)?(\s.*)?$`)
	untimedHeader = regexp.MustCompile(perfThread + `()` + perfPeriod + `(?:` + perfEvent + `(\s.*)?)?$`)
	perfFrame     = regexp.MustCompile(`(^|:\s+)[0-9a-f]+\s+\S.*\s\(.*\)$`)
	sourceLine    = regexp.MustCompile(`^\S*(:\d+|\[[0-9a-f]+\])( \(inlined\))?$`)
	// Each sort of core of a hybrid processor has its own name for an event.
	hybridEvent = regexp.MustCompile(`^cpu_(?:core|atom|lowpower)/([^/]+)/`)
)

func isPerfScript(head []byte) bool {
	scanner, headed, seen := bufio.NewScanner(bytes.NewReader(head)), false, 0
	for scanner.Split(splitLines); scanner.Scan() && seen <= maxHeading; {
		line := bytes.TrimSpace(scanner.Bytes())
		if len(line) == 0 || line[0] == '#' {
			continue
		}
		address, _ := splitAddress(line)
		framed := perfFrame.Match(line) || address && scanner.Bytes()[0] == '\t' && !unicode.IsDigit(rune(line[len(line)-1]))
		wasHeaded := headed
		if headed, seen = untimedHeader.Match(line), seen+1; timedHeader.Match(line) || framed && (wasHeaded || headed) {
			return true
		}
	}
	// A header of many processors can be longer than the head.
	return bytes.HasPrefix(head, []byte("# ========"))
}

type perfScript struct {
	*lines
	host    string
	events  []string
	chosen  string
	periods bool
	timed   bool
	threads map[[2]int]string
	known   map[string][]recorder.Frame

	// The sample being read.
	open, wanted bool
	current      recorder.Sample
	comm, rest   string
	stack        []recorder.Frame
}

func (c *converter) readPerfScript(r io.Reader) error {
	p := perfScript{lines: c.lines(r), chosen: c.Measure, threads: map[[2]int]string{}, known: map[string][]recorder.Frame{}}
	for line, ok := p.next(); ok; line, ok = p.next() {
		p.read(line)
	}
	p.flush()
	if err := p.finish(); err != nil {
		return err
	}
	if c.writer == nil && c.Measure != "" {
		return c.noSuchMeasure(p.events)
	}
	c.start(recorder.Options{Import: recorder.Import{Format: "perf script", Untimed: true}}, 0)
	c.noteOthers(p.chosen, p.events)
	return nil
}

func (p *perfScript) read(indented []byte) {
	line := bytes.TrimSpace(indented)
	if len(line) == 0 {
		return
	}
	if line[0] == '#' {
		if host, ok := bytes.CutPrefix(line, []byte("# hostname : ")); ok {
			p.host = string(host)
		}
		return
	}
	address, frame := splitAddress(line)
	// A command such as cc1 is also an address.
	if (!address || indented[0] != '\t') && bytes.IndexByte(line, ':') > 0 {
		if p.header(timedHeader.FindSubmatch(line)) || !p.timed && (p.started || perfFrame.Match(line)) && p.header(untimedHeader.FindSubmatch(line)) {
			return
		}
	}
	switch {
	case address && p.open && (len(line) < len(indented) || line[len(line)-1] == ')'):
		if p.wanted && len(p.stack) <= wire.MaxDepth {
			p.stack = append(p.stack, p.framesOf(frame)...)
		}
	case p.open && sourceLine.Match(line):
	case !p.timed && (p.started || bytes.HasSuffix(line, []byte(":")) || p.headingLines == 0) && p.header(untimedHeader.FindSubmatch(line)):
	default:
		p.reject(line, false, "is neither the header of a sample nor a frame")
	}
}

// splitAddress returns what follows the hexadecimal number that a line starts with.
func splitAddress(line []byte) (found bool, rest []byte) {
	rest = bytes.TrimLeft(line, "0123456789abcdef")
	return len(rest) < len(line) && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t'), bytes.TrimSpace(rest)
}

// header starts a sample, and reports false if m is not a header.
func (p *perfScript) header(m [][]byte) bool {
	if m == nil {
		return false
	}
	seconds, period, event, rest := m[4], m[5], string(m[6]), bytes.TrimSpace(m[7])
	ns, timed := decimal(seconds, 9)
	weight, err := strconv.ParseInt(string(period), 10, 64)
	if len(seconds) > 0 && !timed || len(period) > 0 && err != nil {
		return false
	}
	p.flush()
	p.started, p.open, p.timed = true, true, timed
	if strings.HasPrefix(event, "PERF_RECORD") || bytes.HasPrefix(rest, []byte("PERF_RECORD")) || !p.wants(event) {
		return true
	}
	if p.writer == nil {
		in := recorder.Import{Format: "perf script", Untimed: !timed}
		if p.periods = len(period) > 0; p.periods {
			in.Measure = recorder.Measure{Name: p.chosen, Unit: recorder.Count}
		}
		p.start(recorder.Options{Host: p.host, Import: in}, ns)
	}
	p.wanted, p.comm, p.rest, p.current = true, string(m[1]), string(rest), recorder.Sample{Time: origin}
	if timed {
		p.current.Time = p.at(ns)
	}
	if p.periods {
		p.current.Period = time.Duration(weight)
	}
	// One number is the thread's. Its process is then not known, and is taken to be the same.
	p.current.PID, _ = strconv.Atoi(string(m[2]))
	if p.current.TID, err = strconv.Atoi(string(m[3])); err != nil {
		p.current.TID = p.current.PID
	}
	return true
}

// wants keeps to one event, since the periods of two do not add up.
func (p *perfScript) wants(event string) bool {
	const mostListed = 16
	if strings.HasPrefix(event, "cpu_") {
		event = hybridEvent.ReplaceAllString(event, "$1")
	}
	event = cmp.Or(event, "events")
	if len(p.events) < mostListed && !slices.Contains(p.events, event) {
		p.events = append(p.events, event)
	}
	// "cycles" names "cycles:u" too.
	if p.writer == nil && (p.chosen == "" || strings.HasPrefix(event, p.chosen+":")) {
		p.chosen = event
	}
	return event == p.chosen
}

func (p *perfScript) flush() {
	if !p.wanted {
		return
	}
	if address, frame := splitAddress([]byte(p.rest)); len(p.stack) == 0 && address {
		p.stack = append(p.stack, p.framesOf(frame)...)
	}
	s := p.current
	if thread := [2]int{s.PID, s.TID}; p.threads[thread] != p.comm {
		if _, named := p.threads[[2]int{s.PID, s.PID}]; !named || s.PID == s.TID {
			p.emit(&recorder.Process{Time: s.Time, PID: s.PID, Name: p.comm, Rank: recorder.NoRank})
		}
		p.emit(&recorder.Thread{Time: s.Time, PID: s.PID, TID: s.TID, Name: p.comm})
		p.threads[thread] = p.comm
		p.hold(64 + len(p.comm))
	}
	p.stack = append(p.stack, p.frame(recorder.Symbol{Kind: recorder.FrameMarker, Name: strings.ReplaceAll(p.comm, " ", "_")}, ""))
	s.Stack.Frames = p.stack
	p.add(s)
	p.wanted, p.stack = false, p.stack[:0]
}

func (p *perfScript) framesOf(text []byte) []recorder.Frame {
	frames, ok := p.known[string(text)]
	if !ok {
		names, kind, module := parsePerfFrame(string(text))
		for _, name := range slices.Backward(names) {
			frames = append(frames, p.frame(recorder.Symbol{Kind: kind, Name: name}, module))
		}
		p.known[string(text)] = frames
		p.hold(64*(1+len(frames)) + len(text))
	}
	return frames
}
