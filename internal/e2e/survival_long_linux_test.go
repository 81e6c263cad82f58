//go:build long

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"xtop/internal/testenv"
)

func TestLongCUDATargetSurvivesKilledXtops(t *testing.T) {
	t.Parallel()
	testenv.OnEachDriver(t, func(t *testing.T, d testenv.Driver) {
		s := newShell(t)
		random := rand.New(rand.NewPCG(1, 0))
		// The agent is loaded once a process, so fresh processes put more of the kills into its loading.
		for process, loop := range slices.Repeat([]string{"loop 20000", "loop-graph"}, 4) {
			program := testenv.Converse(t, d.Command())
			program.Expect(t, loop, "done")
			for round := range 25 {
				file := fmt.Sprintf("%d-%d.xtop", process, round)
				r := s.start(s.command("record", "--gpu-detail", []string{"auto", "full"}[round%2], "-o", file, strconv.Itoa(program.PID)))
				testenv.Eventually(t, file, func() bool { return len(s.files(file)) > 0 })
				time.Sleep(time.Duration(random.Int64N(int64(time.Duration(1+round) * 4 * time.Millisecond))))
				_ = r.Process.Kill()
				r.wait()
				if _, err := strconv.Atoi(program.Ask(t, "count")); err != nil {
					t.Fatalf("%s, round %d: %v", loop, round, err)
				}
			}
			if d.Fake && process < 2 {
				testenv.Eventually(t, "the lease to lapse", func() bool { return program.Ask(t, "tracing") == "0" })
			}
			if process < 2 {
				// This one waits out the lease of the dead xtop's hooks, which leaves the next less to keep up with.
				s.recordLaunches("counts", "counted "+loop, program.PID, func() {})
				// On a starved machine the loop's launches can hold xtop up until its own lease lapses.
				tries := 0
				testenv.Eventually(t, "a new xtop to time a memset", func() bool {
					tries++
					file := fmt.Sprint(loop, tries)
					s.recordKernels(file, program.PID, func() { program.Expect(t, "mix", "done") })
					return slices.ContainsFunc(s.launchRows(file), func(row launchRow) bool { return row.Name == "memset" && row.Timed == 1 })
				})
			}
			program.End()
		}
	})
}

// Hard case C18.
func TestLongTheTargetRunsOnWheneverXtopIsStopped(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	signals := []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL}
	for seed, source := range []string{"ebpf", "perf", "stop"} {
		t.Run(source, func(t *testing.T) {
			s := newShell(t)
			pid := s.running(exec.Command(s.toy()))
			p, err := open(pid)
			if err != nil {
				t.Fatal(err)
			}
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			sampled := 0
			for round := range 100 {
				signal, file := signals[round%len(signals)], fmt.Sprintf("%d.xtop", round)
				r := s.start(s.command("record", "--probes", "cpu", "--cpu-source", source, "-F", "4999", "--budget", "100", "-o", file, pid))
				// The file appears as collectors start, so the moments fall among their work however busy the machine.
				testenv.Eventually(t, file, func() bool { return len(s.files(file)) > 0 })
				time.Sleep(time.Duration(random.Int64N(int64(50 * time.Millisecond))))
				_ = r.Process.Signal(signal)
				if code := r.wait(); signal != syscall.SIGKILL && code != 0 {
					t.Errorf("round %d: exit code %d after %v\n%s", round, code, signal, &r.stderr)
				}
				s.awaitRunning(p, fmt.Sprintf("%v in round %d", signal, round))
				if s.samplesIn(file) > 0 {
					sampled++
				}
			}
			if sampled == 0 {
				t.Error("no round lasted until sampling had begun")
			}
		})
	}
}
