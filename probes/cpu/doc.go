// Package cpu samples the stacks of a job's running threads, from the best source that the machine allows:
// an eBPF program, plain perf events, or briefly stopping each thread. See docs/cpu-sampling.md.
package cpu

// A Source is a way of taking samples.
type Source string

// The sources, best first.
const (
	Auto Source = "" // the first that works
	EBPF Source = "ebpf"
	Perf Source = "perf"
	Stop Source = "stop"
)

// Rates, in samples for each second of CPU time. The default is not 100 so that it does not keep step with work
// that runs on a timer; the kernel's own limit is ten times the maximum, but each sample stalls the target.
const (
	DefaultHz = 99
	MaxHz     = 10_000
)

// A SourceCheck says whether a source works here.
type SourceCheck struct {
	Source Source
	Err    error // nil when it works
}
