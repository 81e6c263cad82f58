package e2e

import (
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
)

// foldedCounts adds up the lines of a folded export that hold a frame, for each frame, and all of them under "".
func (s shell) foldedCounts(folded string) map[string]int {
	s.Helper()
	counts := map[string]int{}
	for line := range strings.Lines(folded) {
		space := strings.LastIndexByte(line, ' ')
		n, err := strconv.Atoi(strings.TrimSpace(line[space+1:]))
		if err != nil {
			s.Fatalf("%q is not a folded line", line)
		}
		frames := append(strings.Split(line[:space], ";"), "")
		slices.Sort(frames)
		for _, frame := range slices.Compact(frames) {
			counts[frame] += n
		}
	}
	return counts
}

func TestRecordReportExport(t *testing.T) {
	s := newShell(t)
	toy := s.toy()
	pid := s.running(exec.Command(toy))
	recorder := s.start(s.command("record", "-F", "1999", "--budget", "50", "-o", "run.xtop", pid))
	s.awaitSamples("run.xtop", 2000)
	_ = recorder.Process.Signal(syscall.SIGTERM)
	s.contains(s.expect(recorder, 0).stderr.String(), "samples", "run.xtop")
	if !alive(pid) {
		t.Error("xtop ended a process that it had attached to")
	}
	if info, err := os.Stat(s.path("run.xtop")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the recording's mode is %v (%v), want 0600", info.Mode(), err)
	}
	if err := os.Remove(toy); err != nil { // a recording carries its own names
		t.Fatal(err)
	}

	sum := s.summary("run.xtop")
	if sum.Truncated || sum.CompleteStacks < sum.Samples*99/100 {
		t.Errorf("summary = %+v, want a whole file with 99%% complete stacks", sum)
	}
	var top struct {
		Rows []struct {
			Name  string
			Total int
		}
	}
	s.decode(s.ok("report", "run.xtop", "--view", "top", "--json"), &top)
	s.ok("export", "run.xtop", "--format", "folded", "-o", "run.folded")
	folded := s.foldedCounts(s.read("run.folded"))
	for _, row := range top.Rows {
		if strings.HasPrefix(row.Name, "w") && row.Total != folded[row.Name] {
			t.Errorf("%s: the report has %d samples and the export %d", row.Name, row.Total, folded[row.Name])
		}
	}
	for name, want := range map[string]float64{"": 100, "w60": 60, "w30": 30, "w10": 10} {
		if got := 100 * float64(folded[name]) / float64(sum.Samples); math.Abs(got-want) > 5 {
			t.Errorf("%q has %.1f%% of the samples, want %v%%", name, got, want)
		}
	}
	s.contains(s.ok("report", "run.xtop"), "split", "spin", "w60")

	middle := (sum.Duration / 2).String()
	before, after := s.summary("run.xtop", "--to", middle).Samples, s.summary("run.xtop", "--from", middle).Samples
	if before == 0 || after == 0 || before+after != sum.Samples {
		t.Errorf("%d samples before %s and %d after, want two parts of %d", before, middle, after, sum.Samples)
	}
}

func TestAJobIsFilteredByRank(t *testing.T) {
	s := newShell(t)
	launcher := testenv.Compile(t, "gcc", "job/launcher.c", "-pthread")
	recorder := s.start(s.command("record", "-o", "job.xtop", s.running(exec.Command(launcher))))
	s.awaitSamples("job.xtop", 150)
	_ = recorder.Process.Signal(syscall.SIGINT)
	s.expect(recorder, 0)

	for rank, other := range map[string]string{"0": "1", "1": "0"} {
		counts := s.foldedCounts(s.ok("export", "job.xtop", "--format", "folded", "--rank", rank))
		if counts["rank"+rank+"_step"] == 0 || counts["worker"+rank+"_load"] == 0 ||
			counts["rank"+other+"_step"]+counts["worker"+other+"_load"] > 0 {
			t.Errorf("--rank %s gave %v, want that rank with its worker and nothing of the other", rank, counts)
		}
	}
	s.refuses(s.command("report", "job.xtop", "--rank", "2"), 1, "no rank 2", "0, 1")
}

func TestARecordingWithoutSamplesSaysWhy(t *testing.T) {
	s := newShell(t)
	asleep := s.expect(s.start(s.command("record", "-d", "300ms", "-o", "asleep.xtop", s.sleeper())), 0)
	s.contains(asleep.stderr.String(), "No CPU samples", "asleep")
	s.contains(s.ok("report", "asleep.xtop"), "No CPU samples")

	brief := s.expect(s.start(s.command("record", "-F", "1", "--", "true")), 0)
	s.contains(brief.stderr.String(), "No CPU samples", "exited")
	files := s.files("xtop-true-*.xtop")
	if len(files) != 1 {
		t.Fatalf("files with the default name: %v", files)
	}
	for _, file := range []string{"asleep.xtop", files[0]} {
		if sum := s.summary(file); sum.Samples != 0 || sum.Truncated {
			t.Errorf("%s: summary = %+v, want a whole file without samples", file, sum)
		}
	}
}

func TestAStartedCommandKeepsItsStreamsAndStatus(t *testing.T) {
	s := newShell(t)
	cmd := s.command("record", "-o", "a.xtop", "--", "sh", "-c", "cat; echo to stderr >&2; echo to three >&3; exit 42")
	third, err := os.Create(s.path("three"))
	if err != nil {
		t.Fatal(err)
	}
	defer third.Close()
	cmd.Stdin, cmd.ExtraFiles = strings.NewReader("from stdin"), []*os.File{third}
	r := s.expect(s.start(cmd), 42)
	if r.stdout.String() != "from stdin" || !strings.HasPrefix(r.stderr.String(), "to stderr\n") || s.read("three") != "to three\n" {
		t.Errorf("stdout %q, stderr %q, descriptor 3 %q", &r.stdout, &r.stderr, s.read("three"))
	}
	s.expect(s.start(s.command("record", "-o", "b.xtop", "--", "sh", "-c", "kill -SEGV $$")), 128+int(syscall.SIGSEGV))
}

func TestAStartedCommandKeepsIgnoredSignalsAndLimits(t *testing.T) {
	s := newShell(t)
	s.write("state", "#!/bin/sh\ngrep SigIgn /proc/self/status; cat /proc/self/limits; env | sort\n")
	script := `trap '' HUP INT; ulimit -Sn 500; ./state >direct; "$0" record --no-inject -- ./state >recorded`
	s.expect(s.start(s.program("sh", "-c", script, binary)), 0)
	if direct, recorded := s.read("direct"), s.read("recorded"); direct == "" || direct != recorded {
		t.Errorf("without xtop:\n%s\nunder xtop:\n%s", direct, recorded)
	}
}

func TestTheDurationEndsAStartedJob(t *testing.T) {
	s := newShell(t)
	r := s.expect(s.start(s.command("record", "-d", "1s", "--", "sh", "-c", "sleep 600 & echo $$ $!; wait")), 0)
	for pid := range strings.FieldsSeq(r.stdout.String()) {
		if alive(pid) {
			s.killLater(pid)
			t.Errorf("pid %s is still running", pid)
		}
	}
}

func TestAStartedCommandSurvivesXtop(t *testing.T) {
	s := newShell(t)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		name := strconv.Itoa(int(signal))
		r := s.start(s.command("record", "-o", name+".xtop", "--", "sh", "-c", "echo $$ >"+name+"; exec sleep 600 >&- 2>&-"))
		pid := s.awaitLine(name)
		s.killLater(pid)
		_ = r.Process.Signal(signal)
		if code := r.wait(); signal == syscall.SIGTERM {
			s.contains(r.stderr.String(), "pid "+pid+" left running")
			if code != 0 || s.summary(name+".xtop").Truncated {
				t.Errorf("after SIGTERM: exit code %d, want 0 and a whole recording", code)
			}
		}
		if !alive(pid) {
			t.Errorf("the command did not survive %v to xtop", signal)
		}
	}
}

// A script's background job starts with SIGINT ignored.
func TestSIGINTStopsARecordingInTheBackground(t *testing.T) {
	s := newShell(t)
	script := s.start(s.program("sh", "-c", `"$0" record -o bg.xtop "$1" & echo $! >pid; wait $!`, binary, s.running(exec.Command(s.toy()))))
	recorder, err := open(s.awaitLine("pid"))
	if err != nil {
		t.Fatal(err)
	}
	s.awaitSamples("bg.xtop", 1)
	_ = syscall.Kill(recorder.PID, syscall.SIGINT)
	s.expect(script, 0)
	if s.summary("bg.xtop").Truncated {
		t.Error("the recording was not closed")
	}
}

func TestDemoReport(t *testing.T) {
	s := newShell(t)
	report := s.expect(s.start(testenv.AsNobody(s.command("demo", "--report", "-d", "2s", "-F", "499", "--spill-dir", s.dir))), 0)
	s.contains(report.stdout.String(), "xtop-demo", "nearestHit")
	if left := s.files("*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestDoctor(t *testing.T) {
	s := newShell(t)
	testenv.Root(t)
	type check struct{ Name, State, Detail, Cause, Remedy string }
	examine := func(cmd *exec.Cmd) map[string]check {
		var out struct{ Checks []check }
		s.decode(s.expect(s.start(cmd), 0).stdout.String(), &out)
		checks := map[string]check{}
		for _, c := range out.Checks {
			checks[c.Name] = c
			if c.State == "unavailable" && (c.Cause == "" || c.Remedy == "") {
				t.Errorf("%+v lacks a cause or a remedy", c)
			}
		}
		return checks
	}
	pid := s.running(exec.Command(testenv.Pythons(t)[0], "-c", "import time; print('ready', flush=True); time.sleep(600)"))

	checks := examine(s.command("doctor", "--json", pid))
	for _, name := range []string{"process", "cpu/ebpf", "cpu/perf", "cpu/stop", "python", "injection"} {
		if checks[name].State != "ok" {
			t.Errorf("as root, %s is %+v", name, checks[name])
		}
	}
	checks = examine(testenv.AsNobody(s.command("doctor", "--json", pid)))
	for _, name := range []string{"process", "cpu/ebpf", "cpu/stop", "injection"} {
		if checks[name].State != "unavailable" {
			t.Errorf("as another user, %s is %+v", name, checks[name])
		}
	}
	s.contains(s.ok("doctor"), "cpu/ebpf", "gpu", "cuda", "spill")
}

func TestDumpFindsAProcessByName(t *testing.T) {
	s := newShell(t)
	name := "toy" + strconv.Itoa(os.Getpid())
	if err := os.Rename(s.toy(), s.path(name)); err != nil {
		t.Fatal(err)
	}
	first := s.running(exec.Command(s.path(name)))
	s.contains(s.ok("dump", name), first, "root_loop")
	second := s.running(exec.Command(s.path(name)))
	s.refuses(s.command("dump", name), 1, "2 processes", first, second)
}
