package e2e

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"xtop/internal/features"
	"xtop/internal/testenv"
)

func TestDoctorAgreesWithTheTableOfFeatures(t *testing.T) {
	s := newShell(t)
	testenv.Root(t)
	for name, most := range map[string]string{"perf_event_paranoid": "2", "yama/ptrace_scope": "0"} {
		if text, _ := os.ReadFile("/proc/sys/kernel/" + name); strings.TrimSpace(string(text)) > most {
			t.Skipf("needs %s of at most %s", name, most)
		}
	}
	pythons := testenv.Pythons(t)
	pid := s.running(testenv.AsNobody(exec.Command(pythons[len(pythons)-1], "-c", "import time; print('ready', flush=True); time.sleep(600)")))
	type check struct{ Name, State, Cause string }
	levels := map[string]features.Level{"ok": features.Yes, "degraded": features.Partly, "unavailable": features.No}
	for column, who := range []string{"root", "the owner", "the owner in a sandbox"} {
		var out bytes.Buffer
		cmd, start := s.command("doctor", "--json", pid), (*exec.Cmd).Start
		if cmd.Stdout = &out; column > 0 {
			testenv.AsNobody(cmd)
		}
		if column == 2 {
			start = testenv.StartSandboxed
		}
		if err := errors.Join(start(cmd), cmd.Wait()); err != nil {
			t.Fatal(err)
		}
		var doctor struct{ Checks []check }
		s.decode(out.String(), &doctor)
		doctor.Checks = slices.DeleteFunc(doctor.Checks, func(c check) bool { return c.Name == runtime.GOARCH }) // a caution, and no feature
		for i, f := range features.All {
			if i >= len(doctor.Checks) || doctor.Checks[i].Name != f.Check || len(doctor.Checks) > len(features.All) {
				t.Fatalf("internal/features must list doctor's checks in their order: %+v", doctor.Checks)
			}
			got, want := levels[doctor.Checks[i].State], []features.Level{f.Root, f.Owner, f.Sandbox}[column]
			if got != want && (f.Needs == "" || got == features.Yes) {
				t.Errorf("for %s the table says %q of %+v", who, want, doctor.Checks[i])
			}
		}
	}
}
