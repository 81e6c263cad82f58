package meters

import (
	"context"
	"runtime"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

var errNoMeters = fault.New("Attach to HOST:PID on Linux", "GPUs are not read on %s", runtime.GOOS)

// Config says whose GPUs to read and where the events go.
type Config struct {
	Job  *target.Job
	Sink recorder.Sink
}

// Run reports that there is nothing to read.
func Run(_ context.Context, c Config) error {
	cause, _ := fault.Split(errNoMeters)
	c.Sink.Emit(&recorder.ProbeStatus{Time: recorder.Now(), Name: "gpu", State: recorder.ProbeOff, Cause: cause})
	return nil
}

// Users fails.
func Users(context.Context) ([]User, error) { return nil, errNoMeters }

// Check fails.
func Check(context.Context) (detail string, err error) { return "", errNoMeters }
