package causal

import (
	"errors"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"xtop/causal/internal/ledger"
	"xtop/engine"
	"xtop/internal/experiments"
	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

// A halfTaker fails after it has taken some threads.
type halfTaker struct {
	portable
	holds bool
}

func (b *halfTaker) take() error {
	b.holds = true
	return errors.New("a thread was refused")
}

func (b *halfTaker) release() { b.holds = false }

func TestAFailedTakeIsReleased(t *testing.T) {
	taker := &halfTaker{}
	s := &study{books: &ledger.Ledger{}, backend: taker}
	if _, err := s.measurePair(t.Context(), &region{}, 50); err == nil || taker.holds {
		t.Errorf("the error is %v, and the back end has threads: %v", err, taker.holds)
	}
}

func TestAnExperimentWithoutItsTicksDoesNotCount(t *testing.T) {
	job, err := target.NewJob(testenv.Start(t, exec.Command(testenv.Compile(t, "gcc", "causal/jobs.c", "-O2", "-pthread"), "serial")).PID)
	if err != nil {
		t.Fatal(err)
	}
	s := newStudy(experiments.Config{Job: job}, experiments.Plan{Speedups: []int{50}, Window: time.Millisecond})
	if s.books, err = ledger.Open(job); err != nil {
		t.Fatal(err)
	}
	defer s.close() //nolint:errcheck // the program is about to end
	_, err = s.books.Watch(engine.Site{Kind: engine.Entry, Name: "done"}, ledger.Arrival)
	if err = errors.Join(err, s.members.refresh(job, s.books)); err != nil {
		t.Fatal(err)
	}
	s.members.tickable, s.members.armed = slices.Collect(maps.Values(s.members.threads)), true
	for _, thread := range s.members.tickable {
		thread.setFit(true)
	}
	s.members.sorted()[0].lapses-- // as if xtop had stood still since it chose them
	s.addRegion("self:serve", true)
	r := s.regions[0]
	r.code.ranges = map[*recorder.Module][]ledger.Range{{}: nil} // as if a sample had fallen in it
	testenv.Eventually(t, "some windows", func() bool {
		_, err = s.measurePair(t.Context(), r, 50)
		return err == nil || r.keepsBeingDropped()
	})
	if !errors.Is(err, errLapsed) || s.members.armed {
		t.Errorf("the error is %v, and the threads are still armed: %v", err, s.members.armed)
	}
	if !s.locate(r) || !strings.Contains(r.note, "dropped") {
		t.Errorf("the region's note is %q", r.note)
	}
}

func TestACandidateThatHasRunIsTriedAgain(t *testing.T) {
	for _, debt := range []time.Duration{0, time.Second} {
		var r region
		for _, debt := range []time.Duration{debt, 0, 0} {
			r.noteDebt(&recorder.Experiment{Speedup: 50, Length: 2 * time.Second, Debt: debt})
		}
		r.tried = time.Now().Add(time.Minute)
		atFirst := r.setAside()
		if r.tried = time.Now().Add(-time.Minute); !atFirst || r.setAside() != (debt == 0) {
			t.Errorf("after a debt of %v it is set aside: %v, and a minute later %v", debt, atFirst, r.setAside())
		}
	}
}
