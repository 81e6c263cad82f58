package ui

import (
	"slices"
	"testing"
	"time"

	"xtop/internal/session/command"
	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/query"
)

// plantedWarps is a recording of testdata/gpu/planted.cu.
func plantedWarps(t *testing.T) *query.Session {
	session, err := query.Open(testenv.Path(t, "testdata/recordings/warps/h200-planted.xtop"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func TestWarpsScreens(t *testing.T) {
	session := plantedWarps(t)
	atBothSizes(t, func(t *testing.T, w, h int, suffix string) {
		s := show(t, w, h, Config{Session: session}).press("4", "G").golden("warps-list" + suffix)
		s.press("enter").want("the last 60% of this kernel runs on 12 of 132 SMs").golden("warps-imbalance" + suffix)
		s.press("esc", "k", "enter", "n").want("Block (17,0,0) takes 9.9x", "block (17,0,0): 200 µs").golden("warps-slow-block" + suffix)
	})
	s := show(t, 120, 30, Config{Session: session}).press("3", "/slow_block", "enter", "enter").want("launch 15, 1 cell = 1.9 µs")
	s.press(",").want("launch 9,").press(".", "w").want("launch 15, 1 cell = 9").press("0", "S", "g", "j").want("> + SM 65")
}

func TestRandomUseOfWarps(t *testing.T) {
	s := show(t, 80, 24, Config{Session: plantedWarps(t)})
	s.press("4", "enter")
	pound(s, 1, func() { s.press("4", "enter") })
}

func TestEnterAsksForAKernelsWarps(t *testing.T) {
	job := newTraining(t, 1).train(2)
	s := show(t, 120, 30, Config{Session: job.follow()})
	s.press("4").want("Press Enter on a kernel in Launches")
	s.press("3", "enter").want("Waiting for a launch of " + gemm)
	report := func(status recorder.WarpStatus) {
		status.Time, status.Kernel = job.now(), gemm
		job.Emit(&status)
		job.train(1)
		s.wait(time.Second)
	}
	report(recorder.WarpStatus{State: recorder.ProbeUnavailable, Cause: "it is \x1b[2Jclosed", Remedy: "Try this."})
	s.want(`cannot be probed: it is \x1b[2Jclosed. Try this.`).press("3", "enter")
	job.Emit(&recorder.WarpTimeline{
		WarpLaunch: recorder.WarpLaunch{
			Time: job.now(), PID: rootPID, Number: 1, Kernel: gemm, SMs: 2, Grid: [3]int{1, 1, 1}, Block: [3]int{64, 1, 1}, Tick: time.Microsecond,
		},
		Warps: []recorder.Warp{{End: 9, SM: 1}, {SM: recorder.LostSM}},
	})
	report(recorder.WarpStatus{State: recorder.ProbeOK})
	s.want("1 block of 2 warps in 9.0 µs", "1 of its 2 warps have no record").press("f")
	ask := command.SampleWarps{Kernel: gemm}
	if want := []command.Command{ask, ask, command.SampleWarps{Kernel: gemm, Stop: true}}; !slices.Equal(s.commands, want) {
		t.Errorf("sent %v, want %v", s.commands, want)
	}
}
