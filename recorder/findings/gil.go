package findings

import (
	"fmt"

	"xtop/recorder"
)

func gil(_ *scene, p *process) verdict {
	t, d := p.most(recorder.WaitGIL.Cause())
	if 4*d < t.Wall() && 20*t.Running < t.Wall() { // a heartbeat that is a switch interval late holds nothing up
		return verdict{}
	}
	// Threads that wait while another collects have that to thank.
	collected, _ := p.calls(func(op recorder.Operation) bool { return op.Kind == recorder.CallGC })
	v := verdict{
		cost: p.claim(d - collected.Time), tid: t.TID, evidence: fmt.Sprintf("%s waited %s for the GIL", p.who(t.TID), took(d)),
		advice: "Move the other threads' Python work to another process; the holder's CPU samples show what it is.",
	}
	if holder := chiefly(t.Blame[recorder.WaitGIL.Cause()]); holder != "" {
		v.evidence += ", mostly held by " + holder
	}
	v.evidence += "."
	return v
}
