//go:build unix

package causal

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/internal/experiments"
	"xtop/internal/fault"
	"xtop/internal/gain"
	"xtop/recorder"
)

const (
	lookEvery   = time.Second // at the job's processes and threads
	surveyStep  = 50 * time.Millisecond
	suggestFrom = 2 * time.Second
	restAfter   = time.Second // of idleness
)

const surveying = "the job is being surveyed"

// A study is the experiments of one plan.
type study struct {
	experiments.Config
	plan    experiments.Plan
	profile *profile
	books   *ledger.Ledger
	members members
	clocks  clocks
	backend backend
	gpu     gpu
	trust   trust
	points  []*watched
	regions []*region
	chooser *chooser
	period  time.Duration // between visits, lately
	looked  time.Time
	// idleSince is zero while experiments are being made.
	idleSince time.Time
	hookShare float64 // of a unit of work
	coverage  coverage

	state, published recorder.Study
	failed           bool
}

func newStudy(config experiments.Config, plan experiments.Plan) *study {
	return &study{
		Config: config, plan: plan, idleSince: time.Now(), profile: newProfile(), backend: portable{},
		chooser: newChooser(plan.Speedups, rand.New(rand.NewPCG(rand.Uint64(), 0))),
		state:   recorder.Study{Progress: plan.Label(), Latency: plan.Until != "", Headline: plan.Speedups[0], Running: true},
	}
}

func (s *study) run(ctx context.Context) (err error) {
	s.explain(surveying, "")
	for s.Job.Root.Held() && ctx.Err() == nil {
		sleep(ctx, time.Millisecond)
	}
	if s.books, err = ledger.Open(s.Job); err != nil {
		return err
	}
	if err := s.look(ctx); err != nil {
		return err
	}
	if err := s.watchPoints(); err != nil {
		return err
	}
	if err := s.awaitProgress(ctx); err != nil {
		return err
	}
	if err := s.members.unseen(); err != nil {
		return err
	}
	if err := s.chooseRegions(ctx); err != nil {
		return err
	}
	if s.hookShare, err = s.weighHooks(ctx); err != nil {
		return err
	}
	s.chooseBackend()
	for err == nil {
		err = s.experiment(ctx)
	}
	return err
}

func (s *study) close() error {
	s.backend.close()
	for _, w := range s.points {
		if w.calls != nil {
			w.calls.Close()
		}
	}
	if s.books == nil {
		return nil
	}
	return s.books.Close()
}

// sleep reports whether ctx has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}

// look catches up with the job, if that is due.
func (s *study) look(ctx context.Context) error {
	if time.Since(s.looked) < lookEvery {
		return ctx.Err()
	}
	if err := s.members.refresh(s.Job, s.books); err != nil {
		return err
	}
	if err := s.books.Unfollowed(); err != nil && s.looked.IsZero() && len(s.members.processes) == 1 {
		return err
	}
	s.trust.update(&s.members, s.books, s.idleSince.IsZero())
	s.looked = time.Now()
	return ctx.Err()
}

// idle says that no experiment can be made. If that lasts, the job is rid of the hooks that slow it.
func (s *study) idle() {
	if s.idleSince.IsZero() {
		s.idleSince = time.Now()
	} else if time.Since(s.idleSince) > restAfter {
		s.books.Rest()
	}
}

// wake puts the hooks back.
func (s *study) wake() error {
	if !s.books.Resting() {
		return nil
	}
	err := s.books.Wake()
	for _, p := range s.members.processes {
		p.markFiles(s.books)
	}
	return err
}

// A survey is a window without a region, in which the job is only watched.
type survey struct {
	ledger.Reading
	since ledger.Reading // the start of the part that counts
}

func (v survey) length() time.Duration { return v.Elapsed - v.since.Elapsed }
func (v survey) visits() int64         { return v.Visits - v.since.Visits }

// watch lets a survey go on for a step.
func (s *study) watch(ctx context.Context, v *survey) error {
	sleep(ctx, surveyStep)
	v.Reading = s.books.Read()
	s.gpu.update(s, nil)
	return s.look(ctx)
}

// awaitProgress returns once the progress point is being visited. Meanwhile it says what is missing.
func (s *study) awaitProgress(ctx context.Context) error {
	const enough = 3
	s.books.Begin(ledger.Plan{Survey: true})
	var v survey
	s.idleSince = time.Now()
	for next := suggestFrom; v.Visits < enough || s.state.Latency && v.Departures == 0; {
		s.idle()
		if err := s.watch(ctx, &v); err != nil {
			return err
		}
		if v.Elapsed < next {
			continue
		}
		next += min(next, 30*time.Second)
		if err := s.wake(); err != nil {
			return err
		}
		s.state.Suggestions = s.suggest(ctx, v.Reading)
		s.profile.forgetStacks() // they may be of a program's start-up
		if len(s.points) == 0 {
			return fault.New("Name one with --progress", "there is no progress point to count")
		}
		cause, remedy := s.whyNoProgress(v.Reading)
		s.explain(cause, remedy)
	}
	s.profile.forgetStacks()
	s.state.Suggestions = nil
	s.explain(surveying, "")
	return s.wake()
}

// awaitVisits returns once a job that has stalled is at work again, perhaps at another pace.
func (s *study) awaitVisits(ctx context.Context) error {
	const enough = 2
	s.explain(fmt.Sprintf("%s is no longer being reached", s.plan.Label()), "Keep the program under load")
	s.books.Begin(ledger.Plan{})
	defer s.books.End()
	var v survey
	for v.since.Visits == 0 || v.visits() < enough {
		s.idle()
		if err := s.watch(ctx, &v); err != nil {
			return err
		}
		if v.since.Visits == 0 {
			v.since = v.Reading
		}
	}
	s.period = (v.VisitedReal - v.since.VisitedReal) / time.Duration(v.visits())
	return nil
}

// chooseRegions profiles the job at work, and prepares the regions.
func (s *study) chooseRegions(ctx context.Context) error {
	automatic := len(s.plan.Regions) == 0 || s.plan.AlsoCandidates
	v := survey{since: s.books.Read()}
	for v.Reading = v.since; !s.surveyed(v, automatic); {
		if err := s.watch(ctx, &v); err != nil {
			return err
		}
	}
	s.period = v.length() / time.Duration(max(1, v.visits()))
	s.trust.survey(v)
	s.trust.isGo = s.profile.has("runtime.goexit")
	for _, text := range s.plan.Regions {
		s.addRegion(text, true)
	}
	if automatic {
		for _, text := range slices.Concat(s.profile.codeCandidates(), s.profile.kernelCandidates(), waitCandidates(v)) {
			s.addRegion(text, false)
		}
	}
	if len(s.regions) == 0 {
		return fault.New("Name one with --region", "the profile shows no region to try")
	}
	return s.hookRegions(ctx)
}

func (s *study) surveyed(v survey, automatic bool) bool {
	const shortest, usual, longest, samples = 200 * time.Millisecond, 1200 * time.Millisecond, 6 * time.Second, 100
	switch length := v.length(); {
	case v.visits() < 2 || length < shortest:
		return false
	case length > longest:
		return true
	case s.gpu.untimed():
		return false
	default:
		return !automatic || length > 2*usual || length > usual && s.profile.stackCount() >= samples
	}
}

// waitCandidates returns the classes of waits that took a fair part of the survey. Idle threads seldom end theirs.
func waitCandidates(v survey) []string {
	var candidates []candidate
	for class, name := range waitClasses {
		candidates = append(candidates, candidate{"wait:" + name, float64(v.Waited[class]-v.since.Waited[class]) / float64(v.length())})
	}
	return heaviest(candidates, 0.05, len(candidates))
}

// experiment measures one trial and its baseline, in a random order.
func (s *study) experiment(ctx context.Context) error {
	if err := s.look(ctx); err != nil {
		return err
	}
	s.arm(ctx)
	ready, putOff := s.readyRegions()
	if len(ready) == 0 {
		if !putOff { // which is soon over, and needs the hooks to see the next objection
			s.explain("no region can be tried", "Name another with --region")
			s.idle()
		}
		sleep(ctx, lookEvery/4)
		s.gpu.update(s, nil) // a kernel may have been timed by now
		return ctx.Err()
	}
	s.idleSince = time.Time{}
	if err := s.wake(); err != nil {
		return err
	}
	t := s.chooser.next(ready)
	r := s.regions[t.region]
	if r.refuses(t.speedup) {
		return nil
	}
	e, err := s.measurePair(ctx, r, t.speedup)
	switch baseline, trial, ok := e.Costs(); {
	case errors.Is(err, errSmothered):
		r.smothersAt, r.located = t.speedup, false
	case errors.Is(err, errStalled):
		return s.awaitVisits(ctx)
	case err != nil:
		s.publish() // a region may have a new note
		return s.fallBack(err)
	case ok && r.sampled() && !s.coverage.admit(&e, s.members.unsampledShare()):
		r.dropped, r.tried = r.dropped+1, time.Now()
	case ok:
		s.chooser.effects[t] = append(s.chooser.effects[t], gain.Effect(baseline, trial))
		r.noteDebt(&e)
		s.Sink.Emit(&e)
	}
	s.explain("", "")
	return nil
}

// readyRegions returns those that can be tried now, and whether any has to wait for a better chance of samples.
func (s *study) readyRegions() (ready []int, putOff bool) {
	for i, r := range s.regions {
		if r.sampled() && s.members.awaitsTicks() || r.keepsBeingDropped() && time.Since(r.tried) < lookEvery {
			putOff = true
		} else if s.locate(r) {
			ready = append(ready, i)
		}
	}
	return ready, putOff
}

func (s *study) explain(note, remedy string) {
	s.state.Note, s.state.Remedy = note, remedy
	s.publish()
}

// publish emits the study's state, and the probe's, if they have changed.
func (s *study) publish() {
	state := s.state
	if state.Backend = s.plan.Backend; s.trust.fellBack != nil {
		state.Backend = experiments.Portable
	}
	state.Crowded = s.trust.load.crowded()
	state.Warnings = slices.Concat(s.trust.warnings(), s.members.warnings(), s.coverage.warnings(), s.gpu.warnings(), overheadWarnings(s.hookShare))
	for _, r := range s.regions {
		if r.named || r.ready || !r.tried.IsZero() {
			state.Regions, state.RegionNotes = append(state.Regions, r.text), append(state.RegionNotes, r.note)
		}
	}
	if reflect.DeepEqual(state, s.published) {
		return
	}
	s.published, state.Time = state, recorder.Now()
	s.Sink.Emit(&state)

	status := recorder.ProbeStatus{Time: state.Time, Name: recorder.CausalProbe, Cause: state.Note, Remedy: state.Remedy}
	switch {
	case s.failed:
		status.State = recorder.ProbeUnavailable
	case !state.Running:
		status.State, status.Cause, status.Remedy = recorder.ProbeOff, "the experiments have ended", ""
	case state.Note != "":
		status.State = recorder.ProbeWaiting
	case len(state.Warnings) > 0:
		status.State, status.Detail, status.Cause = recorder.ProbeDegraded, "experimenting", state.Warnings[0]
	default:
		status.State, status.Detail = recorder.ProbeOK, "experimenting"
	}
	s.Sink.Emit(&status)
}
