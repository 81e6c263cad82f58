package findings

import (
	"fmt"

	"xtop/internal/format"
	"xtop/recorder"
)

func collections(_ *scene, p *process) verdict {
	sum, chief := p.calls(func(op recorder.Operation) bool { return op.Kind == recorder.CallGC })
	return verdict{
		cost:     p.claim(sum.Time),
		evidence: fmt.Sprintf("Python's garbage collector stopped %s for %s in %s, mostly of %s.", p, took(sum.Time), format.Plural(sum.Count, "collection"), chief.Name),
		advice:   "Call gc.freeze() once the long-lived objects exist, or raise gc.set_threshold().",
	}
}
