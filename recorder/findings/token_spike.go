package findings

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A spike is measured against the latest calls, since a conversation grows with each.
const (
	spikeFactor, spikeTokens = 5, 1000
	fewestCalls, latestCalls = 3, 9
)

// tokenSpike finds a call of a model with many times the tokens of those before it. It costs its time beyond theirs, and
// so do the next calls while they stay that large, since a conversation is sent again each time.
func tokenSpike(requests []request) (cases []Finding) {
	earlier := map[[2]string][]request{}
	type spike struct {
		index int // in cases
		least int64
		usual time.Duration
	}
	lasting := map[[2]string]spike{}
	for _, r := range requests {
		if r.tokens == 0 {
			continue
		}
		key := [2]string{r.name, r.model}
		latest := earlier[key][max(0, len(earlier[key])-latestCalls):]
		earlier[key] = append(earlier[key], r)
		if s, ok := lasting[key]; ok && r.tokens >= s.least {
			cases[s.index].Cost, cases[s.index].To = cases[s.index].Cost+max(0, r.length()-s.usual), r.to
			continue
		}
		if delete(lasting, key); len(latest) < fewestCalls {
			continue
		}
		usual := slices.SortedFunc(slices.Values(latest), func(a, b request) int { return cmp.Compare(a.tokens, b.tokens) })[len(latest)/2]
		before := max(usual.tokens, latest[len(latest)-1].tokens)
		if least := max(spikeFactor*before, before+spikeTokens); r.tokens >= least {
			lasting[key] = spike{len(cases), least, usual.length()}
			found := lostFrom(r, r,
				fmt.Sprintf("%s used %d tokens, after calls of about %d.", r.name, r.tokens, usual.tokens),
				"Look at what ran just before it: cut a tool's output before it joins the prompt, and limit the answer's tokens.")
			found.Cost = max(0, r.length()-usual.length())
			cases = append(cases, found)
		}
	}
	return cases
}
