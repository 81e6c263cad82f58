package cpu_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
	"xtop/probes/cpu"
	"xtop/probes/cpu/internal/cputime"
	"xtop/probes/internal/collect"
	"xtop/probes/internal/perfevent"
	"xtop/recorder"
)

// used returns an instant, and the toy's CPU time up to it.
func (toy *toy) used(t *testing.T) (recorder.Time, time.Duration) {
	t.Helper()
	for {
		at := recorder.Now()
		total, err := cputime.Total(toy.Process)
		if err != nil {
			t.Fatal(err)
		}
		if recorder.Now().Sub(at) < 10*time.Millisecond { // or the test was preempted between the two
			return at, total
		}
	}
}

// stolenTime is what a hypervisor has taken from all cores. No timer fires in it, yet a thread can be charged for it.
func stolenTime(t *testing.T) time.Duration {
	t.Helper()
	text, _ := os.ReadFile("/proc/stat")
	var other, ticks time.Duration
	if _, err := fmt.Sscanf(string(text), "cpu %d %d %d %d %d %d %d %d", &other, &other, &other, &other, &other, &other, &other, &ticks); err != nil {
		t.Fatal(err)
	}
	return ticks * 10 * time.Millisecond
}

// checkTimeAddsUp compares the samples with the kernel's count of CPU time.
func checkTimeAddsUp(t *testing.T, toy *toy, p *profile) {
	t.Helper()
	stolen := stolenTime(t)
	from, before := toy.used(t)
	to, after := from, before
	p.await("CPU time", func() bool {
		to, after = toy.used(t)
		return after-before > time.Second
	})
	want, stolen := after-before, stolenTime(t)-stolen
	p.finish()
	var got time.Duration
	last := map[int]recorder.Time{}
	for _, s := range p.samples {
		if from <= s.Time && s.Time <= to {
			// A stop stands for all the time since its thread's last, which a stall can put long before from.
			if previous := last[s.TID]; previous != 0 && previous < from {
				s.Period = time.Duration(float64(s.Period) * float64(s.Time-from) / float64(s.Time-previous))
			}
			got += s.Period
		}
		last[s.TID] = s.Time
	}
	// On a busy machine the sampler can fall behind at this rate, and then says so.
	lost := time.Duration(p.losses[collect.LostBufferFull]) * time.Second / 1999
	t.Logf("samples stand for %v of %v; losses %v; the host took %v", got, want, p.losses, stolen)
	if got > want*11/10 || got+lost+stolen < want*9/10 {
		t.Error("the samples do not add up to the toy's CPU time")
	}
}

func TestPerfCountsTheLossesOfItsLastMoments(t *testing.T) {
	t.Parallel()
	need(t, cpu.Perf)
	if !perfevent.CountsLosses() {
		t.Skip("needs Linux 6.0")
	}
	for name, descriptors := range map[string]uint64{"inherited": 0, "busy threads": 64} {
		t.Run(name, func(t *testing.T) {
			toy := startToy(t, awkward(t), "idle-threads")
			p := startSampler(t, request{PID: toy.PID, Source: cpu.Perf, Hz: 1999, Descriptors: descriptors}, true)
			toy.proceed()
			p.awaitCalls(10, "burn")
			halt := func(pid int) {
				_ = unix.Kill(pid, unix.SIGSTOP)
				_, _ = unix.Wait4(pid, nil, unix.WUNTRACED, nil)
			}
			halt(p.cmd.Process.Pid)
			_, before := toy.used(t)
			stolen := stolenTime(t)
			var missed time.Duration
			testenv.Eventually(t, "CPU time", func() bool {
				_, now := toy.used(t)
				missed = now - before - (stolenTime(t) - stolen)
				return missed > 200*time.Millisecond
			})
			halt(toy.PID)
			_ = p.cmd.Process.Signal(unix.SIGCONT)
			p.finish()
			if lost := time.Duration(p.losses[collect.LostBufferFull]) * time.Second / 1999; lost < missed/2 {
				t.Errorf("the sampler stood still for %v of CPU time, and counts %v as lost", missed, lost)
			}
		})
	}
}
