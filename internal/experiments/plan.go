//go:build unix

// Package experiments is how a session asks for causal experiments. Package causal makes them. It registers itself here,
// because whatever it exported would be public, and would be of no use without a session.
package experiments

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// The back ends, which hold threads back.
const (
	Portable = "portable"
	SchedExt = "sched-ext"
)

// Limits of a Plan.
const (
	MaxSpeedup = 95
	maxRegions = 64
)

// A Plan says what experiments to make. docs/causal.md has the spelling of points and regions.
type Plan struct {
	// Progress is the point whose visits are the unit of work. Without one, likely points are only suggested.
	Progress string
	// Until, if set, is a second point: the latency from Progress to it is measured in place of throughput.
	Until string
	// Regions are tried. If there are none, or with AlsoCandidates, so are candidates from the profile.
	Regions        []string
	AlsoCandidates bool
	// Speedups are the percentages of a region's time to remove. Regions are ranked by the first.
	Speedups []int
	Backend  string
	// Window is the least time for which an experiment is measured.
	Window time.Duration
}

// Check says what is wrong with the plan itself.
func (p Plan) Check() error {
	switch {
	case p.Until != "" && p.Progress == "":
		return errors.New("a latency needs a progress point to begin at")
	case p.Until != "" && p.Until == p.Progress:
		return fmt.Errorf("a latency needs two different points, such as %s and ret:%[1]s", p.Progress)
	case len(p.Regions) > maxRegions:
		return fmt.Errorf("%d regions are the most that can be tried", maxRegions)
	case slices.ContainsFunc(p.Speedups, func(s int) bool { return s < 0 || s > MaxSpeedup }):
		return fmt.Errorf("a speed-up is from 0 to %d%%", MaxSpeedup)
	case p.Backend != "" && p.Backend != Portable && p.Backend != SchedExt:
		return fmt.Errorf("there is no back end named %q", p.Backend)
	}
	return collector.CheckSpelling(p)
}

func (p Plan) withDefaults() Plan {
	if len(p.Speedups) == 0 {
		p.Speedups = []int{50, 25, 75}
	}
	p.Backend, p.Window = cmp.Or(p.Backend, Portable), cmp.Or(p.Window, 100*time.Millisecond)
	return p
}

// Label names the unit of work.
func (p Plan) Label() string {
	if p.Until == "" {
		return p.Progress
	}
	return p.Progress + " to " + p.Until
}
