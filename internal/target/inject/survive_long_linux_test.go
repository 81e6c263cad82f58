//go:build long

package inject

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/internal/testenv"
)

// The jobs leave out epoll_wait and its kin: a kill in the microseconds after a stop lets their EINTR through.
func TestLongTargetSurvivesTheDeathOfXtop(t *testing.T) {
	_, library := buildLibrary(t)
	steady := buildSteady(t)
	for jobs, rounds := range map[string]int{"sleep masked dlerror registers": 200, "registers": 8} {
		t.Run(jobs, func(t *testing.T) {
			s := start(t, exec.Command(steady, strings.Fields(jobs)...))
			random := rand.New(rand.NewPCG(18, uint64(rounds)))
			for round := range rounds {
				helper := exec.Command(os.Args[0], "helper", "forever", strconv.Itoa(s.PID), library)
				testenv.Start(t, helper)
				time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond))))
				_ = helper.Process.Signal(syscall.SIGKILL)
				_ = helper.Wait()
				if !s.Alive() {
					t.Fatalf("round %d: %q", round, slices.Compact(s.program.Fresh(t, 0)))
				}
				tids, _ := s.Threads()
				for _, tid := range tids {
					if stat, _ := s.Stat(tid); stat.State == 't' || stat.State == 'T' {
						t.Fatalf("round %d: thread %d is left in state %c", round, tid, stat.State)
					}
				}
			}
			s.mustBeWell(t)
			testenv.Eventually(t, "the loading threads to end", func() bool {
				tids, _ := s.Threads()
				return len(tids) == len(strings.Fields(jobs))
			})
			t.Logf("%d loads finished", s.copies())
		})
	}
}
