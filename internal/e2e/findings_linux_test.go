//go:build long

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"xtop/internal/testenv"
	"xtop/recorder/findings"
	"xtop/recorder/query"
)

// awaitFinding has a program do some work until its recording shows the finding. A loaded machine adds others.
func (s shell) awaitFinding(program *testenv.Dialogue, work, kind string, env ...string) {
	s.Helper()
	cmd := s.command("record", "-o", "r.xtop", strconv.Itoa(program.PID))
	cmd.Env = append(cmd.Environ(), env...)
	r := s.start(cmd)
	s.awaitProbe("cpu")
	testenv.Eventually(s, "a finding of "+kind, func() (found bool) {
		program.Ask(s, work)
		s.query("r.xtop", func(q *query.Session) {
			found = slices.ContainsFunc(findings.New(q).Find(query.Filter{From: q.Overview().End - 4e9}), func(f findings.Finding) bool { return f.Kind == kind })
		})
		return found
	})
	s.must(r.Process.Signal(syscall.SIGINT))
	s.expect(r, 0)
}

func TestLongPlantedFaultsAreFound(t *testing.T) {
	testenv.Root(t)
	for _, kind := range []string{"gil", "gc", "page-faults", "retransmits"} {
		t.Run(kind, func(t *testing.T) {
			s := newShell(t)
			s.awaitFinding(testenv.Converse(t, exec.Command("python3", "-B", testenv.Path(t, "testdata/findings/host.py"))), kind+" 0.5", kind)
		})
	}
}

func TestLongAHotGPUIsFound(t *testing.T) {
	s, driver := newShell(t), testenv.FakeDriver(t)
	s.must(os.Rename(testenv.Compile(t, "gcc", "fakegpu/nvml.c", "-shared", "-fPIC"), filepath.Join(driver.Dir, "libnvidia-ml.so.1")))
	cmd := exec.Command("python3", testenv.Path(t, "testdata/spans/steps.py"))
	cmd.Env = driver.Command().Env
	s.awaitFinding(testenv.Converse(t, cmd), "10", "gpu-throttled", "LD_LIBRARY_PATH="+driver.Dir, "FAKE_NVML_CLOCK=600", "FAKE_NVML_REASONS=0x20")
}
