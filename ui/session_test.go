package ui

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"

	"xtop/internal/fault"
	"xtop/internal/session/command"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/ui/internal/data"
)

func TestFirstGraphComesWithTheFirstSample(t *testing.T) {
	job := newScript(t, "toy")
	s := show(t, 80, 24, Config{Session: job.follow()}).want("Waiting for the first")
	job.sample(rootPID, rootPID, 1, "main")
	job.pass(eagerInterval)
	s.wait(eagerInterval).want("▏main")
	if next := s.timers[0].at.Sub(s.clock); next != frameInterval {
		t.Errorf("the next frame is due in %v, want %v", next, frameInterval)
	}
}

func TestKeysDoNotWaitForAQuery(t *testing.T) {
	s := show(t, 80, 24, Config{Session: newTraining(t, 0).train(1).replay()})
	_, query := s.model.Update(tea.KeyPressMsg{Code: 'i', Text: "i"})
	s.press("j").want(">_start", "not inverted")
	s.press("r").run(query)
	s.want("inverted, recursion folded")
}

func TestPauseFreezesTheViewAndSendsNothing(t *testing.T) {
	job := newTraining(t, 1).train(3)
	s := show(t, 160, 48, Config{Session: job.follow()}).press("space").want("PAUSED 00:03", "still collecting")
	frozen := s.text()
	s.outside = nil
	job.train(2)
	if s.wait(time.Minute); s.text() != frozen || len(s.outside) > 0 || len(s.timers) > 0 {
		t.Errorf("while paused the screen sent %v and became:\n%s", s.outside, s.text())
	}
	s.press("t").want("PAUSED 00:04", "800 samples")
	s.press("space").want("LIVE 00:05", "1,000 samples")
}

func TestReplayPlaysSeeksAndMarks(t *testing.T) {
	s := show(t, 132, 40, Config{Session: newTraining(t, 0).train(60).replay()}).want("all 60 s, 12,000 samples", "paused, 1x")
	s.press("space", ">>").wait(2*time.Second).want("REPLAY 00:09", "playing, 4x")
	s.press("]]]").want("00:09 to 00:39, 6,000 samples")
	s.press("T").want("REPLAY 00:38", "paused").press("w").want("00:28 to 00:38").press("ss").want("00:00 to 00:38")
	s.press("m", "[", "m").want("00:28 to 00:38, 2,000 samples")
	s.press(":goto 55", "enter", "space").wait(time.Minute).want("REPLAY 01:00", "paused")

	// The axis has 120 cells from column 6: two a second.
	_, y := s.find("●")
	s.click(6+29, y).want("REPLAY 00:15")
	s.send(tea.MouseClickMsg{X: 6 + 20, Y: y, Button: tea.MouseLeft}).send(tea.MouseReleaseMsg{X: 6 + 29, Y: y}).want("00:10 to 00:15, 1,000 samples")
	s.send(tea.MouseWheelMsg{Button: tea.MouseWheelUp, Mod: tea.ModCtrl}).want("00:13 to 00:15")
}

func TestConfigSetsTheFirstFilterAndRange(t *testing.T) {
	f := query.Filter{From: origin.Add(2 * time.Second), To: origin.Add(6 * time.Second), Ranks: []int{1}}
	s := show(t, 160, 48, Config{Session: newTraining(t, 16).train(8).replay(), Filter: f, GPUs: []int{2, 3}})
	s.want("only rank 1", "00:02 to 00:06, 200 samples", "GPU2 H100", "GPU3 H100", "not GPU0")
}

func TestSixteenGPUsFitASmallScreen(t *testing.T) {
	show(t, 80, 24, Config{Session: newTraining(t, 16).train(2).follow()}).
		press(":gpu 11", "enter").want("GPU0-15 ▇▄█▅▂▆▃▇▄█▅▂▆▃▇▄  GPU11 ", "61/80 GiB", "RSS 9.1 GiB").
		want("not probes").press("ctrl+e").want("probes  cpu ok")
}

func TestFilterList(t *testing.T) {
	s := show(t, 160, 48, Config{Session: newTraining(t, 1).train(2).follow()}).press("6", "p")
	x, y := s.find("pt_autograd_0")
	s.click(x, y).click(x, y).press("1").want("only thread 48214", "80 samples", "not load_batch")
	s.press("esc").want("400 samples")
	if s.press("p", "j", "enter"); !s.asked(tea.QuitMsg{}) || !s.model.(*model).result.PickAnother {
		t.Error("choosing to detach did not ask for the picker")
	}
}

func TestMouse(t *testing.T) {
	s := showStacks(t, 100, 24, split)
	x, y := s.find("w30")
	s.click(x, y).wait(time.Second).click(x, y).want(">w30<", "w60")
	s.click(x, y).want("all › w30")
	s.click(s.find("2 Top")).want("[2 Top]").click(s.find("TOTAL")).want("TOTAL▼")
	if s.press("M"); s.model.View().MouseMode != tea.MouseModeNone {
		t.Error("M left the mouse on")
	}
	if s.press("y"); !s.asked(tea.SetClipboard("w30")()) {
		t.Error("y did not copy the selected name")
	}
}

func TestTypedCommandsExplainMistakes(t *testing.T) {
	s := show(t, 160, 24, Config{Session: newTraining(t, 0).train(5).replay()})
	for line, want := range map[string]string{
		"fly": `there is no command "fly". ? lists them.`, "r 1": `"r" could be: range rank record`, "goto 9:00": "It ends at 00:05.",
		"goto": "Try: :goto 4:12", "goto soon": "soon", "range 4 2": "is empty", "pid x": "Try: :pid 48213", "speed NaN": "Try: :speed 4",
		"theme nord": `there is no theme "nord"`, "save": "this is a recording",
	} {
		s.press(":"+line, "enter").want(want)
	}
	s.resize(40, 20).press(":theme nord", "enter").want("theme file.")
}

func TestThemeFollowsTheBackgroundUnlessChosen(t *testing.T) {
	s := showStacks(t, 80, 24, split)
	s = show(t, 80, 24, Config{Session: s.model.(*model).config.Session})
	accent := func() any { return s.emulate().CellAt(0, 0).Style.Fg }
	dark := accent()
	if s.send(tea.BackgroundColorMsg{Color: s.emulate().ForegroundColor()}); accent() == dark {
		t.Error("a light background did not change the theme")
	}
	if s.press(":theme dark", "enter"); accent() != dark {
		t.Error(":theme dark did not bring the dark theme back")
	}
}

func TestKeysSendCommands(t *testing.T) {
	job := newTraining(t, 1).train(1)
	s := show(t, 160, 48, Config{Session: job.follow()})
	const name = "xtop-train.py-20260314-090000.xtop"
	s.press("ctrl+s").want("Saved "+name).press("D", "D", "R")
	if err := job.Mirror(job.path + ".copy"); err != nil {
		t.Fatal(err)
	}
	s.wait(time.Second).want("REC run.xtop.copy").press("R", "ctrl+z")
	if !s.asked(tea.SuspendMsg{}) {
		t.Error("Ctrl-z did not suspend")
	}
	s.send(tea.ResumeMsg{})
	want := []command.Command{
		command.Save{Path: name}, command.SetGPUDetail{Full: true}, command.SetGPUDetail{}, command.Record{Path: name},
		command.StopRecording{}, command.Suspend{}, command.Resume{},
	}
	if !reflect.DeepEqual(s.commands, want) {
		t.Errorf("sent %#v, want %#v", s.commands, want)
	}
}

func TestAFailedCommandStopsQuittingAndSuspending(t *testing.T) {
	refuse := func(command.Command) error { return fault.New("Free some space.", "the disk is full") }
	s := show(t, 80, 24, Config{Session: newTraining(t, 0).train(1).follow(), Control: refuse})
	_, save := s.model.Update(tea.KeyPressMsg{Code: 's', Mod: tea.ModCtrl})
	s.press("q").want("Finishing").run(save)
	if s.want("the disk is full. Free some space.").press("ctrl+z"); s.asked(tea.QuitMsg{}) || s.asked(tea.SuspendMsg{}) {
		t.Errorf("after a failure the screen sent %v", s.outside)
	}
}

func TestQuittingAStartedCommandAsks(t *testing.T) {
	job := newTraining(t, 0).train(1)
	config := Config{Session: job.follow(), Started: true, Log: func() []string { return slices.Repeat([]string{"step"}, 99) }}
	for key, leave := range map[string]bool{"y": true, "ctrl+c": true, "n": false} {
		s := show(t, 80, 24, config).press("q", "esc", "o", "g").want("more lines").press("q", "q")
		if s.asked(tea.QuitMsg{}) {
			t.Fatal("quit without an answer")
		}
		if s.press(key); !s.asked(tea.QuitMsg{}) || s.model.(*model).result.LeaveRunning != leave {
			t.Errorf("%s: want to quit with LeaveRunning %v", key, leave)
		}
	}
}

func TestTheLastGraphOutlivesTheTarget(t *testing.T) {
	job := newScript(t, "toy")
	job.sample(rootPID, rootPID, 10, "main")
	job.Emit(&recorder.Exit{Time: origin.Add(time.Second), PID: rootPID, Status: 3, StatusKnown: true})
	job.pass(time.Hour)
	s := show(t, 80, 24, Config{Session: job.follow(), Started: true})
	s.want("pid 48213 exited with status 3. Ctrl-s saves the session.", "ENDED 00:01", "▏main").press("ctrl+s", "q")
	if len(s.commands) != 1 || !s.asked(tea.QuitMsg{}) {
		t.Errorf("sent %v and %v, want to save and then quit without a question", s.commands, s.outside)
	}
}

func TestEmptyStates(t *testing.T) {
	job := newScript(t, "sleep")
	job.Emit(&recorder.ProbeStatus{Time: origin, Name: "cuda", State: recorder.ProbeUnavailable, Cause: "libcupti.so not found", Remedy: "Install the CUDA toolkit."})
	job.pass(10 * time.Second)
	s := show(t, 160, 24, Config{Session: job.follow()}).want("No CPU samples in 10 s: pid 48213 is asleep.", "cuda unavailable", "RSS n/a")
	for _, key := range []string{"v", "2", "3", "6"} {
		s.press(key).want("libcupti.so not found", "Install the CUDA toolkit.")
	}
	job.Emit(&recorder.ProbeStatus{Time: job.now(), Name: "cpu", State: recorder.ProbeUnavailable, Cause: "perf_event_paranoid is 4", Remedy: "Try: sudo xtop attach 48213"})
	s.press("1", "v").wait(time.Second).want("perf_event_paranoid is 4", "Try: sudo xtop attach 48213")
}

func TestACutRecordingSaysSo(t *testing.T) {
	job := newTraining(t, 0).train(4)
	if err := job.Flush(); err != nil {
		t.Fatal(err)
	}
	size := job.Size()
	job.train(1).replay()
	if err := os.Truncate(job.path, size+3); err != nil {
		t.Fatal(err)
	}
	show(t, 80, 24, Config{Session: job.session(query.Open(job.path))}).want("Recording ends early at 00:03.", "800 samples")
}

func TestASlowLinkSkipsFrames(t *testing.T) {
	s := show(t, 80, 24, Config{Session: newTraining(t, 0).train(1).follow()}).wait(2 * time.Second).want("not slow link")
	s.deaf, s.outside = true, nil
	s.wait(8 * time.Second).want("slow link")
	frames := len(slices.DeleteFunc(s.outside, func(msg tea.Msg) bool { _, ok := msg.(*data.Snapshot); return !ok }))
	if frames != 1 {
		t.Errorf("%d frames went to a terminal that was behind, want 1", frames)
	}
	s.deaf = false
	s.send(tea.CursorPositionMsg{}).wait(20 * time.Second).want("not slow link")
}

func TestATerminalThatNeverAnswersIsNotSlow(t *testing.T) {
	job := newTraining(t, 0).train(1)
	s := show(t, 80, 24, Config{Session: job.follow()})
	s.deaf = true
	s.wait(3 * time.Second)
	job.train(1)
	s.wait(frameInterval).want("LIVE 00:02", "not slow link")
}

func TestPickerFollowsItsProcess(t *testing.T) {
	list := slices.Clone(candidates)
	s, m := showPicker(t, 100, 24, func() []Candidate { return list })
	s.press("j").want(">    5120")
	list[3].CPU = 99
	s.wait(listInterval).want(">    5120", "99%")
	s.press("/nothing").want("No process matches").press("esc", "/6379", "enter").want("1 of 4 processes").press("enter")
	if m.chosen != 911 || !s.asked(tea.QuitMsg{}) {
		t.Errorf("chose %d, want 911", m.chosen)
	}
}

func TestPickerStaysOpenAfterARefusal(t *testing.T) {
	s, m := showPicker(t, 80, 24, func() []Candidate { return candidates })
	m.check = func(pid int) error {
		if pid == 5120 {
			return nil
		}
		return fault.New("Try sudo.", "pid %d is not ours", pid)
	}
	if s.press("enter").want("is not ours. Try sudo."); m.chosen != 0 || s.asked(tea.QuitMsg{}) {
		t.Fatalf("chose %d in spite of the refusal", m.chosen)
	}
	if s.press("j").want("not Try sudo").press("enter"); m.chosen != 5120 {
		t.Errorf("chose %d, want 5120", m.chosen)
	}
}

func TestLiveHeaderCountsTheProcessesThatRun(t *testing.T) {
	job := newScript(t, "toy")
	for pid := 1; pid <= 5; pid++ {
		job.Emit(&recorder.Process{PID: pid, Rank: recorder.NoRank})
	}
	s := show(t, 160, 48, Config{Session: job.follow()})
	before := len(s.model.(*model).snap.Overview.Processes)
	job.Emit(&recorder.Exit{PID: 1})
	s.wait(frameInterval).want(fmt.Sprint(" ", before-1, " processes"))
}
