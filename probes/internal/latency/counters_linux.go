package latency

import (
	"context"
	"os"
	"time"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

// Counters is what a probe can give from /proc when it lacks the rights for more.
type Counters struct {
	Probe string
	// Lacks says what the counters do not tell.
	Lacks string
	// Read returns the totals of a process so far, with the same operations in the same order each time.
	Read func(*target.Process) ([]recorder.Calls, error)
}

// Run is a Probe's Fallback. It returns reason if even the counters are out of reach.
func (c Counters) Run(ctx context.Context, config Config, reason error) error {
	// Anybody may read some of them, but only its owner is told what a process does.
	if _, err := os.ReadFile(config.Job.Root.Path("io")); err != nil {
		return reason
	}
	cause, remedy := fault.Split(reason)
	config.Sink.Emit(&recorder.ProbeStatus{
		Time: recorder.Now(), Name: c.Probe, State: recorder.ProbeDegraded, Detail: "from /proc",
		Cause: c.Lacks + ": " + cause, Remedy: remedy,
	})
	before := c.read(config.Job)
	config.Started()
	ticks := time.NewTicker(interval / 2)
	defer ticks.Stop()
	for ctx.Err() == nil {
		select {
		case <-ticks.C:
		case <-ctx.Done():
		}
		now := c.read(config.Job)
		for p, totals := range now {
			for i, calls := range totals {
				if earlier := before[p]; earlier != nil { // otherwise it has just begun
					calls.Count, calls.Bytes = calls.Count-earlier[i].Count, calls.Bytes-earlier[i].Bytes
				}
				if calls.Time, calls.PID = recorder.Now(), p.PID; calls.Count > 0 || calls.Bytes > 0 {
					config.Sink.Emit(&calls)
				}
			}
		}
		before = now
	}
	return nil
}

func (c Counters) read(job *target.Job) map[*target.Process][]recorder.Calls {
	totals := map[*target.Process][]recorder.Calls{}
	for _, p := range job.Processes() {
		if calls, err := c.Read(p); err == nil {
			totals[p] = calls
		}
	}
	return totals
}
