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
	want := after - before
	if stolen = min(stolenTime(t)-stolen, want/4); p.source == cpu.Stop { // which needs no timer
		stolen = 0
	}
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
	t.Logf("samples stand for %v of %v; losses %v; %v may be stolen", got, want, p.losses, stolen)
	if got > want*11/10 || got+lost+stolen < want*9/10 {
		t.Error("the samples do not add up to the toy's CPU time")
	}
}

// stall stops the sampler while the toy uses that much CPU time.
func (p *profile) stall(toy *toy, length time.Duration) {
	halt(p.cmd.Process.Pid)
	_, before := toy.used(p.t)
	testenv.Eventually(p.t, "CPU time", func() bool { _, now := toy.used(p.t); return now-before > length })
}

// halt returns once a child has stopped.
func halt(pid int) {
	_ = unix.Kill(pid, unix.SIGSTOP)
	_, _ = unix.Wait4(pid, nil, unix.WUNTRACED, nil)
}

// A ring tells of the first stall's losses with its next record. After the second there is none.
func TestPerfCountsEachLossOnce(t *testing.T) {
	t.Parallel()
	need(t, cpu.Perf)
	if !perfevent.CountsLosses() {
		t.Skip("needs Linux 6.0")
	}
	const first, period = 100 * time.Millisecond, time.Second / 1999
	for name, c := range map[string]struct {
		scene       string
		descriptors uint64
		second      time.Duration
		sweep       bool // the stall is long enough to show in the accounts, before the end
	}{
		"inherited events":  {"threads", 0, 200 * time.Millisecond, false},
		"events of threads": {"idle-threads", 64, 1200 * time.Millisecond, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			toy := startToy(t, awkward(t), c.scene)
			_, before := toy.used(t)
			p := startSampler(t, request{PID: toy.PID, Source: cpu.Perf, Hz: 1999, Descriptors: c.descriptors}, true)
			toy.proceed()
			p.awaitCalls(10, "new_work")
			stolen := stolenTime(t)
			p.stall(toy, first)
			resumed := recorder.Now()
			_ = p.cmd.Process.Signal(unix.SIGCONT)
			p.await("a later sample", func() bool { return p.samples[len(p.samples)-1].Time > resumed })

			p.stall(toy, c.second)
			halt(toy.PID)
			stolen = stolenTime(t) - stolen
			_ = p.cmd.Process.Signal(unix.SIGCONT)
			lost := func(reason string) time.Duration { return time.Duration(p.losses[reason]) * period }
			if c.sweep {
				p.await("a sweep", func() bool { return lost(collect.LostBufferFull)+lost(collect.LostUnseen) > c.second/2 })
			}
			p.finish()
			_, after := toy.used(t)
			sampled := time.Duration(len(p.samples)) * period
			if full := lost(collect.LostBufferFull); full+stolen < (first+c.second)/2 || sampled+full+lost(collect.LostUnseen) > (after-before)*11/10 {
				t.Errorf("of %v, %v came in stalls; %v has samples, and the losses are %v", after-before, first+c.second, sampled, p.losses)
			}
		})
	}
}
