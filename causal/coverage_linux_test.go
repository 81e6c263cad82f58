package causal

import (
	"strings"
	"testing"
	"time"

	"xtop/internal/target"
)

func TestTimeThatCannotBeSampledIsToldOf(t *testing.T) {
	const ms = time.Millisecond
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
		if !seen.admit(true, m.unsampledShare()) || seen.admit(false, m.unsampledShare()) != (c.warning == "") {
			t.Errorf("%s: the wrong experiments count", name)
		}
		if got := strings.Join(seen.warnings(), ""); !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") {
			t.Errorf("%s: the warning is %q", name, got)
		}
	}
}
