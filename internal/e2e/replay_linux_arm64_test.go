//go:build vm

package e2e

import (
	"os"
	"strings"
	"testing"
)

// .ci/vm/run.sh reads what is left in /exchange with the host's xtop, and must get the same stacks.
func TestRecordingForAnotherMachine(t *testing.T) {
	s := underSettings(t, "2", "0")
	states := s.recordUntilSeen(s.recordOwnToy("--budget", "100", "--func", "w10", "--probes", "cpu"))
	s.contains(states["cpu"], "ok", "eBPF")
	s.expectTimed("w10")
	folded := s.ok("export", "toy.xtop", "--format", "folded")
	for line := range strings.Lines(folded) {
		// While it is being hooked, the thread passes through xtop's stub, which has no name.
		if strings.Contains(line, ";spin") && !strings.HasPrefix(line, "_start;") {
			t.Errorf("a stack is cut: %s", line)
		}
	}
	recording, err := os.ReadFile(s.path("toy.xtop"))
	if err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{"toy.xtop": recording, "toy.folded": []byte(folded)} {
		if err := os.WriteFile("/exchange/"+name, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
