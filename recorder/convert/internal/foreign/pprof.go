package foreign

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"
	"github.com/ianlancetaylor/demangle"

	"xtop/internal/fault"
	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// The parser keeps all of a profile, at about this many bytes for each of the file's, and more for each record.
const (
	heldPerPprofByte   = 12
	heldPerPprofRecord = 200
	maxPprofSize       = 128 << 20
)

var (
	legacyText = regexp.MustCompile(`^\s*(heap profile:|--- (contention|mutex|heap|thread|growth)|\w+ profile: total \d)`)
	// The words 0 and 3 start a CPU profile of gperftools, in either size and order of bytes.
	legacyBinary = regexp.MustCompile(`^(\x00{4}|\x00{7}|\x00{8}|\x00{15})\x03\x00{3}`)
)

func isPprof(head []byte) bool {
	if legacyText.Match(head[:min(len(head), 256)]) || legacyBinary.Match(head) {
		return true
	}
	// Every profile has small numbers, and text has no such bytes.
	return eachField(head, func(int, int) {}) && slices.ContainsFunc(head, func(b byte) bool { return b < 7 })
}

// eachField yields the number and size of the fields of profile.proto that data starts with, and reports false if it
// has anything else.
func eachField(data []byte, yield func(field, size int)) bool {
	const lastField, varint, delimited = 15, 0, 2
	for len(data) > 0 {
		field, kind := int(data[0]>>3), data[0]&7
		value, n := binary.Uvarint(data[1:])
		if field == 0 || field > lastField || n < 0 || kind != delimited && (kind != varint || field <= 6) {
			return false
		}
		if data = data[1+n:]; kind == delimited {
			size := int(min(value, uint64(len(data))))
			yield(field, size)
			data = data[size:]
		}
	}
	return true
}

func (c *converter) readPprof(r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(r, maxPprofSize+1))
	if err != nil {
		return err
	}
	if len(data) > maxPprofSize {
		c.tooLarge("a pprof profile may have %d MiB", maxPprofSize>>20)
	}
	const stringTable = 6
	if !eachField(data, func(field, size int) {
		if field != stringTable {
			size *= heldPerPprofByte
		}
		c.hold(heldPerPprofRecord + size)
	}) {
		c.hold(heldPerPprofByte * len(data))
	}
	if c.err != nil {
		return c.err
	}
	if legacyText.Match(data[:min(len(data), 256)]) {
		data = tidyText(data)
	}
	p, err := profile.ParseData(data)
	if err != nil {
		return fault.New("Check it with go tool pprof.", "%s starts as a pprof profile but is not one: %w", c.name, err)
	}
	return c.convertPprof(p)
}

// tidyText leaves out what editors add and the parser refuses.
func tidyText(data []byte) []byte {
	var tidy []byte
	for len(data) > 0 {
		advance, line, _ := splitLines(data, true)
		if data, line = data[advance:], bytes.TrimRight(line, " \t"); len(line) > 0 || len(tidy) > 0 {
			tidy = append(append(tidy, line...), '\n')
		}
	}
	return tidy
}

// pprofValues says which of a sample's values are read. An index of -1 is none.
type pprofValues struct {
	count, period    int
	scale            int64
	allocated, inUse int
	measure          recorder.Measure
}

func (c *converter) chooseValues(p *profile.Profile) (v pprofValues, err error) {
	var names []string
	for _, t := range p.SampleType {
		names = append(names, t.Type)
	}
	chosen := slices.Index(names, cmp.Or(c.Measure, p.DefaultSampleType))
	if chosen < 0 && c.Measure != "" {
		return v, c.noSuchMeasure(names)
	} else if chosen < 0 {
		chosen = len(names) - 1
	}
	v = pprofValues{count: -1, period: chosen, scale: 1, allocated: slices.Index(names, "alloc_space"), inUse: slices.Index(names, "inuse_space")}
	if chosen < 0 {
		return v, nil
	}
	v.measure = recorder.Measure{Name: cmp.Or(names[chosen], "value"), Unit: cmp.Or(p.SampleType[chosen].Unit, recorder.Count)}
	samples, cpu := slices.Index(names, "samples"), slices.Index(names, "cpu")
	if cpu >= 0 && timeUnits[p.SampleType[cpu].Unit] == 0 {
		cpu = -1
	}
	if samples >= 0 && (chosen == samples || chosen == cpu) {
		v.count, v.period, v.measure = samples, cpu, recorder.Measure{}
		names = slices.DeleteFunc(names, func(name string) bool { return name == "cpu" })
	}
	if v.period >= 0 && timeUnits[p.SampleType[v.period].Unit] > 0 {
		if v.scale = timeUnits[p.SampleType[v.period].Unit]; v.count < 0 {
			v.measure.Unit = recorder.Nanoseconds
		}
	}
	c.noteOthers(cmp.Or(v.measure.Name, "samples"), names)
	return v, nil
}

func (c *converter) convertPprof(p *profile.Profile) error {
	values, err := c.chooseValues(p)
	if err != nil {
		return err
	}
	o := recorder.Options{Import: recorder.Import{Format: "pprof", Measure: values.measure, Untimed: true}}
	if p.TimeNanos > 0 {
		o.Wall = time.Unix(0, p.TimeNanos)
	}
	c.start(o, 0)
	c.at(min(max(0, p.DurationNanos), int64(maxSpan)))
	if len(p.Function) == 0 && len(p.Location) > 0 {
		c.notef("has addresses and no names. To add them: go tool pprof -proto PROGRAM FILE")
	}
	known := map[*profile.Location][]recorder.Frame{}
	var stack []recorder.Frame
	for i, s := range p.Sample {
		if slices.ContainsFunc(s.Value, func(v int64) bool { return v < 0 || v > maxTotal/values.scale }) {
			return fault.New("If it is a difference, give its two profiles to xtop diff.", "%s: sample %d has a negative or too large value", c.name, i+1)
		}
		stack = stack[:0]
		for _, l := range s.Location {
			if known[l] == nil {
				known[l] = c.pprofFrames(l)
			}
			if len(stack) <= wire.MaxDepth {
				stack = append(stack, known[l]...)
			}
		}
		if c.addPprofSample(s, values, recorder.Stack{Frames: stack}); c.err != nil {
			break
		}
	}
	return nil
}

func (c *converter) addPprofSample(s *profile.Sample, v pprofValues, stack recorder.Stack) {
	value := func(i int) int64 {
		if i < 0 {
			return 0
		}
		return s.Value[i]
	}
	label := func(key string) int { return int(append(s.NumLabel[key], 0)[0]) }
	sample := recorder.Sample{Time: origin, PID: label("pid"), TID: label("tid"), Stack: stack}
	// Where the time does not divide by the count, some of the samples take a nanosecond more.
	if count, total := value(v.count), value(v.period)*v.scale; count > 0 || total > 0 {
		count = max(1, count)
		for more, n := range [2]int64{count - total%count, total % count} {
			if sample.Count, sample.Period = n, time.Duration(total/count+int64(more)); n > 0 {
				c.add(sample)
			}
		}
	}
	if allocated := value(v.allocated); allocated > 0 {
		c.spend(len(stack.Frames))
		amount := recorder.Amount{Time: origin, PID: sample.PID, TID: sample.TID, Kind: recorder.AmountAllocated, Value: allocated, Stack: stack}
		c.emit(&amount)
		if amount.Kind, amount.Value = recorder.AmountFreed, allocated-value(v.inUse); amount.Value > 0 && v.inUse >= 0 {
			c.emit(&amount)
		}
	}
}

// pprofFrames returns the calls at a location, innermost first.
func (c *converter) pprofFrames(l *profile.Location) (frames []recorder.Frame) {
	module, kind, address := "", recorder.FrameNative, fmt.Sprintf("%#x", l.Address)
	if m := l.Mapping; m != nil && m.File != "" {
		module, address = m.File, fmt.Sprintf("%s+%#x", path.Base(m.File), l.Address-m.Start+m.Offset)
	}
	if module == "[gpu]" {
		module, kind = "", recorder.FrameGPU
	} else if kernelModule.MatchString(module) {
		kind = recorder.FrameKernel
	}
	for _, line := range l.Line {
		if f := line.Function; f != nil {
			name := cmp.Or(f.Name, f.SystemName, address)
			if strings.HasPrefix(name, "_Z") && len(name) < 4096 {
				name = demangle.Filter(name, demangle.NoParams, demangle.MaxLength(16))
			}
			frames = append(frames, c.frame(recorder.Symbol{Kind: cmp.Or(kind, kindOfFile(f.Filename)), Name: name, File: f.Filename, Line: int(line.Line)}, module))
		}
	}
	if len(frames) == 0 {
		frames = append(frames, c.frame(recorder.Symbol{Kind: kind, Name: address}, module))
	}
	return frames
}
