package causal

import (
	"slices"
	"strings"
	"sync"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/recorder"
)

// hookTime learns from the samples what the hooks cost the job. Only windows with no debt count, since pauses are in the
// hooks too. It is safe for concurrent use.
type hookTime struct {
	mu      sync.Mutex
	windows []interval // the latest: samples come late
	length  time.Duration
	threads map[int]threadTime
}

type interval struct{ from, to recorder.Time }

type threadTime struct{ all, inHooks time.Duration }

// begin says that a window with no debt is on, until the function that it returns is called. No more than a lease of it
// counts: if xtop stands still, the hooks do nothing after that.
func (h *hookTime) begin() (end func()) {
	const kept = 64
	h.mu.Lock()
	defer h.mu.Unlock()
	from := recorder.Now()
	h.windows = append(h.windows[max(0, len(h.windows)-kept):], interval{from, from.Add(ledger.Lease)})
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		to := min(recorder.Now(), from.Add(ledger.Lease))
		h.windows[len(h.windows)-1].to, h.length = to, h.length+to.Sub(from)
	}
}

func isHook(f recorder.Frame) bool {
	return f.Module == nil && f.Symbol != nil && strings.HasPrefix(f.Symbol.Name, "[xtop")
}

func (h *hookTime) add(s *recorder.Sample) {
	const maxThreads = 8192
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.ContainsFunc(h.windows, func(w interval) bool { return w.from <= s.Time && s.Time < w.to }) {
		return
	}
	if h.threads == nil {
		h.threads = map[int]threadTime{}
	}
	id := s.TID
	if _, known := h.threads[id]; !known && len(h.threads) >= maxThreads {
		id = 0
	}
	t := h.threads[id]
	if t.all += s.Period; slices.ContainsFunc(s.Stack.Frames, isHook) {
		t.inHooks += s.Period
	}
	h.threads[id] = t
}

// share returns the hooks' part of the work. That is done by the threads that they slow by 1%, or if those keep no
// core busy, it includes their waits.
func (h *hookTime) share() float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	var sum threadTime
	for _, t := range h.threads {
		if t.inHooks > t.all/100 {
			sum.all, sum.inHooks = sum.all+t.all, sum.inHooks+t.inHooks
		}
	}
	const fewSamples = 500 * time.Millisecond
	return float64(sum.inHooks) / float64(max(sum.all, h.length, fewSamples))
}
