package sched

import (
	"bytes"
	"fmt"
	"testing"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"xtop/recorder"
)

func TestSharedStructuresAgree(t *testing.T) {
	spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
	must(t, err)
	for name, size := range map[string]uintptr{
		"thread": unsafe.Sizeof(kernelThread{}), "wait": unsafe.Sizeof(kernelWait{}), "latencies": unsafe.Sizeof(latencies{}),
		"work": unsafe.Sizeof(work{}),
	} {
		var c *btf.Struct
		if err := spec.Types.TypeByName(name, &c); err != nil || uintptr(c.Size) != size {
			t.Errorf("%s has %d bytes in Go, and in C is %v (%v)", name, size, c, err)
		}
	}
}

// steady gives a pacer so many switches a second on one busy core for a while.
func steady(p *pacer, switches float64, seconds int) {
	for range 5 * seconds {
		elapsed := time.Duration(float64(pollInterval) * p.duty)
		wanted := int64(min(switches*elapsed.Seconds(), 20*float64(pollInterval)/float64(p.spacing))) // of 20 waiting threads
		taken := min(wanted, int64(p.stacks))
		p.observe(load{
			elapsed: elapsed, ran: elapsed, switches: int64(switches * elapsed.Seconds()),
			stacks: wanted, taken: taken, stackTime: time.Duration(taken) * 50 * time.Microsecond,
		})
	}
}

func TestPacerKeepsToTheBudget(t *testing.T) {
	const budget = 0.01
	p := newPacer(budget, 10*time.Millisecond, 2)
	if steady(p, 50, 10); p.duty != 1 || p.spacing != p.finest {
		t.Errorf("a quiet job is traced %v of the time, with stacks %v apart", p.duty, p.spacing)
	}
	for _, switches := range []float64{5000, 200_000, 2_000_000} {
		steady(p, switches, 10)
		cost := switches*switchCost.Seconds()*p.duty + 20*50e-6/p.spacing.Seconds()
		if cost > 1.2*budget || cost < budget/2 || (p.duty == 1) != (switches == 5000) {
			t.Errorf("%v switches a second cost %.4f, traced %v of the time with stacks %v apart", switches, cost, p.duty, p.spacing)
		}
	}
	if steady(p, 20, 10); p.duty != 1 || p.spacing != p.finest {
		t.Errorf("a job that has calmed down is traced %v of the time, with stacks %v apart", p.duty, p.spacing)
	}
}

func TestLedgerMakesUpForATotalReadTooHigh(t *testing.T) {
	l := ledger{from: 1000}
	first, second := l.close(threadFiles{}, totals{Running: 130}, 1100), l.close(threadFiles{}, totals{Running: 120, Runnable: 30}, 1200)
	if first.Running != 100 || first.Blocked != 0 || second.Running != 20 || second.Runnable != 30 || second.Blocked != 50 {
		t.Errorf("the intervals are %+v and %+v", first, second)
	}
}

func TestTheDriversOwnThreadsDoNotWaitForTheGPU(t *testing.T) {
	in := func(path string) recorder.Frame { return recorder.Frame{Module: &recorder.Module{Path: path}} }
	libc, driver := in("/lib/libc.so.6"), in("/usr/lib/libcuda.so.580.1")
	if inGPUDriver([]recorder.Frame{libc, driver, driver, libc}) || !inGPUDriver([]recorder.Frame{libc, driver, in("/torch/libcudart.so.13"), libc}) {
		t.Error("only a call from the program is a wait for the GPU")
	}
}

func FuzzParseCounters(f *testing.F) {
	f.Add([]byte("1229302 106318 2\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := parseCounters(text)
		if again, _ := parseCounters(fmt.Appendf(nil, "%d %d %d\n", c.ran, c.delayed, c.arrivals)); err == nil && (again != c || c.ran < 0) {
			t.Errorf("%q gives %+v", text, c)
		}
	})
}
