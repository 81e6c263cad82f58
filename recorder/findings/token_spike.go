package findings

import (
	"cmp"
	"fmt"
	"slices"
)

// A spike is measured against the latest calls, since a conversation grows with each.
const (
	spikeFactor, spikeTokens = 5, 1000
	fewestCalls, latestCalls = 3, 9
)

// tokenSpike finds a call of a model with many times the tokens of those before it. It costs its time beyond theirs.
func tokenSpike(requests []request) (cases []Finding) {
	earlier := map[[2]string][]request{}
	for _, r := range requests {
		if r.tokens == 0 {
			continue
		}
		key := [2]string{r.name, r.model}
		latest := earlier[key][max(0, len(earlier[key])-latestCalls):]
		earlier[key] = append(earlier[key], r)
		if len(latest) < fewestCalls {
			continue
		}
		usual := slices.SortedFunc(slices.Values(latest), func(a, b request) int { return cmp.Compare(a.tokens, b.tokens) })[len(latest)/2]
		if before := max(usual.tokens, latest[len(latest)-1].tokens); r.tokens >= max(spikeFactor*before, before+spikeTokens) {
			spike := lostFrom(r, r,
				fmt.Sprintf("%s used %d tokens, after calls of about %d.", r.name, r.tokens, usual.tokens),
				"Look at what ran just before it: cut a tool's output before it joins the prompt, and limit the answer's tokens.")
			spike.Cost = max(0, r.length()-usual.length())
			cases = append(cases, spike)
		}
	}
	return cases
}
