package steps

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder"
)

// A script plays calls, a letter each: "." waits, "=" copies, "$" allocates, and a space is a pause of the host.
// Capitals are the kernels of a second thread.
type script struct {
	*Finder
	events testenv.Events
	now    recorder.Time
}

const callTime, pauseTime = 100 * time.Microsecond, 5 * time.Millisecond

func play(rounds int, round func(i int) string) []*recorder.Span {
	s := &script{now: 1}
	s.Finder = New(7, &s.events)
	for i := range rounds {
		for _, letter := range round(i) {
			if letter == ' ' {
				s.now = s.now.Add(pauseTime)
				continue
			}
			c := Call{Class: map[rune]Class{'.': Wait, '=': Copy, '$': Memory}[letter], What: uint64(letter), TID: 7, Entry: s.now, Exit: s.now.Add(callTime)}
			if letter >= 'A' && letter <= 'Z' {
				c.TID = 8
			}
			s.Add(c)
			s.now = c.Exit
			s.Flush(s.now, false)
		}
		s.Flush(s.now, i == rounds-1)
	}
	return testenv.EventsOf[*recorder.Span](&s.events)
}

func TestStepsAreFound(t *testing.T) {
	layers := strings.Repeat("abc", 24)
	for name, c := range map[string]struct {
		round    func(int) string
		launches string
	}{
		"decode":            {func(int) string { return " e" + layers + "z." }, "74"},
		"one kernel":        {func(int) string { return strings.Repeat("a", 50) + "." }, "50"},
		"graph":             {func(int) string { return " g." }, "1"},
		"never waits":       {func(int) string { return " e" + layers + "o" }, "74"},
		"backward thread":   {func(int) string { return " =e" + layers + strings.ToUpper(layers) + "Zo." }, "74"},
		"long backward":     {func(int) string { return " e" + layers + strings.Repeat("A BC", 20) + "o." }, "74"},
		"allocates at will": {func(i int) string { return " e" + strings.Repeat("$", i%3) + layers + "." }, "73"},
		"logs now and then": {func(i int) string { return " e" + layers + "." + map[bool]string{true: "lm."}[i%10 == 9] }, "73"},
	} {
		const rounds = 200
		steps, usual := play(rounds, c.round), 0
		for i, s := range steps {
			if s.Attributes[0].Value == c.launches {
				usual++
			}
			if s.TID != 7 || i > 0 && s.Start != steps[i-1].End {
				t.Fatalf("%s: step %d is %+v", name, i, s)
			}
		}
		if len(steps) < rounds-25 || len(steps) > rounds || usual < rounds-45 {
			t.Errorf("%s: %d steps, %d of the usual size", name, len(steps), usual)
		}
	}
}

func TestAStepHoldsItsPauseAndItsCalls(t *testing.T) {
	s := play(10, func(int) string { return " $=ab." })[3]
	want := []recorder.Part{{Cause: "launch calls", Time: 2 * callTime}, {Cause: "GPU sync", Time: callTime}, {Cause: "copy calls", Time: callTime}, {Cause: "device memory", Time: callTime}}
	for i, part := range s.Parts {
		if part != want[i] || s.Duration() != pauseTime+5*callTime {
			t.Fatalf("got %+v", s)
		}
	}
}

func TestNoiseHasNoSteps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	if steps := play(3000, func(int) string { return string("abcdef. "[random.IntN(8)]) }); len(steps) > 0 {
		t.Errorf("%d steps", len(steps))
	}
}
