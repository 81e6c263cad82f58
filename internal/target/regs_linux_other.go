//go:build linux && !amd64

package target

import (
	"errors"
	"fmt"
	"runtime"

	"xtop/internal/unwind"
)

var errNoStops = fmt.Errorf("stop a thread on %s: %w", runtime.GOARCH, errors.ErrUnsupported)

func (s *Stopped) capture() error { return errNoStops }

// Regs returns the thread's general registers.
func (s *Stopped) Regs() (unwind.Regs, error) { return unwind.Regs{}, errNoStops }
