//go:build long

package e2e

import (
	"slices"
	"strings"
	"testing"

	"xtop/internal/testenv"
	"xtop/recorder"
)

func TestLongFindingsOfAgents(t *testing.T) {
	kinds := []string{"agent-loop", "retry-storm", "token-spike", "sensitive-access"}
	for _, kind := range kinds {
		for variant, want := range map[string]string{"planted": kind, "healthy": ""} {
			t.Run(kind+" "+variant, func(t *testing.T) {
				s := newShell(t)
				cmd := s.client("--probes", "tls,syscalls", "--budget", "100", "--", testenv.Tool(t, "/usr/bin/python3"), s.script("findings/agent.py"), s.modelAPI(), kind, variant)
				input, err := cmd.StdinPipe()
				if err != nil {
					t.Fatal(err)
				}
				r := s.start(cmd)
				testenv.Eventually(t, "the agent's last request", func() bool {
					return slices.ContainsFunc(s.requests(), func(span recorder.Span) bool { return span.Attribute("status") == "204" })
				})
				if kind == "sensitive-access" {
					testenv.Eventually(t, "the file's name", func() bool {
						return strings.Contains(s.ok("report", "run.xtop", "--view", "syscalls", "--json"), ".ssh/id_test")
					})
				}
				_ = input.Close()
				s.expect(r, 0)
				var report struct{ Rows []struct{ Kind string } }
				s.decode(s.ok("report", "run.xtop", "--view", "findings", "--json"), &report)
				var found []string
				for _, row := range report.Rows {
					if slices.Contains(kinds, row.Kind) { // a loaded machine has findings of its own
						found = append(found, row.Kind)
					}
				}
				if got := strings.Join(found, " "); got != want {
					t.Errorf("found %q, want %q", got, want)
				}
			})
		}
	}
}
