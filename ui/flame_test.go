package ui

import (
	"fmt"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"

	"xtop/recorder"
)

// showStacks opens a recording of one second, from lines of a count and a stack.
func showStacks(t *testing.T, w, h int, stacks map[string]int) *screen {
	job := newScript(t, "toy")
	for stack, n := range stacks {
		job.sample(rootPID, rootPID, n, stack)
	}
	job.pass(time.Second)
	return show(t, w, h, Config{Session: job.replay(), Color: "none"})
}

var split = map[string]int{"main;w60;spin": 60, "main;w30;spin": 30, "main;w10;spin": 10}

func bar(label string, width int) string { return label + strings.Repeat("_", width-len(label)) }

func TestWidthsFollowShares(t *testing.T) {
	showStacks(t, 100, 24, split).want(bar("|w10", 10) + bar("|w30", 30) + bar("|w60", 60))
}

func TestZoomIsAStackAndKeepsSharesOfTheWhole(t *testing.T) {
	s := showStacks(t, 100, 24, split).press("jj", "h", "enter")
	s.want(bar(">w30<", 100), "|main", "all › w30", "total 30.0%", "not w60")
	s.press("j", "enter").want("all › w30 › spin", "self 30.0%")
	s.press("esc").want("all › w30", "not w30 › spin")
	s.press("0").want("w60", "not all ›")
	if s.press("esc", "esc").asked(tea.QuitMsg{}) {
		t.Error("Esc quit")
	}
}

func TestCursorGoesBackDownTheWayItCameUp(t *testing.T) {
	showStacks(t, 100, 24, split).press("jj", "hh", "j", "g", "G").want("spin   total 10.0%")
}

func TestSearchCountsEachSampleOnce(t *testing.T) {
	s := showStacks(t, 120, 24, split).press("/w[13").want("0 matches")
	s.press("]|spin").want("*w10", "*w30", "|w60", "5 matches, 100.0% of samples")
	s.press("enter", "n").want("spin   total 60.0%", "1 of 5 matches")
	s.press("N").want("total 10.0%", "5 of 5 matches")
	s.press("esc").want("not *w10")
	s.press("g", "jj", "#").want("1 match, 10.0%")
}

func TestNarrowFramesMergeAndCanBeReached(t *testing.T) {
	s := showStacks(t, 100, 24, map[string]int{"main;big": 985, "main;a": 9, "main;b": 5, "main;needle": 1})
	s.want("…", "not needle").press("jj", "l").want("3 narrow frames   total 1.5%")
	s.press("enter").want(bar("|a", 60), "|needle", "not big")
	s.press("0", "/needle", "enter", "n").want(">needle<", "total 0.1%")
}

func TestShapes(t *testing.T) {
	s := showStacks(t, 100, 24, map[string]int{"main;i eval;f@a.py:1;walk;walk;walk": 70, "main;i eval;f@a.py:2": 30})
	count := func(text string, want int) {
		t.Helper()
		if got := strings.Count(s.text(), text); got != want {
			t.Errorf("%q is drawn %d times, want %d:\n%s", text, got, want, s.text())
		}
	}
	count("|walk", 3)
	s.press("r").want("recursion folded")
	count("|walk", 1)
	s.want("not eval").press("I").want("|eval").press("I")
	s.press("L").want(bar("|f  a.py:1", 70) + "|f  a.py:2").press("L")
	s.press("G", "i").want("inverted", bar("|f  a.py", 30)+">walk<")
	s.press("x").want("1 hidden", "not walk").press("X").want("walk")
}

func deepStack(depth int) string {
	frames := make([]string, depth)
	for i := range frames {
		frames[i] = fmt.Sprintf("level%03d", i)
	}
	return strings.Join(frames, ";")
}

func TestDeepStacksFoldToFitAndScrollWhenUnfolded(t *testing.T) {
	s := showStacks(t, 100, 30, map[string]int{deepStack(500): 10})
	s.want("level000", "|level492 +484", "level499", "not level250")
	s.press("/level250", "enter").want("*level250 +484").press("esc")
	s.press("c").want("level020", "not level499", "▼ 479 rows")
	s.press("G").want(">level499<", "not level000")
	s.press("pgup", "g").want("level000")
	s.send(tea.MouseWheelMsg{X: 5, Y: 10, Button: tea.MouseWheelDown}).want("not level001", "level002")
	s.press("c", "jjjjjjjjj").want("485 frames folded").press("enter").want("level008", "level020")
}

func TestLiveGraphHoldsStillAndTheCursorFollowsItsPath(t *testing.T) {
	job := newScript(t, "toy")
	second := func(stacks map[string]int) {
		for stack, n := range stacks {
			job.sample(rootPID, rootPID, n, stack)
		}
		job.pass(time.Second)
	}
	second(map[string]int{"b": 504, "c": 496})
	s := show(t, 100, 24, Config{Session: job.follow(), Color: "none"}).press("j").want(bar(">b<", 50) + "|c")

	second(map[string]int{"b": 512, "c": 488})
	s.wait(time.Second).want("total 50.8%", bar(">b<", 50)+"|c")

	second(map[string]int{"a": 2000})
	s.wait(time.Second).want(bar("|a", 50)+">b<", "total 25.4%")
}

func TestDiffGivesTheChangeOfShare(t *testing.T) {
	s := show(t, 160, 48, Config{Session: newTraining(t, 0).train(50).replay()}).press(":range 0:10 to 0:20", "enter", "B")
	s.want("diff against 00:10 to 00:20", "00:40 to 00:50", "loader.py:30 +20.0%", "train.py:64 -20.0%")
	s.press("2", "SSS").want("CHANGE▼", "+20.0")
	s.press("esc").want("not CHANGE", "not diff against")
}

func TestSelectionAndSearchCarryAcrossTabs(t *testing.T) {
	s := show(t, 160, 48, Config{Session: newTraining(t, 1).train(2).replay()})
	s.press("/huff", "enter", "n", "2").want("callers of huff_decode", "jpeg_read", "not cuLaunchKernel")
	s.press("l", "j", "k", "esc", "esc").want("cuLaunchKernel")
	s.press("3", "j", "enter").want("Attention.forward  model.py:51", "native frames")
	s.press("enter").want("[1 Flame]", "GPU time", ">flash_fwd_kernel")
}

func TestTopSortsAndWalksCallers(t *testing.T) {
	s := showStacks(t, 100, 30, split).press("2").want("> 100.0%", "callers of spin", "60.0%  ■ w60")
	s.press("l", "j", "enter").want("callers of w30", "callees of w30")
	s.press("esc").want("callers of spin").press("esc", "SS", "g").want("FUNCTION▲", "callers of main")
	s.press("/!w", "enter").want("2 matches").press("/nothing").want("None of the 5 functions matches")
}

// Hard cases C20 and C21.
func TestHostileNamesStayText(t *testing.T) {
	names := []string{"\x1b[2J\x1b]0;owned\a", "a\u009b31mb", "half\xe6\x95", "two\nlines\r", "数据加载器", "\u202egnp.exe", "👨‍👩‍👧🇩🇪", "<(<(", strings.Repeat("é", 3000)}
	job := newScript(t, names[0])
	for i, name := range names {
		job.sample(rootPID, rootPID+i, 10, name+"@"+name+":1")
		job.Emit(&recorder.Thread{Time: origin, PID: rootPID, TID: rootPID + i, Name: name})
		job.Emit(&recorder.Launch{Name: name, PID: rootPID, Entry: origin, Exit: origin + 1, Start: origin + 2, End: origin + 3, Stack: job.stack("x"), StackWeight: 1})
		job.Emit(&recorder.ProbeStatus{Time: origin, Name: name, State: recorder.ProbeState(name), Detail: name, Cause: name, Remedy: name})
		job.Emit(&recorder.GPU{Time: origin, UUID: name, Index: i, Name: name})
	}
	job.pass(time.Second)
	s := show(t, 120, 40, Config{Session: job.follow(), Log: func() []string { return names }})
	s.want("数据加载器", `\x1b[2J`)
	for _, key := range []string{"j", "l", "#", "esc", "2", "j", "3", "W", "4", "6", "p", "esc", "o", "ctrl+s"} {
		s.press(key).checkBounds()
	}
	if got := fmt.Sprint(s.commands); got != "[{xtop-_x1b_2J_x1b_0_owned_x07-20260314-090000.xtop}]" {
		t.Errorf("the target's name reached a file name as %s", got)
	}
}

func TestFoldingLoosensWhenDeepStacksLeaveTheRange(t *testing.T) {
	job := newScript(t, "toy")
	job.sample(rootPID, rootPID, 10, "import;"+deepStack(100))
	job.pass(time.Second)
	s := show(t, 100, 16, Config{Session: job.follow()}).want("unfold chains")
	job.pass(time.Minute)
	job.sample(rootPID, rootPID, 10, deepStack(8))
	job.pass(time.Second)
	s.wait(time.Second).want("▏level003", "not unfold chains")
}
