package e2e

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"xtop/internal/testenv"
	"xtop/recorder"
	"xtop/recorder/query"
)

// cgroup makes an empty cgroup, which is removed once the processes that the test starts later have ended.
func (s shell) cgroup() string {
	s.Helper()
	testenv.Root(s)
	for _, top := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/pids"} {
		if _, err := os.Stat(top + "/cgroup.procs"); err != nil {
			continue
		}
		dir, err := os.MkdirTemp(top, "xtop-test-*.service")
		if err != nil {
			continue
		}
		s.must(os.Chmod(dir, 0o755))
		s.must(os.Mkdir(dir+"/inner", 0o755))
		s.Cleanup(func() { s.removeCgroup(dir) })
		return dir
	}
	s.Skip("needs a cgroup hierarchy that can be written")
	return ""
}

func (s shell) removeCgroup(dir string) {
	testenv.Eventually(s, "the cgroup to be removed", func() bool {
		_ = os.Remove(dir + "/inner")
		err := os.Remove(dir)
		return err == nil || os.IsNotExist(err)
	})
}

func (s shell) move(pid, cgroup string) {
	s.Helper()
	s.must(os.WriteFile(cgroup+"/cgroup.procs", []byte(pid), 0))
}

// query asks a recording that may be unfinished, or not there yet.
func (s shell) query(file string, ask func(*query.Session)) {
	if recorded, err := query.Open(s.path(file)); err == nil {
		ask(recorded)
		s.must(recorded.Close())
	}
}

func (s shell) samplesOf(file, pid string, from recorder.Time) (samples int64) {
	n, _ := strconv.Atoi(pid)
	s.query(file, func(r *query.Session) {
		samples = r.Profile(query.Filter{PIDs: []int{n}, From: from}, query.CPU).Complete
	})
	return samples
}

func (s shell) awaitSamplesOf(file, pid string, from recorder.Time) {
	s.Helper()
	testenv.Eventually(s, "samples of pid "+pid, func() bool { return s.samplesOf(file, pid, from) >= 5 })
}

func TestCgroupMembersComeAndGo(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"ebpf", "perf", "stop"} {
		t.Run(source, func(t *testing.T) {
			s := newShell(t)
			group, elsewhere, toy := s.cgroup(), s.cgroup(), s.toy()
			name := strings.TrimSuffix(filepath.Base(group), ".service")
			r := s.start(s.command("record", "--cgroup", name, "-o", "r.xtop", "--probes", "cpu", "--cpu-source", source))
			first, second := s.running(exec.Command(toy)), s.running(exec.Command(toy))
			s.move(first, group)
			s.awaitSamplesOf("r.xtop", first, 0)

			joined := recorder.Now()
			s.move(first, elsewhere)
			s.move(second, group+"/inner")
			var left recorder.Time
			testenv.Eventually(t, "the first process to leave", func() bool {
				s.query("r.xtop", func(r *query.Session) {
					for _, p := range r.Overview().Processes {
						if p.Exit != nil && fmt.Sprint(p.PID) == first {
							left = p.Exit.Time
						}
					}
				})
				return left != 0
			})
			s.awaitSamplesOf("r.xtop", second, left)
			if late, all, since := s.samplesOf("r.xtop", first, left), s.samplesOf("r.xtop", second, 0), s.samplesOf("r.xtop", second, joined); late > 0 || all != since {
				t.Errorf("%d samples are from after a process left, and %d from before one joined", late, all-since)
			}

			// The session outlasts an empty cgroup, and ends with its directory.
			s.move(second, elsewhere)
			back := recorder.Now()
			s.move(first, group)
			s.awaitSamplesOf("r.xtop", first, back)
			for _, pid := range []string{first, second} {
				p, _ := open(pid)
				s.must(syscall.Kill(p.PID, syscall.SIGKILL))
			}
			s.removeCgroup(group)
			s.expect(r, 0)
		})
	}
}

func TestCgroupIsHookedProbedAndDumped(t *testing.T) {
	s := newShell(t)
	group, elsewhere := s.cgroup(), s.cgroup()
	first := s.sleeper()
	s.move(first, group)
	r := s.start(s.command("record", group, "-o", "r.xtop", "--probes", "funcs,syscalls", "--func", "step", "--budget", "100"))
	toy := s.toy()
	second, third := s.running(exec.Command(toy)), s.running(exec.Command("sh", "-c", "echo ready; while :; do sleep 0.1; done"))
	testenv.Eventually(t, "the recording", func() bool { return len(s.read("r.xtop")) > 0 })
	original := s.codeOf(second, toy, "step")
	s.move(second, group)
	s.move(third, group)
	testenv.Eventually(t, "the newcomers' calls", func() (found bool) {
		s.query("r.xtop", func(r *query.Session) {
			rows := r.Calls(query.Filter{}).Rows
			has := func(name string) bool {
				return slices.ContainsFunc(rows, func(row query.CallRow) bool { return row.Name == name && row.Count > 0 })
			}
			found = has("step") && has("execve")
		})
		return found
	})
	s.contains(s.ok("dump", "--cgroup", group), first, second)
	s.contains(s.ok("doctor", group), "pid "+first)
	if s.codeOf(second, toy, "step") == original {
		t.Error("the function is not patched")
	}
	s.move(second, elsewhere)
	testenv.Eventually(t, "the hook to be taken out", func() bool { return s.codeOf(second, toy, "step") == original })
	s.must(r.Process.Signal(syscall.SIGINT))
	s.expect(r, 0)
}

// codeOf returns the first bytes of a function in a process of a static program.
func (s shell) codeOf(pid, program, function string) (code [8]byte) {
	s.Helper()
	f, err := elf.Open(program)
	s.must(err)
	defer f.Close() //nolint:errcheck // only read
	symbols, err := f.Symbols()
	s.must(err)
	p, err := open(pid)
	s.must(err)
	_, err = p.ReadMemory(code[:], symbols[slices.IndexFunc(symbols, func(sym elf.Symbol) bool { return sym.Name == function })].Value)
	s.must(err)
	return code
}

func TestBadCgroups(t *testing.T) {
	s := newShell(t)
	group := s.cgroup()
	s.refuses(s.command("record", "--cgroup", "xtop-no-such-unit"), 1, "no cgroup named", "/proc/PID/cgroup")
	s.refuses(s.command("record", "--cgroup", group, s.sleeper()), 2, "takes the place of a pid")
	s.refuses(s.command("record", "--cgroup", group, "--", "true"), 2, "takes the place of a pid")
	s.refuses(s.command("dump", group), 1, "holds no process")
	s.move(s.sleeper(), group)
	s.refuses(testenv.AsNobody(s.command("record", group)), 1, "is ours to read", "sudo xtop record")
}
