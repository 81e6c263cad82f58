//go:build vm

package latency_test

import (
	"os"
	"strconv"
	"testing"

	"xtop/internal/testenv"
	"xtop/probes/faults"
)

func TestReclaimInACgroup(t *testing.T) {
	testenv.VM(t)
	s := newScene(t, "overfill")
	const group = "/sys/fs/cgroup/small"
	if err := os.Mkdir(group, 0o755); err != nil {
		t.Fatal(err)
	}
	testenv.Set(t, "/sys/fs/cgroup/cgroup.subtree_control", "+memory")
	testenv.Set(t, group+"/memory.max", "8M")
	testenv.Set(t, group+"/cgroup.procs", strconv.Itoa(s.PID))
	s.probe(faults.Run)
	s.play()
	if r := s.row("cgroup reclaim", ""); r.Count == 0 || r.Total <= 0 {
		t.Errorf("writing 24 MB in a cgroup of 8 gave %d stalls of %v", r.Count, r.Total)
	}
	s.caseThrough("cgroup reclaim", "", "_start", "main", "overfill")
}
