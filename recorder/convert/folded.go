// Package convert writes sessions in the formats of other tools.
package convert

import (
	"io"

	"xtop/recorder"
	"xtop/recorder/query"
)

// WriteFolded writes a line "root;…;leaf COUNT" for each stack.
func WriteFolded(w io.Writer, s *query.Session, f query.Filter, weight query.Weight) error {
	return recorder.ErrPending
}
