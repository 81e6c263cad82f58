package causal

import (
	"strings"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/recorder"
)

func TestTimeThatCannotBeSampledIsToldOf(t *testing.T) {
	const ms = time.Millisecond
	found, missed := &recorder.Experiment{Speedup: 50, Length: 100 * ms, Debt: 10 * ms}, &recorder.Experiment{Speedup: 50, Length: 100 * ms}
	control := &recorder.Experiment{Length: 100 * ms}
	for name, c := range map[string]struct {
		process, ticked, stopped time.Duration
		warning                  string
	}{
		"every thread is sampled":          {1900 * ms, 950 * ms, 950 * ms, ""},
		"a job that mostly waits":          {30 * ms, 15 * ms, 0, ""},
		"the worker has ended or is blind": {1100 * ms, 250 * ms, 0, "over 70%"},
		"no thread is sampled":             {1000 * ms, 0, 0, "over 90%"},
	} {
		m := members{tickable: []*thread{{justRan: c.ticked}}, stoppable: []*thread{{justRan: c.stopped}}}
		m.processes = map[*target.Process]*member{nil: {justRan: c.process}}
		var seen coverage
		share := m.unsampledShare()
		if !seen.admit(found, share) || !seen.admit(control, share) || seen.admit(missed, share) != (c.warning == "") {
			t.Errorf("%s: the wrong experiments count", name)
		}
		if got := strings.Join(seen.warnings(), ""); !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") {
			t.Errorf("%s: the warning is %q", name, got)
		}
	}
}
