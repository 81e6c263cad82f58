package bpf

import (
	_ "embed" // for the program
	"math"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/probes/internal/capture"
	"xtop/probes/internal/perfevent"
)

//go:embed sampler.bpf.o
var object []byte

// load attaches a sampler whose job is empty. p, which may be nil, is for the wording of errors.
func load(period time.Duration, p *target.Process) (*capture.Object, error) {
	cpus, err := perfevent.OnlineCPUs()
	if err != nil {
		return nil, err
	}
	loaded, err := capture.Load(capture.Options{Object: object, RingSize: capture.RingSize(len(cpus)), Root: p})
	if err != nil {
		return nil, err
	}
	if err := attach(loaded, cpus, period, p); err != nil {
		loaded.Close()
		return nil, err
	}
	return loaded, nil
}

func attach(loaded *capture.Object, cpus []int, period time.Duration, root *target.Process) error {
	for _, cpu := range cpus {
		attr := perfevent.Timer(detuned(period, cpu))
		fd, err := perfevent.Open(attr, -1, cpu)
		if err != nil {
			return perfevent.Explain(err, root)
		}
		loaded.Keep(descriptor(fd))
		if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, loaded.Programs["on_timer"].FD()); err != nil {
			return loaded.Explain(err)
		}
	}
	return nil
}

// detuned gives each CPU a period of its own, within 0.25% of the one asked for. With equal periods, one CPU's
// interrupt comes just before another's for the whole session, and a server and its client that wake each other
// are then sampled as much as half too seldom.
func detuned(period time.Duration, cpu int) time.Duration {
	_, spread := math.Modf(float64(cpu) * math.Phi) // far apart for any number of CPUs
	return period + time.Duration((spread-0.5)*float64(period)/200)
}

type descriptor int

func (d descriptor) Close() error { return unix.Close(int(d)) }

// Check reports whether the sampler loads and attaches. p may be nil.
func Check(p *target.Process) error {
	loaded, err := load(time.Second, p)
	if err == nil {
		loaded.Close()
	}
	return err
}
