package memory

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"xtop/engine"
	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

// A hookSet is hooks that go in and out together.
type hookSet struct {
	hooks   []engine.Hook
	link    *engine.Link // nil while they are out
	found   bool         // one has been in force
	refusal error        // the first
	earlier uint64       // the hits that earlier links missed
}

func (s *hookSet) open(job *engine.Job) (err error) {
	s.link, err = job.Hook(s.hooks...)
	return err
}

// add leaves no gap: for a moment the old hooks are in twice, which the programs take as once.
func (s *hookSet) add(job *engine.Job, hooks []engine.Hook) error {
	if s.hooks = append(s.hooks, hooks...); len(hooks) == 0 || s.link == nil {
		return nil
	}
	link, err := job.Hook(s.hooks...)
	if err == nil {
		err = s.close()
		s.link = link
	}
	return err
}

func (s *hookSet) close() error {
	if s.link == nil {
		return nil
	}
	s.notePlaces()
	link := s.link
	s.link, s.earlier = nil, s.earlier+link.Missed()
	return link.Close()
}

func (s *hookSet) missed() int64 {
	if s.link == nil {
		return int64(s.earlier)
	}
	return int64(s.earlier + s.link.Missed())
}

func (s *hookSet) notePlaces() {
	if s.link == nil {
		return
	}
	for _, p := range s.link.Places() {
		switch {
		case p.Err == nil:
			s.found = true
		case s.refusal != nil, errors.Is(p.Err, target.ErrGone), errors.Is(p.Err, unix.ESRCH):
		case p.Path == "":
			s.refusal = p.Err
		default:
			s.refusal = fmt.Errorf("%s in %s is not seen: %w", p.Name, path.Base(p.Path), p.Err)
		}
	}
}

// standing is what the status has to remember.
type standing struct {
	blindFrom  recorder.Time // frees have been out since
	noticed    bool
	hadWindows bool
}

// report emits the status if it has changed. The final one is of the whole run.
func (c *collector) report(final bool) {
	var refusal error
	for _, set := range []*hookSet{&c.allocations, &c.frees, &c.devices} {
		set.notePlaces()
		refusal = cmp.Or(refusal, set.refusal)
	}
	state, detail, remedy := recorder.ProbeOK, "", ""
	var causes []string
	if c.devices.found {
		detail = recorder.WithDeviceMemory
	}
	if c.standing.hadWindows = c.standing.hadWindows || c.pace.gap > 0; c.pace.gap > 0 || final && c.standing.hadWindows || c.pace.blind {
		state = recorder.ProbeDegraded
		causes = append(causes, "allocations are too many for the budget, so they are hooked in windows and scaled up, which misses most rare large ones")
		// A power of two changes seldom.
		remedy = fmt.Sprintf("Follow all with --budget %.0f", min(math.Exp2(math.Ceil(math.Log2(100*c.pace.needed))), 100))
	}
	if c.pace.blind {
		causes = append(causes, "live host memory stays as it was when they began")
		if !c.standing.noticed {
			c.standing.noticed = true
			c.Sink.Emit(&recorder.Notice{Time: c.standing.blindFrom, Probe: c.Probe, Text: "Live host memory is not followed from here on, to keep to the budget."})
		}
	}
	switch found := c.allocations.found || c.devices.found; {
	case refusal != nil:
		cause, next := fault.Split(refusal)
		if state, causes, remedy = recorder.ProbeDegraded, append(causes, cause), cmp.Or(remedy, next); !found {
			state = recorder.ProbeUnavailable
		}
	case !found:
		state, causes = recorder.ProbeWaiting, []string{"no process of the job has malloc or CUDA; Go's own heap and a stripped static program's are not seen"}
	}
	c.Status(state, detail, strings.Join(causes, "; "), remedy)
}
