package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/internal/testenv"
)

func TestAttachSaveAndReplay(t *testing.T) {
	s := newShell(t)
	pid := s.running(exec.Command(s.toy()))
	live := s.onTerminal(120, 30, s.command("attach", pid))
	live.see("pid "+pid, "root_loop", "w60")
	live.press("\x13") // Ctrl-s
	live.see("xtop-split-")
	live.press("q")
	live.leftInOrder(0)

	saved := s.files("xtop-split-*.xtop")
	if len(saved) != 1 || !alive(pid) {
		t.Fatalf("saved %v; the target is alive: %t", saved, alive(pid))
	}
	replay := s.onTerminal(120, 30, s.command("replay", "--ascii", saved[0]))
	replay.see("REPLAY", "w60")
	replay.press("q")
	replay.leftInOrder(0)
}

func TestThePickerAttaches(t *testing.T) {
	s := newShell(t)
	pid := s.running(exec.Command(s.toy(), s.dir))
	screen := s.onTerminal(160, 30, s.command())
	screen.see("COMMAND")
	screen.press("/" + s.dir + "\r")
	screen.await("the toy alone", func(text string, _ bool) bool { return strings.Contains(text, pid) && !strings.Contains(text, binary) })
	screen.press("\r")
	screen.see("pid "+pid, "w60")
	screen.press("\x03") // Ctrl-c
	screen.leftInOrder(0)
}

func TestTinyWindowsAndASignal(t *testing.T) {
	s := newShell(t)
	screen := s.onTerminal(1, 1, s.command("attach", s.running(exec.Command(s.toy()))))
	screen.await("the first frame", func(_ string, alternate bool) bool { return alternate })
	for _, size := range [][2]int{{20, 5}, {1, 1}, {200, 2}, {2, 60}, {20, 5}} {
		screen.resize(size[0], size[1])
		for _, key := range "2341" {
			screen.press(string(key))
			time.Sleep(20 * time.Millisecond)
		}
	}
	screen.resize(100, 30)
	screen.see("w60")
	_ = screen.cmd.Process.Signal(syscall.SIGTERM)
	screen.leftInOrder(0)
}

func TestRunAsksAndShowsTheLog(t *testing.T) {
	for answer, survives := range map[string]bool{"y": true, "n": false} {
		t.Run(answer, func(t *testing.T) {
			s := newShell(t)
			screen := s.onTerminal(120, 30, s.command("run", "--", "sh", "-c", "echo $$ >pid; echo epoch $((6*7)); exec sleep 600"))
			pid := s.awaitLine("pid")
			s.killLater(pid)
			screen.see("epoch 42")
			screen.press("q")
			screen.see("running?")
			screen.press(answer)
			screen.leftInOrder(0)
			screen.see(".log")
			if alive(pid) != survives {
				t.Errorf("the command is alive: %t, want %t", alive(pid), survives)
			}
		})
	}
}

func TestRunsCommandOutlivesXtopAndItsTerminal(t *testing.T) {
	for name, end := range map[string]func(*terminal){
		"kill":    func(screen *terminal) { _ = screen.cmd.Process.Kill() },
		"hang-up": func(screen *terminal) { screen.master.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			spill := t.TempDir()
			screen := s.onTerminal(120, 30, s.command("run", "--spill-dir", spill, "sh", "-c", "echo $$ >pid; while echo tick; do sleep 0.02; done"))
			s.killLater(s.awaitLine("pid"))
			screen.see("LIVE")
			end(screen)
			_ = screen.cmd.Wait()

			logs := s.files("xtop-sh-*.log")
			if len(logs) != 1 {
				t.Fatalf("logs: %v", logs)
			}
			ticks := func() int { return strings.Count(s.read(strings.TrimPrefix(logs[0], s.dir)), "tick") }
			before := ticks()
			testenv.Eventually(t, "the command to go on printing", func() bool { return ticks() > before+2 })
			if left, _ := os.ReadDir(spill); len(left) > 0 {
				t.Errorf("left in the spill directory: %v", left)
			}
		})
	}
}

func TestTheDemoEndsWithXtop(t *testing.T) {
	s := newShell(t)
	screen := s.onTerminal(160, 48, testenv.AsNobody(s.command("demo")))
	screen.see("render", "indexBatch")
	text, _ := screen.text()
	pid := regexp.MustCompile(`xtop-demo +pid (\d+)`).FindStringSubmatch(text)
	if pid == nil {
		t.Fatalf("no pid in the header:\n%s", text)
	}
	s.killLater(pid[1])
	_ = screen.cmd.Process.Kill()
	_ = screen.cmd.Wait()
	testenv.Eventually(t, "the workload to end", func() bool { return !alive(pid[1]) })
}

func TestRecordOnATerminal(t *testing.T) {
	s := newShell(t)
	attached := s.onTerminal(120, 30, s.command("record", "-o", "a.xtop", s.running(exec.Command(s.toy()))))
	attached.see("recording split", "samples, 0 lost")
	attached.press("\x03")
	attached.leftInOrder(0)
	attached.see("xtop replay a.xtop")

	// Ctrl-C reaches a started command too, which takes its time to end.
	started := s.onTerminal(120, 30, s.command("record", "--", "sh", "-c", "trap 'sleep 1; exit 7' INT; echo begun; while :; do sleep 0.1; done"))
	started.see("begun")
	started.press("\x03")
	started.leftInOrder(7)
}

func TestRunAsksAboutTheDaemonOfACommandThatHasEnded(t *testing.T) {
	s := newShell(t)
	screen := s.onTerminal(120, 30, s.command("run", "sh", "-c", "sleep 600 & echo $! >pid; while [ ! -e go ]; do sleep 0.05; done"))
	daemon := s.awaitLine("pid")
	s.killLater(daemon)
	screen.await("a scan for children", func(text string, _ bool) bool { return regexp.MustCompile(`LIVE 00:(0[2-9]|[1-5])`).MatchString(text) })
	s.write("go", "")
	screen.see("status 0")
	screen.press("q")
	screen.see("running?")
	screen.press("n")
	screen.leftInOrder(0)
	if alive(daemon) {
		t.Error("the daemon was left running")
	}
}
