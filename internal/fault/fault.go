// Package fault gives errors their next step, so that the screen, the command line and doctor read one value.
package fault

import (
	"errors"
	"fmt"
	"strings"
)

// An Error is a failure together with one step that the user can take.
type Error struct {
	Cause  error
	Remedy string // a sentence or a command: "Try: sudo xtop attach 48213"
}

func (e *Error) Error() string { return e.Cause.Error() + ". " + e.Remedy }
func (e *Error) Unwrap() error { return e.Cause }

// New returns an Error whose cause is formatted as by fmt.Errorf.
func New(remedy, format string, args ...any) error {
	return &Error{Cause: fmt.Errorf(format, args...), Remedy: remedy}
}

// Split returns the cause of err in words, and its remedy if it has one.
func Split(err error) (cause, remedy string) {
	text := err.Error()
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return text, ""
	}
	return strings.Replace(text, e.Error(), e.Cause.Error(), 1), e.Remedy
}
