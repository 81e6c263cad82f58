package ui

import (
	"math"
	"slices"
	"testing"
	"time"

	"xtop/internal/session/command"
	"xtop/recorder"
)

// experiments adds a study whose regions take the given shares of a step.
func (s *script) experiments() {
	regions := []string{"py:decode_jpeg", "gpu:gemm_bf16_128x128", "huff_decode", "parse.c:88", "resize\x1b[2J"}
	s.Emit(&recorder.Study{
		Time: s.now(), Progress: "py:train_step", Backend: "portable", Headline: 50, Running: true, Regions: regions,
		RegionNotes: []string{3: "loader has no line table", 4: ""}, Warnings: []string{"the machine is too busy to trust the result"},
	})
	s.Emit(&recorder.ProbeStatus{Name: recorder.CausalProbe, State: recorder.ProbeOK, Detail: "experimenting"})
	for i, share := range []float64{0.4, 0, -0.2} {
		for run := range 60 {
			speedup := []int{25, 50, 75}[run%3]
			period := (1 - share*float64(min(speedup, 50))/100) * math.Exp(0.04*s.random.NormFloat64())
			s.Emit(&recorder.Experiment{
				Time: s.now(), Progress: "py:train_step", Region: regions[i], Speedup: speedup,
				BaselineUnits: 10, BaselineTime: time.Second, Units: 10, VirtualTime: time.Duration(period * float64(time.Second)),
			})
		}
	}
}

func TestCausalScreens(t *testing.T) {
	job := newTraining(t, 2)
	job.experiments()
	job.train(1)
	session := job.follow()
	atBothSizes(t, func(t *testing.T, w, h int, suffix string) {
		s := show(t, w, h, Config{Session: session}).press("5")
		s.want("helps", "no effect", "contention: faster makes it worse", "too few runs", "too busy").golden("causal" + suffix)
		s.press("enter").golden("causal-curve" + suffix)
	})
	s := show(t, 100, 30, Config{Session: session}).press("5", "/parse", "enter").want("has no line table", "not huff_decode")
	s.press("e", "esc", "2", "/huff_decode", "enter", "e")
	if want := []command.Command{command.StopExperiments{}, command.StartExperiments{Region: "huff_decode"}}; !slices.Equal(s.commands, want) {
		t.Errorf("sent %v", s.commands)
	}
}

func TestExperimentsStartOnlyWhenAskedFor(t *testing.T) {
	s := show(t, 100, 30, Config{Session: newTraining(t, 1).train(1).follow()})
	s.press("5").want("needs a unit of work to count").press("2", "/load_batch", "enter", "e").want("Counting py:load_batch")
	if want := []command.Command{command.StartExperiments{Progress: "py:load_batch"}}; !slices.Equal(s.commands, want) {
		t.Errorf("sent %v", s.commands)
	}
}
