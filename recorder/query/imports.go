package query

import (
	"errors"
	"os"
	"time"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/recorder"
)

// An Input is a recording to open.
type Input struct {
	Path string
	// File, if set, is read in the place of Path, which then only names it. The session owns it.
	File *os.File
}

// OpenInputs is Open for recordings that may have no name on disk.
func OpenInputs(inputs ...Input) (*Session, error) {
	if len(inputs) == 0 {
		return nil, errors.New("no recording to open")
	}
	s := &Session{}
	for i, in := range inputs {
		if err := s.add(in); err != nil {
			_ = s.Close()
			for _, rest := range inputs[i+1:] {
				rest.File.Close()
			}
			return nil, err
		}
	}
	s.align()
	s.alignByCollectives()
	s.publish()
	return s, nil
}

func (f *file) imported() recorder.Import {
	b := f.begin
	return recorder.Import{
		Format: format.Text(b.Format), Measure: recorder.Measure{Name: format.Text(b.Measure), Unit: format.Text(b.Unit)},
		Untimed: b.Untimed, Undated: b.Undated, Tiled: b.Tiled,
	}
}

// Lasted reports whether the session's length is known.
func (o Overview) Lasted() bool { return !o.Import.Untimed || o.Duration() > 1 }

// placed reports whether the file has a place on the axis of the time of day.
func (f *file) placed() bool { return !f.begin.Untimed && !f.begin.Undated }

// checkMeasure refuses a file whose weights cannot be added to those of first.
func (f *file) checkMeasure(first *file) error {
	a, b := first.imported().Measure, f.imported().Measure
	if a == b || len(f.segments) == 0 || len(first.segments) == 0 {
		return nil
	}
	return fault.New("Open them one at a time.", "%s measures %s and %s measures %s, which do not add up",
		format.Text(first.path), Describe(a), format.Text(f.path), Describe(b))
}

// Describe names a measure with its unit.
func Describe(m recorder.Measure) string {
	switch m.Unit {
	case "":
		return "samples"
	case recorder.Count:
		return m.Name
	}
	return m.Name + " in " + m.Unit
}

// addImport describes merged files by the least that any of them tells.
func (o *Overview) addImport(f *file) {
	in := f.imported()
	if in.Format == "" {
		return
	}
	in.Untimed, in.Undated = in.Untimed || o.Import.Untimed, in.Undated || o.Import.Undated
	o.Import = in
}

// Name says in words what the profile weighs.
func (p *Profile) Name() string {
	if p.Measure.Name != "" {
		return p.Measure.Name
	}
	return p.Weight.String()
}

// IsTime reports whether the profile's weights are nanoseconds.
func (p *Profile) IsTime() bool { return p.Weight.IsTime() || p.Measure.Unit == recorder.Nanoseconds }

// IsBytes reports whether they are bytes.
func (p *Profile) IsBytes() bool { return p.Weight.IsBytes() || p.Measure.Unit == recorder.Bytes }

// IsSamples reports whether they are a count of CPU samples.
func (p *Profile) IsSamples() bool { return p.Weight == CPU && p.Measure.Name == "" }

// Heading is the title of a column of its weights.
func (p *Profile) Heading() string {
	switch {
	case p.IsSamples():
		return "SAMPLES"
	case p.IsTime():
		return "TIME"
	case p.IsBytes():
		return "BYTES"
	}
	return "COUNT"
}

// Amount gives one of its weights with its unit.
func (p *Profile) Amount(weight int64) string {
	switch {
	case p.IsTime():
		return format.Duration(time.Duration(weight))
	case p.IsBytes():
		return format.Bytes(weight)
	}
	return format.Count(weight)
}

// whyNotImported explains that a file of another tool lacks something, and is empty for xtop's own recordings.
func (o Overview) whyNotImported(what string) string {
	if o.Import.Format == "" {
		return ""
	}
	return "No " + what + " in this " + o.Import.Format + " file."
}
