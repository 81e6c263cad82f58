//go:build linux && !amd64

package inject

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"xtop/internal/target"
)

// Load fails: only x86-64 has a stub.
func Load(_ context.Context, p *target.Process, _ Library) error { return Check(p) }

// Check fails: only x86-64 has a stub.
func Check(*target.Process) error {
	return fmt.Errorf("inject on %s: %w", runtime.GOARCH, errors.ErrUnsupported)
}
