package findings

import (
	"fmt"
	"time"
)

// Pauses that double from 10 ms give only seven hasty retries.
const stormRetries, hastyPause = 10, time.Second

// retryStorm finds a request that is sent again and again, each time soon after it has failed.
func retryStorm(requests []request) (cases []Finding) {
	runs := map[string][]request{}
	end := func(run []request) {
		if len(run) <= stormRetries {
			return
		}
		first, last, answer := run[0], run[len(run)-1], "no answer"
		if first.status != 0 {
			answer = fmt.Sprint("status ", first.status)
		}
		cases = append(cases, lostFrom(run[1], last,
			fmt.Sprintf("%s got %s, and was tried %d more times in %s, never with a second's pause.", first.name, answer, len(run)-1, took(last.to.Sub(first.to))),
			"Double the pause after each failure, honour Retry-After, and limit the tries. Look for retries in two layers, which multiply."))
	}
	for _, r := range requests {
		run := runs[r.digest]
		if n := len(run); r.digest == "" || n > 0 && r.from < run[n-1].to {
			continue // one that is sent side by side is no retry
		} else if n > 0 && (!run[n-1].failed || r.from.Sub(run[n-1].to) >= hastyPause) {
			end(run)
			run = nil
		}
		runs[r.digest] = append(run, r)
	}
	for _, run := range runs {
		end(run)
	}
	return cases
}
