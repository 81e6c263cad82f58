package cpu

import (
	"xtop/probes/cpu/internal/bpf"
	"xtop/probes/cpu/internal/perf"
	"xtop/probes/cpu/internal/stop"
)

const sourceNames = "ebpf, perf or stop"

var sources = []way{{EBPF, bpf.Open, bpf.Check}, {Perf, perf.Open, perf.Check}, {Stop, stop.Open, stop.Check}}
