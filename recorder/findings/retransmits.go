package findings

import (
	"fmt"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
)

// Linux's shortest timeouts, for data and for the opening of a connection.
const dataTimeout, openingTimeout = 200 * time.Millisecond, time.Second

// retransmits charges each one a timeout, as far as a thread did wait on the network.
func retransmits(_ *scene, p *process) verdict {
	all, chief := p.calls(func(op recorder.Operation) bool { return op.Kind == recorder.CallRetransmit })
	openings, _ := p.calls(func(op recorder.Operation) bool {
		return op.Kind == recorder.CallRetransmit && strings.Contains(op.Name, "SYN")
	})
	t, d := p.most(recorder.WaitNetwork.Cause(), recorder.WaitPoll.Cause())
	v := verdict{
		cost: p.claim(min(d, time.Duration(all.Count-openings.Count)*dataTimeout+time.Duration(openings.Count)*openingTimeout)), tid: t.TID,
		evidence: fmt.Sprintf("%s waited %s on the network while TCP sent %s again, mostly on %s.", p.who(t.TID), took(d), format.Plural(all.Count, "segment"), chief.Detail),
		advice:   "Look for drops on that path: nstat, ip -s link, and the switch's counters.",
	}
	if 2*openings.Count > all.Count {
		v.advice = "Connections are opened more than once: look at the server's listen backlog (ss -lt, net.core.somaxconn)."
	}
	return v
}
