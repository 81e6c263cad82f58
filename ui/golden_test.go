package ui

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/ui/internal/settings"
)

func atBothSizes(t *testing.T, test func(t *testing.T, w, h int, suffix string)) {
	for _, size := range [][2]int{{160, 48}, {80, 24}} {
		suffix := fmt.Sprintf("-%dx%d", size[0], size[1])
		t.Run(suffix[1:], func(t *testing.T) { test(t, size[0], size[1], suffix) })
	}
}

func TestLiveScreens(t *testing.T) {
	job := newTraining(t, 1).train(35)
	job.Emit(&recorder.Sample{Time: job.now() - 1, PID: rootPID, TID: rootPID, Stack: recorder.Stack{Frames: job.stack("jit").Frames, Cut: recorder.CutNoUnwindInfo}})
	job.Emit(&recorder.Notice{Time: origin.Add(12 * time.Second), Probe: "gpu", Text: "GPU0 reported Xid 13"})
	session := job.follow()
	atBothSizes(t, func(t *testing.T, w, h int, suffix string) {
		s := show(t, w, h, Config{Session: session}).golden("flame" + suffix)
		s.press("v", "G").golden("flame-gpu" + suffix)
		s.press("g", "v", "2", "j").golden("top" + suffix)
		s.press("3").golden("launches" + suffix)
		s.press("W").golden("launched-by" + suffix)
		s.press("6").golden("probes" + suffix)
		s.press("1", "?").golden("help" + suffix)
		s.press("esc", "p").golden("filter" + suffix)
	})
}

func TestReplayScreens(t *testing.T) {
	job := newTraining(t, 8).train(60)
	job.Emit(&recorder.Loss{Time: origin.Add(20 * time.Second), Probe: "cpu", Reason: "ring full", Count: 17})
	session := job.replay()
	atBothSizes(t, func(t *testing.T, w, h int, suffix string) {
		s := show(t, w, h, Config{Session: session})
		s.press("/decode", "enter", "n", "enter").golden("replay-search" + suffix)
		s.press("esc", "esc", "g", ":range 5 15", "enter", "B").golden("replay-diff" + suffix)
	})
	show(t, 100, 30, Config{Session: session, Color: "none", ASCII: true}).press("/huff", "enter", "jjj").golden("ascii-100x30")
	show(t, 40, 10, Config{Session: session}).press("2").golden("top-40x10")
}

// TestRecordings shows every recording in testdata/recordings on each tab that has something of it.
func TestRecordings(t *testing.T) {
	paths, _ := filepath.Glob(testenv.Path(t, "testdata/recordings/*.xtop"))
	if len(paths) == 0 {
		t.Fatal("no recordings")
	}
	for _, path := range paths {
		session, err := query.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = session.Close() })
		name := strings.TrimSuffix(filepath.Base(path), ".xtop")
		atBothSizes(t, func(t *testing.T, w, h int, suffix string) {
			s := show(t, w, h, Config{Session: session}).golden(name + "-flame" + suffix)
			if session.Overview().Launches > 0 {
				s.press("v").golden(name + "-flame-gpu" + suffix)
				s.press("3").golden(name + "-launches" + suffix)
			}
			s.press("6").golden(name + "-probes" + suffix)
		})
	}
}

func TestRunScreens(t *testing.T) {
	session := newTraining(t, 2).train(5).follow()
	log := func() []string { return []string{"\x1b[32mepoch 1\x1b[0m\tloss 2.31", "10%\r20%\r30% done\r"} }
	atBothSizes(t, func(t *testing.T, w, h int, suffix string) {
		show(t, w, h, Config{Session: session, Started: true, Log: log}).press("q").golden("run" + suffix)
	})
}

var candidates = []Candidate{
	{PID: 1, Name: "systemd", Command: "/sbin/init", User: "root", CPU: -1, RSS: 12 << 20, GPUMemory: -1},
	{PID: 911, Name: "redis-server", Command: "redis-server *:6379", User: "redis", CPU: 97, RSS: 80 << 20, GPUMemory: -1},
	{PID: rootPID, Name: "python", Command: "python train.py \x1b]0;x\a", User: "ana", CPU: 41, RSS: 9 << 30, GPUs: []int{2, 3}, GPUMemory: 61 << 30},
	{PID: 5120, Name: "vllm", Command: "vllm serve", User: "ben", CPU: 12, RSS: 3 << 30, GPUs: []int{0}, GPUMemory: -1},
}

func showPicker(t *testing.T, w, h int, list func() []Candidate) (*screen, *pickModel) {
	m := &pickModel{terminal: newTerminal(look(t, settings.Flags{})), source: list}
	return (&screen{TB: t}).start(m, &m.terminal, w, h), m
}

func TestPickerScreens(t *testing.T) {
	atBothSizes(t, func(t *testing.T, w, h int, suffix string) {
		s, _ := showPicker(t, w, h, func() []Candidate { return candidates })
		s.golden("picker" + suffix)
	})
}
