package findings

import "fmt"

const loopRounds = 5

// agentLoop finds a request that is answered once in each of several successive rounds. A round begins with a call of a
// model, so the request is that call itself, or a tool's that the model keeps asking for.
func agentLoop(requests []request) (cases []Finding) {
	type run struct {
		second, last  request
		round, length int
	}
	runs, round := map[string]run{}, 0
	end := func(r run) {
		if r.length >= loopRounds {
			cases = append(cases, lostFrom(r.second, r.last,
				fmt.Sprintf("The same %s was sent in each of %d successive rounds with a model.", r.last.name, r.length),
				"Limit the agent's rounds, and check that each result reaches the model. --bodies shows what is repeated."))
		}
	}
	for _, r := range requests {
		if r.tokens > 0 {
			round++
		}
		if round == 0 || r.failed || r.digest == "" {
			continue
		}
		same := runs[r.digest]
		if same.round != round-1 || r.from < same.last.to {
			end(same)
			same = run{}
		}
		if same.last, same.round, same.length = r, round, same.length+1; same.length == 2 {
			same.second = r
		}
		runs[r.digest] = same
	}
	for _, r := range runs {
		end(r)
	}
	return cases
}
