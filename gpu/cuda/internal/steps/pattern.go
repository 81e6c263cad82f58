package steps

import "time"

// A pattern says where a thread's steps begin. Its zero value is none.
type pattern struct {
	pair   int32
	period int  // in calls
	waits  bool // the pair begins with a wait for the GPU
}

// A rhythm is how one pair comes back.
type rhythm struct {
	first, last   int // places among the calls; 0 before there is one
	period, votes int // the most common distance, by a majority vote
	rounds, even  int
	pause         time.Duration // before it, with the wait that it begins with
}

// alike lets the number of kernels in a step vary a little, as it does with the length of a sequence.
func alike(distance, period int) bool { return 50*max(distance-period, period-distance) <= period }

func rhythmsOf(calls []call, pairs int) []rhythm {
	rhythms := make([]rhythm, pairs)
	for i := 1; i < len(calls); i++ {
		r := &rhythms[calls[i].pair]
		switch distance := i - r.last; {
		case r.last == 0:
			r.first = i
		case r.votes == 0:
			r.period, r.votes = distance, 1
		case alike(distance, r.period):
			r.votes++
		default:
			r.votes--
		}
		r.last = i
	}
	for i := 1; i < len(calls); i++ {
		r, before := &rhythms[calls[i].pair], &calls[i-1]
		if i != r.first {
			if r.rounds++; alike(i-r.last, r.period) {
				r.even++
			}
			if r.pause += calls[i].entry.Sub(before.exit); before.class == Wait {
				r.pause += before.exit.Sub(before.entry)
			}
		}
		r.last = i
	}
	return rhythms
}

// steady reports whether the rhythm could be that of steps, and has not stopped.
func (r *rhythm) steady(calls []call) bool {
	return r.rounds >= fewestRounds && 10*r.even >= 7*r.rounds && r.period > 1 && len(calls)-r.last <= 2*r.period &&
		calls[r.last].entry.Sub(calls[r.first].entry) >= time.Duration(r.rounds)*shortestStep
}

// findPattern keeps the old pattern unless one of another length is better, so that steps go on beginning in one place.
func findPattern(calls []call, pairs int, old pattern) pattern {
	rhythms := rhythmsOf(calls, pairs)
	var best pattern
	for pair := range rhythms {
		r := &rhythms[pair]
		if !r.steady(calls) {
			continue
		}
		p := pattern{pair: int32(pair), period: r.period, waits: calls[r.last-1].class == Wait}
		var better bool
		switch rival := &rhythms[best.pair]; {
		case best.period == 0:
			better = true
		case p.waits != best.waits:
			better = p.waits
		case alike(p.period, best.period):
			better = r.pause/time.Duration(r.rounds) > rival.pause/time.Duration(rival.rounds)
		default:
			better = p.period < best.period == p.waits
		}
		if better {
			best = p
		}
	}
	if best.period == 0 || old.period > 0 && old.waits == best.waits && rhythms[old.pair].steady(calls) && alike(rhythms[old.pair].period, best.period) {
		return old
	}
	return best
}
