package latency

import (
	"math"
	"slices"
	"time"

	"xtop/recorder"
)

// Windows give a rough count of a job that works in bursts. Where the kernel counts an operation anyway, its count
// holds, and what was sampled only shares it out.

// A counter is one of the kernel's: of an operation in a process.
type counter struct {
	pid uint32
	op  uint16
}

// A sharer rounds shares so that their sum stays right.
type sharer struct {
	sum   float64
	given int64
}

func (s *sharer) take(share float64) int64 {
	before := s.given
	s.sum += share
	s.given = int64(math.Round(s.sum))
	return s.given - before
}

// sampled returns how many cases the interval's cells hold of the operations below ops.
func (s *Summary) sampled(ops int) map[counter]int64 {
	counts := map[counter]int64{}
	for _, c := range s.cells {
		if int(c.Op) < ops {
			counts[counter{c.PID, c.Op}] += c.Count
		}
	}
	return counts
}

// match makes the interval's cells stand for counts, which are no less than those that were sampled. Where no case was
// sampled, a count has no object and no times.
func (s *Summary) match(counts, sampled map[counter]int64) {
	sharers := map[counter]sharer{}
	for i := range s.cells {
		c := &s.cells[i]
		if key := (counter{c.PID, c.Op}); sampled[key] > 0 {
			shares := sharers[key]
			c.standsFor = shares.take(float64(c.Count) * float64(counts[key]) / float64(sampled[key]))
			c.Total = time.Duration(float64(c.Total) * float64(c.standsFor) / float64(max(c.Count, 1)))
			sharers[key] = shares
		}
	}
	for key, n := range counts {
		if sampled[key] == 0 && n > 0 {
			s.cells = append(s.cells, namedCell{Key: Key{PID: key.pid, Op: key.op, Bucket: Untimed}, standsFor: n})
		}
	}
}

func sum(counts map[counter]int64) (total int64) {
	for _, n := range counts {
		total += n
	}
	return total
}

var notSampled = recorder.Stack{Frames: []recorder.Frame{{Symbol: &recorder.Symbol{Kind: recorder.FrameNative, Name: "[not sampled]"}}}}

// matchAmounts makes the weights of an interval's stacks add up to counts, of which seen cases were in its window.
// A stack that was taken for itself alone is sure, so it is the others that make up the cases in the window.
func matchAmounts(picks []recorder.Amount, counts map[counter]int64, seen int64, end recorder.Time, kind recorder.AmountKind) []recorder.Amount {
	if len(picks) == 0 {
		for key, n := range counts {
			picks = append(picks, recorder.Amount{Time: end, PID: int(key.pid), TID: int(key.pid), Kind: kind, Value: n, Stack: notSampled})
		}
	} else {
		var sure, weights float64 = 1, 0
		for _, a := range picks {
			weights += float64(a.Value)
		}
		n, window := float64(len(picks)), float64(max(seen, int64(len(picks))))
		if weights == n {
			sure = 0
		}
		var shares sharer
		scale := float64(sum(counts)) / window
		for i, a := range picks {
			picks[i].Value = shares.take(scale * (sure + (float64(a.Value)-sure)*(window-sure*n)/(weights-sure*n)))
			picks[i].Sampled = picks[i].Value > 1
		}
	}
	return slices.DeleteFunc(picks, func(a recorder.Amount) bool { return a.Value == 0 })
}
