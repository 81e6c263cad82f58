//go:build linux && !amd64 && !arm64

package target

import (
	"errors"
	"fmt"
	"runtime"

	"xtop/internal/unwind"
)

var errNoStops = fmt.Errorf("stop a thread on %s: %w", runtime.GOARCH, errors.ErrUnsupported)

func (s *Stopped) capture() error { return errNoStops }

// InCall reports whether the thread has been taken out of a system call.
func (s *Stopped) InCall() bool { return false }

// Regs returns the thread's general registers.
func (s *Stopped) Regs() (unwind.Regs, error) { return unwind.Regs{}, errNoStops }
