// Package report prints a session's views as text or JSON.
package report

import (
	"io"

	"xtop/recorder"
	"xtop/recorder/query"
)

// Options choose what Write prints.
type Options struct {
	View   string // one of Views; empty for the summary with the top rows
	JSON   bool
	Filter query.Filter
}

// Views returns the names of the views that Write can print.
func Views() []string { return []string{"summary", "top", "launches", "meters", "processes"} }

// Write prints one view of s.
func Write(w io.Writer, s *query.Session, o Options) error { return recorder.ErrPending }
