//go:build linux && cgo

package meters

import (
	"os/exec"

	"xtop/gpu/meters/internal/driver"
)

func serve() { driver.Serve() }

// helperCommand runs this very program, even if its file has been replaced since.
func helperCommand() (*exec.Cmd, error) { return exec.Command("/proc/self/exe"), nil }
