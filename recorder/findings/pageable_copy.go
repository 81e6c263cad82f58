package findings

import (
	"fmt"
	"strings"
	"time"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

func isPageable(w *query.WorkTotals) bool {
	return w.Kind == recorder.LaunchCopy && strings.HasSuffix(w.Name, "(pageable)")
}

// pageableCopy charges the time of the copies themselves. Their calls also hold the wait for earlier work.
func pageableCopy(_ *scene, p *process) verdict {
	var copied time.Duration
	var bytes int64
	longest := &query.WorkTotals{}
	for _, w := range p.Work {
		if isPageable(w) {
			if copied, bytes = copied+w.Run, bytes+w.Bytes; w.Run > longest.Run {
				longest = w
			}
		}
	}
	if !p.drives {
		return verdict{}
	}
	return verdict{
		cost: p.claim(copied), tid: longest.TID,
		evidence: fmt.Sprintf("%s copied %s from or to pageable memory, which took %s.", p.who(longest.TID), format.Bytes(bytes), took(copied)),
		advice:   "Pin the host's buffers (pin_memory=True), and copy with non_blocking=True in a stream of their own.",
	}
}
