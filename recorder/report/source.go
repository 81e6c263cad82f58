package report

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

// listedFunctions is how many functions the source view shows when none is named.
const listedFunctions = 5

type listings struct {
	rows[sourceRow]
	Samples   int64            `json:"samples"`
	Functions []listedFunction `json:"functions"`
}

type sourceRow struct {
	Name  string  `json:"name"`
	File  string  `json:"file"`
	Line  *int    `json:"line"`
	Self  int64   `json:"self"`
	Total int64   `json:"total"`
	Text  *string `json:"text"`
}

// A listedFunction is a function's part in one file, or a function that has none.
type listedFunction struct {
	Name string  `json:"name"`
	File *string `json:"file"`
	Note *string `json:"note"`

	rows []sourceRow
}

func newListings(s *query.Session, o Options) listings {
	profile := s.Profile(o.Filter, query.CPU)
	v := listings{rows: newRows[sourceRow]("source"), Samples: profile.Samples, Functions: []listedFunction{}}
	all, lines := profile.Top(query.FlameOptions{}), profile.Lines(query.FlameOptions{})
	chosen := chooseFunctions(all, o.Function)
	for _, fn := range chosen {
		listing := s.Listing(o.Filter, lines, fn.Function, o.SourceDir)
		if listing.Note != "" {
			v.Functions = append(v.Functions, listedFunction{Name: fn.Name, Note: &listing.Note})
		}
		for _, file := range listing.Files {
			part := listedFunction{Name: fn.Name, File: &file.Path, Note: nonZero(file.Note)}
			for _, l := range file.Lines {
				part.rows = append(part.rows, sourceRow{fn.Name, file.Path, nonZero(l.Number), l.Self, l.Total, optional(l.Text, l.HasText)})
			}
			v.Functions, v.Rows = append(v.Functions, part), append(v.Rows, part.rows...)
		}
	}
	switch {
	case len(all) == 0:
		v.Note = s.WhyNoSamples(o.Filter)
	case len(chosen) == 0 && o.Function == "":
		v.Note = "The time is in the OS kernel. Name a function that calls it with --function."
	case len(chosen) == 0:
		v.Note = fmt.Sprintf("No function with samples has %q in its name. List them with --view top.", o.Function)
	}
	return v
}

// chooseFunctions returns those of that name, or else those with it in theirs. Without one it returns the busiest.
func chooseFunctions(all []query.Row, name string) []query.Row {
	keeping := func(keep func(query.Row) bool) []query.Row {
		return slices.DeleteFunc(slices.Clone(all), func(r query.Row) bool { return !keep(r) })
	}
	if name == "" {
		busy := keeping(func(r query.Row) bool {
			return r.Self > 0 && r.Kind != recorder.FrameKernel && 100*r.Self >= all[0].Self
		})
		return busy[:min(len(busy), listedFunctions)]
	}
	if exact := keeping(func(r query.Row) bool { return r.Name == name }); len(exact) > 0 {
		return exact
	}
	return keeping(func(r query.Row) bool { return strings.Contains(r.Name, name) })
}

func (v listings) writeText(w io.Writer) {
	if v.Note != "" {
		fmt.Fprintln(w, v.Note)
	}
	for i, f := range v.Functions {
		if i > 0 {
			fmt.Fprintln(w)
		}
		if f.File != nil {
			fmt.Fprintln(w, f.Name+"  "+*f.File)
		} else {
			fmt.Fprintln(w, f.Name)
		}
		if f.Note != nil {
			fmt.Fprintln(w, *f.Note)
		}
		if len(f.rows) > 0 {
			v.writeLines(w, f.rows)
		}
	}
}

func (v listings) writeLines(w io.Writer, rows []sourceRow) {
	out := table{header: []string{"SELF", "TOTAL", "SAMPLES", "LINE", ""}}
	ifAny := func(n int64, text string) string {
		if n == 0 {
			return ""
		}
		return text
	}
	for i, r := range rows {
		text := ""
		if r.Text != nil {
			if text = *r.Text; i > 0 && rows[i-1].Line != nil && *rows[i-1].Line+1 < *r.Line {
				out.add("", "", "", "…", "")
			}
		}
		out.add(ifAny(r.Self, format.Percent(r.Self, v.Samples)), ifAny(r.Total, format.Percent(r.Total, v.Samples)),
			ifAny(r.Total, format.Count(r.Total)), show(r.Line, strconv.Itoa), text)
	}
	out.write(w)
}
