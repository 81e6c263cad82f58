package findings

import (
	"cmp"
	"slices"
	"strconv"

	"xtop/recorder"
	"xtop/recorder/query"
)

// maxRequests bounds the memory of one look at a range.
const maxRequests = 1 << 18

// A request is one that the job sent.
type request struct {
	interval
	process             processID
	name, digest, model string
	status              int
	tokens              int64 // in and out; 0 unless it is a call of a model
	failed              bool  // in a way that invites another try
}

// sentRequests returns them by host, each host's in order. An agent may send each from a process of its own.
func (s *scene) sentRequests() (byHost [][]request) {
	hosts, count := map[string]int{}, 0
	s.session.EachSpan(s.filter, func(span query.Span) {
		if span.Kind != recorder.SpanRequest || span.Attribute(recorder.RequestRole) != recorder.RoleClient || count == maxRequests {
			return
		}
		number := func(key string) int64 {
			n, _ := strconv.ParseInt(span.Attribute(key), 10, 48) // what is absent is 0
			return n
		}
		r := request{
			interval: interval{span.Start, span.End}, process: processID{span.Host, span.PID}, name: span.Name,
			digest: span.Attribute(recorder.RequestDigest), model: span.Attribute(recorder.RequestModel), status: int(number(recorder.RequestStatus)),
			tokens: number(recorder.RequestInputTokens) + number(recorder.RequestOutputTokens),
		}
		r.failed = r.status == 0 || r.status == 408 || r.status == 429 || r.status >= 500
		if _, known := hosts[span.Host]; !known {
			hosts[span.Host], byHost = len(byHost), append(byHost, nil)
		}
		byHost[hosts[span.Host]], count = append(byHost[hosts[span.Host]], r), count+1
	})
	for _, requests := range byHost {
		slices.SortFunc(requests, func(a, b request) int { return cmp.Compare(a.from, b.from) })
	}
	return byHost
}

// inRequests makes a rule of a function that gives one host's cases. The costliest is the finding.
func inRequests(cases func([]request) []Finding) func(*scene) []Finding {
	return func(s *scene) (found []Finding) {
		for _, requests := range s.requests() {
			found = append(found, cases(requests)...)
		}
		if len(found) == 0 {
			return nil
		}
		worst := slices.MaxFunc(found, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.Cost, b.Cost), cmp.Compare(b.From, a.From)) })
		if len(found) > 1 {
			worst.Evidence += " It is the costliest of " + strconv.Itoa(len(found)) + " cases."
		}
		worst.From, worst.To = max(worst.From, s.from), min(worst.To, s.to)
		worst.WorstFrom, worst.WorstTo, worst.Cost = worst.From, worst.To, min(worst.Cost, worst.To.Sub(worst.From))
		return []Finding{worst}
	}
}

// lostFrom is a case that costs all the time from one request's start to another's end.
func lostFrom(first, last request, evidence, advice string) Finding {
	return Finding{
		From: first.from, To: last.to, Cost: last.to.Sub(first.from), Host: last.process.host, PID: last.process.pid, Evidence: evidence, Advice: advice,
	}
}
