//go:build darwin || freebsd

package session

import (
	"context"

	"xtop/internal/fault"
	"xtop/internal/target"
	"xtop/recorder"
)

// collectors are the probes, in the order in which they are shown. Those of Linux alone are known by name, so that
// they can be asked of another host, and say why they are missing here.
var collectors = []collector{
	cpuCollector,
	pythonCollector,
	{name: "jit", unlisted: true, optIn: true},
	gpuCollector,
	offCPUCollector,
	absent("syscalls", nil), absent("faults", nil), absent("io", nil), absent("net", nil), absent("counters", nil), absent(probeSched, nil),
	absent(ProbeCUDA, func(o Options) bool { return o.Warps != nil }),
	absent(recorder.FunctionProbe, func(o Options) bool { return len(o.Funcs) > 0 }),
	absent(recorder.SpanProbe, func(o Options) bool { return len(o.Spans) > 0 }),
	absent(recorder.WatchProbe, func(o Options) bool { return len(o.Watches) > 0 }),
	absent(recorder.PollProbe, func(o Options) bool { return len(o.Polls) > 0 }),
	absent(recorder.MemoryProbe, nil), absent("tls", nil), absent("http", nil),
}

func needsLinux(what string) error {
	return fault.New("Attach to HOST:PID on Linux", "%s needs Linux", what)
}

func absent(name string, askedFor func(Options) bool) collector {
	err := needsLinux("the " + name + " probe")
	cause, _ := fault.Split(err)
	return collector{
		name: name, optIn: true, absent: cause, askedFor: askedFor,
		run:   func(context.Context, run) error { return err },
		check: func(*target.Process) (string, error) { return "", err },
	}
}
