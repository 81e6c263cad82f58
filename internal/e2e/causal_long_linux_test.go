//go:build long

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"xtop/internal/testenv"
	"xtop/recorder/query"
)

// At 95% most of the threads' time is pauses, so the signals come during one.
func TestLongNothingIsStoppedOrInterruptedWhateverEndsExperiments(t *testing.T) {
	s := newShell(t)
	program := testenv.Converse(t, exec.Command(testenv.Compile(s, "gcc", "causal/waiter.c", "-O2", "-pthread")))
	counts := func() (units, rounds, interrupted int) {
		if _, err := fmt.Sscan(program.Ask(t, "count"), &units, &rounds, &interrupted); err != nil {
			t.Fatal(err)
		}
		return units, rounds, interrupted
	}
	random := rand.New(rand.NewPCG(1, 1))
	for round, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGKILL, syscall.SIGTERM} {
		file, region := fmt.Sprintf("%d.xtop", round), []string{"busy", "self:between"}[round/2]
		r := s.start(s.command("causal", "--progress", "done", "--region", region, "--speedup", "95", "--window", "50ms", "-F", "499", "-o", file, strconv.Itoa(program.PID)))
		s.awaitExperiments(file, 1)
		time.Sleep(time.Duration(random.Int64N(int64(100 * time.Millisecond))))
		_ = r.Process.Signal(signal)
		if signal != syscall.SIGSTOP {
			r.wait()
		}
		units, rounds, _ := counts()
		testenv.Eventually(t, "every thread to run on", func() bool {
			nowUnits, nowRounds, _ := counts()
			return nowUnits > units+200 && nowRounds > rounds+20
		})
		if signal == syscall.SIGSTOP {
			_ = r.Process.Kill()
			r.wait()
		}
		if _, _, interrupted := counts(); interrupted > 0 {
			t.Fatalf("%d calls were interrupted by %v in round %d", interrupted, signal, round)
		}
	}
}

func TestLongCausalOnMemcached(t *testing.T) {
	testenv.Root(t)
	server, client := testenv.Tool(t, "memcached"), testenv.Tool(t, "memcaslap")
	s := newShell(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	address := listener.Addr().String()
	s.must(listener.Close())
	shim := testenv.Compile(s, "gcc", "causal/planted.c", "-O2", "-shared", "-fPIC", "-pthread", "-DCALL=sendmsg")
	pid := s.running(exec.Command("sh", "-c", `echo ready; LD_PRELOAD=$0 exec $1 -u root -t 1 -l $2`, shim, server, address))
	s.running(exec.Command("sh", "-c", `echo ready; while :; do $0 -s $1 -T 1 -c 4 -t 1h -X 64 -w 1k >/dev/null 2>&1; sleep 0.1; done`, client, address))
	r := s.start(s.command("causal", "--progress", "syscall:sendmsg", "--window", "10ms", "-F", "499", "-o", "m.xtop", pid))
	s.awaitCausal("m.xtop", "experiments on the planted delay, and a warning", func(c query.Causal) bool {
		return slices.ContainsFunc(c.Regions, func(r query.CausalRegion) bool { return r.Name == "planted_delay" && r.Headline.Experiments > 0 }) &&
			strings.Contains(strings.Join(c.Study.Warnings, " "), "outside the target")
	})
	_ = r.Process.Signal(syscall.SIGINT)
	s.contains(s.expect(r, 0).stderr.String(), "outside the target")
}
