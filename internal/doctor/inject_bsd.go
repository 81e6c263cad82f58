//go:build darwin || freebsd

package doctor

import (
	"runtime"

	"xtop/internal/fault"
	"xtop/internal/target"
)

func canInject(*target.Process) error {
	return fault.New("Attach to HOST:PID on Linux", "xtop writes to no process on %s", runtime.GOOS)
}

func policies(*target.Process) []Finding { return nil }
