package findings

import (
	"fmt"
	"slices"
	"time"

	"xtop/internal/format"
)

// communication charges the transfers that no other work hides. A collective's kernel also waits for the other ranks,
// so the figure is that of the rank which waited least.
func communication(s *scene, p *process) verdict {
	peers := slices.DeleteFunc(s.peers(), func(peer *process) bool { return !peer.measured })
	if !slices.Contains(peers, p) {
		return verdict{}
	}
	least := slices.MinFunc(peers, func(a, b *process) int { return int(a.exposed - b.exposed) })
	v := verdict{
		cost:   least.exposed - least.early,
		advice: "Overlap them with compute (async_op, smaller buckets), or send less (16-bit gradients, accumulation under no_sync); report --view collectives has their sizes and times.",
	}
	exposed, alone := map[string]time.Duration{}, false
	for _, c := range s.whole.members()[processID{p.Host, p.PID}].within(s.interval) {
		if d, known := c.Exposed(); known {
			exposed[c.Op+" of "+format.Bytes(int64(c.Bytes))] += d
		}
		alone = alone || c.Ranks > len(peers)
	}
	v.evidence = fmt.Sprintf("The GPU of %s spent %s in collectives with no other work beside them", p, took(v.cost))
	if chief := chiefly(exposed); chief != "" {
		v.evidence += ", most of all in " + chief
	}
	if v.evidence += "."; alone {
		v.evidence += " That includes any wait for the ranks that are not recorded here."
	}
	return v
}
