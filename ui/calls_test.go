package ui

import (
	"slices"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"

	"xtop/internal/session/command"
	"xtop/recorder"
)

// calls adds a second of timed operations.
func (s *script) calls() *script {
	emit := func(op recorder.Operation, n int, typical time.Duration, errno int, stack string) {
		calls := recorder.Calls{Operation: op, Time: s.now().Add(time.Second / 2), PID: loaderPID}
		slow := recorder.SlowCall{Operation: op, Time: calls.Time, PID: loaderPID, TID: loaderPID, Stack: s.stack(stack)}
		for i := range n {
			d := time.Duration(float64(typical) * (0.5 + s.random.ExpFloat64()*s.random.ExpFloat64()))
			calls.Observe(d, errno*(i%2))
			slow.Duration = max(slow.Duration, d)
		}
		if op.Name == "huff_decode" {
			calls.Count, calls.Total, calls.Unreturned = 64*calls.Count, 0, 1
		}
		s.Emit(&calls)
		s.Emit(&slow)
	}
	const load = mainStack + ";load_batch@loader.py:30"
	emit(recorder.Operation{Name: "jpeg_read", Detail: "libjpeg.so.8"}, 90, 3*time.Millisecond, 0, load+";decode_jpeg@loader.py:91;jpeg_read")
	emit(recorder.Operation{Name: "huff_decode", Detail: "libjpeg.so.8"}, 900, 300, 0, load+";decode_jpeg@loader.py:91;jpeg_read;huff_decode")
	emit(recorder.Operation{Kind: recorder.CallSystem, Name: "read", Detail: "/data/imagenet/train/shard-00017.tar"}, 400, 40*time.Microsecond, 0, load+";read")
	emit(recorder.Operation{Kind: recorder.CallSystem, Name: "read", Detail: "tcp 10.0.0.7:29500"}, 50, 2*time.Microsecond, 11, load+";read")
	emit(recorder.Operation{Kind: recorder.CallSystem, Name: "futex"}, 30, 10*time.Millisecond, 0, load+";sem_wait")
	emit(recorder.Operation{Kind: recorder.CallGC, Name: "generation 2"}, 1, 60*time.Millisecond, 0, load)
	s.Emit(&recorder.Calls{Operation: recorder.Operation{Kind: recorder.CallRetransmit, Name: "retransmit"}, Time: s.now(), PID: rootPID, Count: 2})
	return s
}

func TestCallsScreens(t *testing.T) {
	job := newTraining(t, 1)
	for range 5 {
		job.calls().train(1)
	}
	job.Emit(&recorder.Timing{Name: "jpeg_read", State: recorder.ProbeOK})
	job.Emit(&recorder.Timing{Name: "huff_decode", State: recorder.ProbeDegraded, Cause: "every call is counted and 1 in 64 is timed"})
	job.Emit(&recorder.Timing{Name: "png_read", State: recorder.ProbeWaiting, Cause: "no loaded file has it"})
	session := job.follow()
	atBothSizes(t, func(t *testing.T, w, h int, suffix string) {
		s := show(t, w, h, Config{Session: session})
		s.press("8", "G", "right").golden("calls" + suffix)
		s.press("enter", "right").golden("calls-slowest" + suffix)
	})
	show(t, 100, 30, Config{Session: session}).press("8", "/shard", "enter").want("shard-00017.tar", "not futex", "not 29500")
}

func TestTheMouseInAListWhoseRowsOpen(t *testing.T) {
	job := newTraining(t, 1)
	job.calls().train(1)
	s := show(t, 120, 20, Config{Session: job.follow()}).press("8")
	s.click(s.find("COUNT")).want("COUNT▼")
	cursor := func() int {
		_, y := s.find("> ")
		return y
	}
	x, first := s.find("> ")
	if s.click(x+10, first+1); cursor() != first+1 {
		t.Errorf("a click on line %d left the cursor on %d", first+1, cursor())
	}
	wheel := tea.MouseWheelMsg{X: x + 10, Y: first, Button: tea.MouseWheelUp}
	if s.press("enter").click(x+10, first+2).send(wheel).press("esc"); cursor() != first+1 {
		t.Error("the mouse moved the cursor behind an open page")
	}
	if s.send(wheel); cursor() != first {
		t.Errorf("the wheel left the cursor on line %d, want %d", cursor(), first)
	}
}

func TestProgramOutputIsShown(t *testing.T) {
	job := newScript(t, "bash")
	job.Emit(&recorder.Output{Text: "hello \x1b[2J"})
	job.Emit(&recorder.Output{Kind: recorder.OutputRecord, Source: "events", Text: `{"pid":7,"line":"ls"}`})
	job.Emit(&recorder.Output{Kind: recorder.OutputEntry, Source: "counts", Text: `{"key":"a","value":3}`})
	job.pass(time.Second)
	s := show(t, 80, 24, Config{Session: job.replay()})
	s.press("8", "enter").want(`hello \x1b[2J`, `events pid=7 line="ls"`)
	s.press("esc", "j", "enter").want(`"a": 3`)
}

func TestAnInlinedFrameSaysWhyItIsNotTimed(t *testing.T) {
	job := newScript(t, "toy")
	module := &recorder.Module{Path: "/opt/libtoy.so", Symbols: inlining{}}
	job.Emit(&recorder.Sample{PID: rootPID, TID: rootPID, Stack: recorder.Stack{Frames: []recorder.Frame{{Module: module, Addr: 16}}}})
	job.pass(time.Second)
	session := job.follow()
	if err := job.SaveAs(job.path + ".copy"); err != nil { // which waits for the inlined calls
		t.Fatal(err)
	}
	s := show(t, 120, 30, Config{Session: session}).press("/inner", "enter", "n", "f").want("inner is inlined here")
	s.press("k", "f").want("Timing outer in libtoy.so")
	if want := (command.TimeFunction{Library: "/opt/libtoy.so", Name: "outer"}); !slices.Equal(s.commands, []command.Command{want}) {
		t.Errorf("sent %v", s.commands)
	}
}

type inlining struct{}

func (inlining) Function(uint64) recorder.Symbol { return recorder.Symbol{Name: "outer"} }
func (inlining) Source(uint64) []recorder.Symbol {
	return []recorder.Symbol{{Name: "inner"}, {Name: "outer"}}
}

func TestOneKeyStartsAndStopsTiming(t *testing.T) {
	job := newTraining(t, 1).train(2)
	s := show(t, 120, 30, Config{Session: job.follow()})
	s.press("8").want("press f")
	s.press("2", "/decode_jpeg", "enter", "f").want("is Python")
	s.press("/copy_to_user", "enter", "f").want("in the OS kernel")
	s.press("/jpeg_read", "enter", "f").want("Timing jpeg_read")
	job.Emit(&recorder.Timing{Name: "jpeg_read", State: recorder.ProbeOK})
	s.press(":time libc:std::sort<a::b>", "enter", "8", "f").want("No longer timing")
	want := []command.Command{
		command.TimeFunction{Name: "jpeg_read"}, command.TimeFunction{Library: "libc", Name: "std::sort<a::b>"}, command.StopTiming{Name: "jpeg_read"},
	}
	if !slices.Equal(s.commands, want) {
		t.Errorf("sent %v, want %v", s.commands, want)
	}
}
