package counters

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"xtop/internal/target"
)

const (
	maxCounted = 16  // threads at a time
	maxScanned = 128 // a second
)

type activity struct {
	tid      int
	ran      time.Duration
	switches int64
}

// A census finds the threads that have lately run.
type census struct {
	last map[int]activity
	busy []activity
	turn int
}

// busiest returns what the most active threads have done since they were last looked at.
func (c *census) busiest(job *target.Job) []activity {
	var found, unread []activity
	seen := map[int]activity{}
	// In a job of very many threads, the quiet ones are looked at in turns.
	turns := len(c.last)/maxScanned + 1
	c.turn++
	for _, p := range job.Processes() {
		tids, _ := p.Threads()
		for _, tid := range tids {
			before, known := c.last[tid]
			wasBusy := slices.ContainsFunc(c.busy, func(a activity) bool { return a.tid == tid })
			if known && !wasBusy && (tid+c.turn)%turns != 0 {
				seen[tid] = before
				continue
			}
			now := activity{tid: tid}
			text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/schedstat", p.PID, tid))
			var waited int64
			if _, err := fmt.Sscan(string(text), &now.ran, &waited, &now.switches); err != nil {
				unread = append(unread, now) // the kernel keeps no such figures
				continue
			}
			if seen[tid] = now; now.ran > before.ran {
				found = append(found, activity{tid, now.ran - before.ran, now.switches - before.switches})
			}
		}
	}
	slices.SortFunc(found, func(a, b activity) int { return cmp.Compare(b.ran, a.ran) })
	found = append(found, unread...)
	c.last, c.busy = seen, found[:min(len(found), maxCounted)]
	return c.busy
}
