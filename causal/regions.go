//go:build unix

package causal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/internal/format"
	"xtop/internal/python"
	"xtop/recorder"
)

// A hooked function costs about 0.1 µs a call, in every window. Above these rates it is sampled instead.
const (
	hottestCandidate = 50_000
	hottestNamed     = 1_000_000
)

// A region is something to speed up.
type region struct {
	spelling
	named  bool // by the user
	number uint32
	hooks  *ledger.Hooked // nil unless its function is hooked
	code   code           // of a sampled native region
	// objects are a Python function's code objects.
	objects map[*member][]uint64
	located bool // since the threads were last armed
	ready   bool
	note    string
	why     string // it is sampled, though it was asked for whole
	idle    int    // experiments in a row in which it never ran
	dropped int    // those in a row that may have missed it, for want of samples
	// smothersAt is the least speed-up at which its pauses have stalled the job, or 0.
	smothersAt int
	// It has run in some experiment, and when it was last tried.
	hasRun bool
	tried  time.Time
}

func (r *region) sampled() bool {
	return r.kind == ownCode || r.kind == sourceLine || r.kind == pythonFunction || r.kind == pythonOwnCode
}

func (s *study) addRegion(text string, named bool) {
	spelt, err := parseRegion(text) // a candidate's name is the target's, and may be anything
	if err == nil && !slices.ContainsFunc(s.regions, func(r *region) bool { return r.text == text }) {
		s.regions = append(s.regions, &region{spelling: spelt, named: named})
	}
}

// hookRegions hooks the functions, all at once, so that no thread is stopped during the experiments. Those that cannot
// be hooked, or turn out too hot or never to be called, are sampled.
func (s *study) hookRegions(ctx context.Context) error {
	var number uint32
	for _, r := range s.regions {
		if r.kind != wholeFunction && r.kind != waitsInFunction {
			continue
		}
		if number == ledger.Functions {
			s.unhook(r, fmt.Sprintf("only %d functions can be hooked", ledger.Functions))
			continue
		}
		var err error
		if r.hooks, err = s.books.HookFunction(number, r.library, r.name); err != nil {
			return err
		}
		r.number, number = number, number+1
		if err := r.hooks.Err(); errors.Is(err, ledger.ErrNotFound) {
			s.unhook(r, "no loaded file has a symbol for it")
		} else if err != nil {
			s.unhook(r, "it cannot be hooked: "+err.Error())
		}
	}
	s.books.End()
	s.checkRates(ctx)
	return ctx.Err()
}

// checkRates looks soon for hot functions, and after some visits for those that are not called.
func (s *study) checkRates(ctx context.Context) {
	const soon = 30 * time.Millisecond
	before, began := s.callCounts(), time.Now()
	for step, wait := range []time.Duration{soon, min(3*s.period, 10*time.Second)} {
		sleep(ctx, wait)
		after, seconds := s.callCounts(), time.Since(began).Seconds()
		for _, r := range s.regions {
			rate := float64(after[r.number]-before[r.number]) / seconds
			switch {
			case r.hooks == nil:
			case rate > hottestNamed || !r.named && rate > hottestCandidate:
				s.unhook(r, "it is called too often to hook")
			case step > 0 && after[r.number] == 0 && !r.named:
				s.unhook(r, "it is seldom called")
			}
		}
	}
}

func (s *study) callCounts() (counts [ledger.Functions]int64) {
	for _, account := range s.books.Accounts() {
		for i, n := range account.Calls {
			counts[i] += n
		}
	}
	return counts
}

// unhook leaves a function to be sampled. A candidate then goes by the name of what is measured.
func (s *study) unhook(r *region, why string) {
	if r.hooks != nil {
		s.books.Unhook(r.hooks)
		r.hooks = nil
	}
	if r.why = why; r.kind != wholeFunction {
		return
	}
	if r.kind = ownCode; !r.named {
		r.text, r.why = "self:"+r.text, ""
	}
}

// locate reports whether a region can be tried, and notes why not.
func (s *study) locate(r *region) bool {
	if r.located {
		return r.ready
	}
	r.located = true
	var missing string
	switch {
	case r.setAside():
		missing = "it does not run"
	case r.refuses(slices.Min(s.plan.Speedups)):
		missing = r.whyRefused()
	case r.kind == waitsInFunction && r.hooks == nil:
		missing = r.why
	case r.kind == gpuKernels && !s.gpu.runs(r.name):
		missing = "no kernel with that in its name has been timed"
	case r.sampled() && len(s.members.tickable)+len(s.members.stoppable) == 0:
		missing = "it must be sampled, and no busy thread can be"
	case r.kind == pythonFunction || r.kind == pythonOwnCode:
		if !s.findCodeObjects(r) {
			missing = "no Python function of that name has been seen running"
		}
	case r.sampled():
		if r.code.extend(r.spelling, s.profile); len(r.code.ranges) == 0 {
			missing = r.code.whyEmpty(r.spelling, r.why)
		}
	}
	r.ready, r.note = missing == "", missing
	switch {
	case r.ready && r.smothersAt > 0:
		r.note = r.whyRefused()
	case r.ready && r.keepsBeingDropped():
		r.note = "its latest experiments were dropped, as some busy threads could not be sampled"
	case r.ready && r.idle >= 2:
		r.note = "it hardly ran during the latest experiments"
	case r.ready && r.why != "":
		r.note = r.why + ", so only its own code counts"
	}
	return r.ready
}

func regionRan(e *recorder.Experiment) bool { return e.Debt > e.Length/1000 }

// regionMissed is never true of a control, which has no debt to tell by.
func regionMissed(e *recorder.Experiment) bool { return e.Speedup > 0 && !regionRan(e) }

func (r *region) noteDebt(e *recorder.Experiment) {
	r.hasRun, r.tried, r.dropped = r.hasRun || regionRan(e), time.Now(), 0
	if r.idle++; !regionMissed(e) {
		r.idle = 0
	}
}

func (r *region) refuses(speedup int) bool { return r.smothersAt > 0 && speedup >= r.smothersAt }

func (r *region) whyRefused() string {
	return fmt.Sprintf("so many threads are in it that a speed-up of %d%% all but stops the job; give a smaller --speedup", r.smothersAt)
}

func (r *region) keepsBeingDropped() bool { return r.dropped >= 3 }

// setAside reports a candidate that does not run. One that has run is tried again, since jobs have phases.
func (r *region) setAside() bool {
	const retryAfter = 5 * time.Second
	return !r.named && r.idle >= 2 && (!r.hasRun || time.Since(r.tried) < retryAfter)
}

// findCodeObjects gives every process the objects that any has been seen with: a forked worker has its parent's.
func (s *study) findCodeObjects(r *region) bool {
	var all []uint64
	own := map[*member][]uint64{}
	for _, p := range s.members.processes {
		if interpreter := s.Stacks.Process(p.Process).Python(); interpreter != nil {
			var tids []int
			if !r.ready {
				tids, _ = p.Threads()
			}
			own[p] = interpreter.CodeObjects(func(name string) bool { return namesPython(r.name, name) }, tids)
			all = append(all, own[p]...)
		}
	}
	for _, earlier := range r.objects {
		all = append(all, earlier...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	for p := range own {
		own[p] = slices.Concat(own[p], all[:min(len(all), ledger.Ranges)])
	}
	r.objects = own
	return len(all) > 0
}

// place tells the ledger where a region is, and returns the plan of its windows.
func (s *study) place(r *region) ledger.Plan {
	s.gpu.update(s, r)
	switch r.kind {
	case wholeFunction:
		return ledger.Plan{Region: ledger.InFunction, Which: r.number}
	case waitsInFunction:
		return ledger.Plan{Region: ledger.WaitsInFunction, Which: r.number}
	case waitsOfClass:
		return ledger.Plan{Region: ledger.WaitsOfClass, Which: uint32(r.class)}
	case gpuKernels:
		return ledger.Plan{Region: ledger.Kernels}
	case ownCode, sourceLine:
		for _, p := range s.members.processes {
			s.books.SetPlace(p.own, python.Layout{}, r.code.in(p))
		}
		return ledger.Plan{Region: ledger.AtAddresses}
	}
	for _, p := range s.members.processes {
		var layout python.Layout
		var ranges []ledger.Range
		if interpreter := s.Stacks.Process(p.Process).Python(); interpreter != nil {
			layout = interpreter.Layout()
			for _, address := range r.objects[p] {
				ranges = append(ranges, ledger.Range{Start: address, End: address + 1})
			}
		}
		s.books.SetPlace(p.own, layout, ranges)
	}
	if r.kind == pythonOwnCode {
		return ledger.Plan{Region: ledger.InPython, Which: 1}
	}
	return ledger.Plan{Region: ledger.InPython}
}

// rate spells a progress point with how often it is visited.
func rate(text string, visits int64, in time.Duration) string {
	return fmt.Sprintf("%s (%s a second)", text, format.Rate(float64(visits)/cmp.Or(in, 1).Seconds()))
}
