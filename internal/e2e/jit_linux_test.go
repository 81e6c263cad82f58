package e2e

import (
	"os"
	"testing"
	"time"

	"xtop/internal/testenv"
)

// withPerfMap removes a process's perf map once the test is over.
func (s shell) withPerfMap(pid string) string {
	s.Cleanup(func() { _ = os.Remove("/tmp/perf-" + pid + ".map") })
	return pid
}

func (s shell) node(flags ...string) string {
	s.Helper()
	flags = append(flags, "--no-turbo-inlining", "--single-threaded", s.share("jit/split.js"))
	return s.withPerfMap(s.owned(testenv.Tool(s, "node"), flags...))
}

func TestNodeWithAPerfMap(t *testing.T) {
	s := newShell(t)
	pid := s.node("--perf-basic-prof", "--interpreted-frames-native-stack")
	p := s.profile("auto", pid, 400)
	p.want("spin", `^_start;.*;root_loop;step;w\d0;spin`)
	p.wantSplit()
	s.contains(s.ok("doctor", pid), "Node, perf map")
}

func TestNodeWithoutOneGetsTheRemedy(t *testing.T) {
	s := newShell(t)
	pid := s.node()
	s.contains(s.ok("doctor", pid), "no perf map or jitdump file", "--perf-basic-prof")
	screen := s.onTerminal(160, 50, s.command("attach", "--probes", "cpu", pid))
	screen.see("jit degraded")
	screen.press("6")
	screen.see("--perf-basic-prof")
	screen.press("q")
	screen.leftInOrder(0)
}

func TestAPerfMapOfAnotherIsNotUsed(t *testing.T) {
	testenv.Root(t)
	s := newShell(t)
	pid := s.withPerfMap(s.owned("sh", "-c", "echo ready; exec sleep 600"))
	path := "/tmp/perf-" + pid + ".map"
	s.write("secret", "1000 10 secret\n")
	s.must(os.Chmod(s.path("secret"), 0o600))
	s.must(os.Link(s.path("secret"), path))
	s.contains(s.ok("doctor", pid), "is not used: permission denied")
	s.must(os.Chmod(path, 0o644))
	s.contains(s.ok("doctor", pid), "JIT, perf map")
	s.must(os.Chown(path, 4242, 4242))
	s.contains(s.ok("doctor", pid), "belongs to another user")
	s.must(os.Chown(path, testenv.Nobody, testenv.Nobody))
	s.must(os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
	s.contains(s.ok("doctor", pid), "older than the process")
}
