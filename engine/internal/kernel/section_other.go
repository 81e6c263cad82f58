//go:build !linux

package kernel

import (
	"errors"
	"io"
)

// Attach needs Linux.
func (p *Program) Attach() (io.Closer, error) { return nil, errors.ErrUnsupported }

// Enforce needs Linux.
func (p *Program) Enforce(string) (io.Closer, error) { return nil, errors.ErrUnsupported }

// CheckLSM needs Linux.
func CheckLSM() error { return errors.ErrUnsupported }
