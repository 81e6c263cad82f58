package foreign

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"xtop/internal/fault"
	"xtop/recorder"
)

// Limits of one file.
const (
	// maxHeld is the bytes that a parser may keep: names, and the events of formats that come in any order.
	maxHeld = 512 << 20
	// heldPerName is what a name costs besides its text, here and in the queries.
	heldPerName = 256
	// A file's stacks may have freeFrames in all, and framesPerByte more for each of its bytes. A format that refers
	// to stacks could otherwise ask for hours of work in a megabyte.
	freeFrames    = 100 << 20
	framesPerByte = 4
	maxTotal      = math.MaxInt64 / 4
	maxSpan       = 366 * 24 * time.Hour
)

// origin is the time of a file's first event. Earlier ones stay above 0, which means unknown.
const origin = recorder.Time(2 * maxSpan)

// A converter takes what a parser finds to the recording. After a failure it takes nothing more.
type converter struct {
	Options
	name  string
	input input
	out   *os.File

	writer  *recorder.Writer
	first   int64 // the file's own time at origin, in nanoseconds
	end     atomic.Int64
	notices []string
	err     error

	held, frames int64
	totals       [2]int64 // of counts, and of periods
	symbols      map[recorder.Symbol]*recorder.Symbol
	modules      map[string]*recorder.Module
	sample       recorder.Sample
}

func (c *converter) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *converter) tooLarge(text string, args ...any) {
	if c.err == nil {
		c.err = fault.New("Profile a shorter stretch.", "%s is past a limit: %s", c.name, fmt.Sprintf(text, args...))
	}
}

func (c *converter) temporaryFault(err error) error {
	cause, _ := fault.Split(err)
	return fault.New("Set TMPDIR to a directory with more room.", "cannot read %s without a temporary file: %s", c.name, cause)
}

// hold counts bytes that stay in memory until the file has been read.
func (c *converter) hold(bytes int) {
	if c.held += int64(bytes); c.held > maxHeld {
		c.tooLarge("its names and events would take over %d MiB of memory", maxHeld>>20)
	}
}

// start begins the recording. first is the file's own time of its start, and o.Wall the time of day then, if known.
func (c *converter) start(o recorder.Options, first int64) {
	if c.writer != nil || c.err != nil {
		return
	}
	if o.Import.Undated = o.Wall.IsZero(); o.Import.Undated {
		o.Wall = time.Unix(0, 0)
	}
	c.first = first
	c.end.Store(int64(origin))
	o.Target, o.Start, o.Clock = filepath.Base(c.name), origin, func() recorder.Time { return recorder.Time(c.end.Load()) }
	var err error
	if c.writer, err = recorder.NewWriter(c.out, o); err != nil {
		c.fail(c.temporaryFault(err))
	}
}

// at converts one of the file's own times, and makes the recording last until then.
func (c *converter) at(ns int64) recorder.Time {
	if math.Abs(float64(ns)-float64(c.first)) > float64(maxSpan) {
		c.tooLarge("its times are over a year apart")
		return origin
	}
	t := origin + recorder.Time(ns-c.first)
	if int64(t) > c.end.Load() {
		c.end.Store(int64(t))
	}
	return t
}

func (c *converter) emit(e recorder.Event) {
	if c.err == nil {
		c.writer.Append(e)
	}
}

// add emits a sample.
func (c *converter) add(s recorder.Sample) {
	count := max(1, s.Count)
	if float64(c.totals[0])+float64(count) > maxTotal || float64(c.totals[1])+float64(count)*float64(s.Period) > maxTotal {
		c.tooLarge("its weights add up to over 2^61")
	}
	c.totals[0], c.totals[1] = c.totals[0]+count, c.totals[1]+count*int64(s.Period)
	c.spend(len(s.Stack.Frames))
	if len(s.Stack.Frames) == 0 {
		s.Stack.Frames = noStack
	}
	c.sample = s
	c.emit(&c.sample)
}

// spend counts the work on a stack.
func (c *converter) spend(frames int) {
	if c.frames += int64(frames); c.frames > freeFrames+framesPerByte*c.input.plain {
		c.tooLarge("its stacks have over %d frames for each of its bytes", framesPerByte)
	}
}

var noStack = []recorder.Frame{{Symbol: &recorder.Symbol{Kind: recorder.FrameMarker, Name: "[no stack]"}}}

// frame returns the same pointers for the same symbol and module, by which the writer tells that stacks start alike.
func (c *converter) frame(s recorder.Symbol, module string) recorder.Frame {
	if c.symbols == nil {
		c.symbols, c.modules = map[recorder.Symbol]*recorder.Symbol{}, map[string]*recorder.Module{}
	}
	if c.symbols[s] == nil {
		s.Name, s.File = strings.Clone(s.Name), strings.Clone(s.File) // they may be parts of a long line
		c.symbols[s] = new(s)
		c.hold(heldPerName + len(s.Name) + len(s.File))
	}
	if module != "" && c.modules[module] == nil {
		module = strings.Clone(module)
		c.modules[module] = &recorder.Module{Kind: s.Kind, Path: module}
		c.hold(heldPerName + len(module))
	}
	return recorder.Frame{Symbol: c.symbols[s], Module: c.modules[module]}
}

// kindOfFile tells Python by the name of its source.
func kindOfFile(file string) recorder.FrameKind {
	if strings.HasSuffix(file, ".py") || strings.HasPrefix(file, "<") && strings.HasSuffix(file, ">") && file != "<autogenerated>" {
		return recorder.FramePython
	}
	return recorder.FrameNative
}

func (c *converter) notef(text string, args ...any) {
	c.notices = append(c.notices, filepath.Base(c.name)+": "+fmt.Sprintf(text, args...))
}

// noteOthers says which measure was read, if the file has others.
func (c *converter) noteOthers(chosen string, all []string) {
	if others := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == chosen }); len(others) > 0 && c.Measure == "" {
		c.notef("showing %s; --measure chooses %s instead.", chosen, strings.Join(others, " or "))
	}
}

func (c *converter) noSuchMeasure(all []string) error {
	return fault.New("Leave out --measure, or choose one of: "+strings.Join(all, ", ")+".", "%s does not measure %q", c.name, c.Measure)
}

func (c *converter) close() error {
	if c.writer == nil {
		return nil
	}
	for _, text := range c.notices {
		c.emit(&recorder.Notice{Time: origin, Probe: Probe, Text: text})
	}
	if err := c.writer.Close(); err != nil {
		return c.temporaryFault(err)
	}
	return nil
}

// A rounder makes whole numbers of fractions, and carries what is left over so that they add up to the same.
type rounder struct {
	carried float64
	rounded bool
}

func (r *rounder) round(v float64) int64 {
	whole := math.Round(min(v+r.carried, 2*maxTotal))
	r.carried, r.rounded = v+r.carried-whole, r.rounded || v != math.Trunc(v)
	return int64(whole)
}

// timeUnits are the nanoseconds in the units of time of pprof and speedscope.
var timeUnits = map[string]int64{"nanoseconds": 1, "microseconds": 1e3, "milliseconds": 1e6, "seconds": 1e9}
