package cuda

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"xtop/internal/fault"
	"xtop/recorder"
)

// processState is how tracing stands in one process. The zero value is a process whose agent is starting.
type processState struct {
	tracing bool
	share   float64 // of time that is traced
	err     error
}

// A statusBoard sums up the processes as the probe's one status.
type statusBoard struct {
	sink recorder.Sink
	full *atomic.Bool

	mu     sync.Mutex
	states map[int]processState
	last   recorder.ProbeStatus
}

func (b *statusBoard) set(pid int, state processState) {
	b.mu.Lock()
	old, known := b.states[pid]
	if b.states == nil {
		b.states = map[int]processState{}
	}
	b.states[pid] = state
	b.mu.Unlock()
	// A drifting share waits for the next scan.
	if !known || old.tracing != state.tracing || state.err != nil || (old.share == 1) != (state.share == 1) {
		b.publish()
	}
}

func (b *statusBoard) forget(pid int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.states, pid)
}

func (b *statusBoard) publish() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.states) == 0 && b.last.State != "" {
		return // what was said of processes that have ended still describes the recording
	}
	if status := b.sum(); status != b.last {
		b.last = status
		status.Time = recorder.Now()
		b.sink.Emit(&status)
	}
}

func (b *statusBoard) sum() recorder.ProbeStatus {
	status := recorder.ProbeStatus{Name: probeName, State: recorder.ProbeWaiting, Cause: "no process of the job has started CUDA"}
	if len(b.states) > 0 {
		status.Cause = "loading the agent"
	}
	tracing, share := 0, 0.0
	var failure error
	for _, pid := range slices.Sorted(maps.Keys(b.states)) {
		if state := b.states[pid]; state.tracing {
			tracing, share = tracing+1, share+state.share
		} else if state.err != nil && failure == nil {
			failure = fmt.Errorf("pid %d: %w", pid, state.err)
		}
	}
	if tracing > 0 {
		status = b.coverage(share / float64(tracing))
	}
	if failure != nil {
		status.State = recorder.ProbeDegraded
		if tracing == 0 {
			status.State = recorder.ProbeUnavailable
		}
		status.Cause, status.Remedy = fault.Split(failure)
	}
	return status
}

func (b *statusBoard) coverage(share float64) recorder.ProbeStatus {
	status := recorder.ProbeStatus{Name: probeName, State: recorder.ProbeOK, Detail: "all timed"}
	if share < 1 && !b.full.Load() {
		status.Detail = fmt.Sprintf("%.0f%% timed", max(1, 100*share))
		if share < 0.01 {
			status.Detail = "<1% timed"
		}
		status.Cause = "launches are timed in short windows, so counts are estimates; CUPTI adds up to 3 µs to each launch " +
			"between them too, which the budget cannot limit"
		status.Remedy = "To time them all: --gpu-detail full. To keep CUPTI out of a process: --no-inject"
	}
	return status
}
