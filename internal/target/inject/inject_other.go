//go:build linux && !amd64 && !arm64

package inject

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"xtop/internal/target"
)

// Load fails: this processor has no stub.
func Load(_ context.Context, p *target.Process, _ Library) error { return Check(p) }

// Check fails: this processor has no stub.
func Check(*target.Process) error {
	return fmt.Errorf("inject on %s: %w", runtime.GOARCH, errors.ErrUnsupported)
}

// Map fails: this processor has no stub.
func Map(_ context.Context, p *target.Process, _ ...Region) error { return Check(p) }

// Park fails: this processor has no stub.
func Park(p *target.Process, _ *target.Stopped, _ time.Duration) (func(), error) {
	return nil, Check(p)
}

// Allows fails: this processor has no stub.
func Allows(p *target.Process, _ []int) error { return Check(p) }

// FreeAddress has no answer: this processor has no stub.
func FreeAddress([]target.Mapping) uint64 { return 0 }
