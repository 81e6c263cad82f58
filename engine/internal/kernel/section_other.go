//go:build !linux

package kernel

import (
	"errors"
	"io"
)

// Attach needs Linux.
func (p *Program) Attach() (io.Closer, error) { return nil, errors.ErrUnsupported }
