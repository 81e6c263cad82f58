package query

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// Output is what a user's eBPF program put out in a range.
type Output struct {
	Lines   []recorder.Output // the last lines and records, oldest first
	Earlier int64             // how many came before those
	Maps    []MapReading      // by name
}

// A MapReading is the last reading of a map.
type MapReading struct {
	Name    string
	Time    recorder.Time
	Entries []string // JSON objects with "key" and "value"
}

// Limits of what Output returns.
const (
	maxMaps       = 256
	maxMapEntries = 1 << 16
)

// Output returns the last lines that a user's program put out in the range, at most limit, and its maps.
func (s *Session) Output(f Filter, limit int) Output {
	var out Output
	readings := map[string]MapReading{}
	f.TIDs = nil
	s.visit(f, func(sel *selection) {
		if len(sel.callChunks) == 0 {
			return
		}
		wanted := sel.wantedLanes(false)
		sel.eachCallChunk(func(d *wire.Decoder) {
			for _, r := range wire.Get[wire.Output](d, wire.TableOutput) {
				pid := entry(sel.lanes, r.Lane).PID
				if pid != 0 && !*entry(wanted, r.Lane) || !sel.times.Has(r.Time*int64(time.Microsecond)) {
					continue
				}
				escape(&r.Source, &r.Text)
				o := recorder.Output{
					Time: sel.file.origin.Add(time.Duration(r.Time) * time.Microsecond), PID: pid,
					Kind: recorder.OutputKind(r.Kind), Source: r.Source, Text: r.Text,
				}
				if o.Kind == recorder.OutputEntry {
					addEntry(readings, o)
				} else if out.Lines = append(out.Lines, o); len(out.Lines)/2 > limit {
					out.keepLast(limit)
				}
			}
		})
	})
	out.keepLast(limit)
	out.Maps = slices.SortedFunc(maps.Values(readings), func(a, b MapReading) int { return cmp.Compare(a.Name, b.Name) })
	return out
}

func addEntry(readings map[string]MapReading, o recorder.Output) {
	reading, known := readings[o.Source]
	if !known && len(readings) >= maxMaps || known && o.Time < reading.Time {
		return
	}
	if o.Time != reading.Time {
		reading = MapReading{Name: o.Source, Time: o.Time}
	}
	if o.Text != "" && len(reading.Entries) < maxMapEntries {
		reading.Entries = append(reading.Entries, o.Text)
	}
	readings[o.Source] = reading
}

func (o *Output) keepLast(limit int) {
	slices.SortStableFunc(o.Lines, func(a, b recorder.Output) int { return cmp.Compare(a.Time, b.Time) })
	if extra := len(o.Lines) - limit; extra > 0 {
		o.Lines, o.Earlier = slices.Delete(o.Lines, 0, extra), o.Earlier+int64(extra)
	}
}
