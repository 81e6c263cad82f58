//go:build linux && !cgo && !((amd64 || arm64) && embedhelper)

package meters

import (
	"os/exec"

	"xtop/internal/fault"
)

func serve() {}

func helperCommand() (*exec.Cmd, error) {
	return nil, fault.New("CPU views work. Use a release binary, or install gcc and rebuild with CGO_ENABLED=1.",
		"this xtop was built without cgo, so it cannot load NVML")
}
