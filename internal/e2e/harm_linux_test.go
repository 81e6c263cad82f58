package e2e

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/query"
)

// awaitRunning waits until the process has used more CPU time, with no tracer on it.
func (s shell) awaitRunning(p *target.Process, after string) {
	s.Helper()
	before, err := p.Totals()
	if err != nil {
		s.Fatalf("the target is gone after %s", after)
	}
	testenv.Eventually(s, "the target to run after "+after, func() bool {
		stat, _ := p.Totals()
		status, _ := p.Status(p.PID)
		return stat.State == 'R' && stat.CPU > before.CPU && status.Number("TracerPid") == 0
	})
}

func TestSuspendingXtopLeavesTheTargetRunning(t *testing.T) {
	s := newShell(t)
	pid := s.running(exec.Command(s.toy()))
	r := s.start(s.command("record", "--cpu-source", "stop", "-F", "4999", "--budget", "100", "-o", "z.xtop", pid))
	p, err := open(pid)
	xtop, xtopErr := target.Open(r.Process.Pid)
	if err != nil || xtopErr != nil {
		t.Fatal(err, xtopErr)
	}
	s.awaitSamples("z.xtop", 1)
	_ = r.Process.Signal(syscall.SIGTSTP)
	testenv.Eventually(t, "xtop to stop", func() bool {
		stat, _ := xtop.Totals()
		return stat.State == 'T'
	})
	s.awaitRunning(p, "Ctrl-Z")

	suspended := s.samplesIn("z.xtop")
	_ = r.Process.Signal(syscall.SIGCONT)
	s.awaitSamples("z.xtop", suspended+1)
	_ = r.Process.Signal(syscall.SIGHUP)
	s.expect(r, 0)
}

func TestAKilledRecorderLosesAtMostASecond(t *testing.T) {
	s := newShell(t)
	r := s.start(s.command("record", "-o", "killed.xtop", s.running(exec.Command(s.toy()))))
	s.awaitSamples("killed.xtop", 1)
	time.Sleep(1400 * time.Millisecond) // to a moment well after a write
	killed := recorder.Now()
	_ = r.Process.Kill()
	r.wait()

	recorded, err := query.Open(s.path("killed.xtop"))
	if err != nil {
		t.Fatal(err)
	}
	defer recorded.Close() //nolint:errcheck // only read
	if !recorded.Overview().Truncated {
		t.Error("the recording does not know that it was cut")
	}
	if recorded.Profile(query.Filter{From: killed.Add(-time.Second)}, query.CPU).Samples == 0 {
		t.Errorf("no sample from the last second; the recording ends %v before the kill", killed.Sub(recorded.Overview().End))
	}
	s.contains(s.ok("report", "killed.xtop"), "spin", "ends early")
}

func TestAFullDisk(t *testing.T) {
	s := newShell(t)
	testenv.Root(t)
	unshare := testenv.Tool(t, "unshare")
	pid := s.running(exec.Command(s.toy()))
	// onSmallDisk runs a script in a directory with room for two pages, and copies out what it leaves there.
	onSmallDisk := func(script string) *exec.Cmd {
		return s.program(unshare, "--mount", "sh", "-c",
			`mkdir -p small; mount -t tmpfs -o size=8k none small; cd small; `+script+`; status=$?; cp -r . ..; exit $status`, binary, pid)
	}

	s.refuses(onSmallDisk(`"$0" record -F 4999 --budget 50 -o full.xtop "$1"`), 1, "full.xtop", "space")
	if sum := s.summary("full.xtop"); sum.Samples == 0 || !sum.Truncated {
		t.Errorf("summary = %+v, want the samples from before the disk filled", sum)
	}
	if !alive(pid) {
		t.Error("the target did not survive")
	}

	s.refuses(s.program("sh", "-c", `"$0" report full.xtop >/dev/full`, binary), 1, "standard output", "space")
	s.refuses(onSmallDisk(`head -c 8192 /dev/zero >old; "$0" export ../full.xtop --format folded --force -o old`), 1, "old", "space")
	if s.read("old") != strings.Repeat("\x00", 8192) {
		t.Error("a failed export destroyed the file that it was to replace")
	}
}
