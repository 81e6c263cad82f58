package syscalls

import (
	"context"
	_ "embed" // for the programs

	"github.com/cilium/ebpf"

	"xtop/internal/target"
	"xtop/probes/internal/capture"
	"xtop/probes/internal/latency"
)

//go:embed syscalls.bpf.o
var object []byte

var probe = latency.Probe{
	Name: "syscalls", Object: object, RingSize: 2 << 20, Describe: describe, Fallback: runHooked,
	Fields:    []string{"task_struct.files", "files_struct.fdt", "fdtable.max_fds", "fdtable.fd"},
	Configure: func(spec *ebpf.CollectionSpec) error { return spec.Variables["traits"].Set(traits()) },
	Attach: func(o *capture.Object, _ *target.Job) (latency.Switches, error) {
		return latency.Switches{
			Begins: latency.Tracepoints(o, "sys_enter", "on_enter"),
			Ends:   latency.Tracepoints(o, "sys_exit", "on_exit"),
		}, nil
	},
}

// Config says what to probe and where the events go.
type Config = latency.Config

// Run collects until ctx ends, and emits the status of the syscalls probe.
func Run(ctx context.Context, config Config) error { return probe.Run(ctx, config) }

// Check reports whether the probe loads and attaches. p may be nil.
func Check(p *target.Process) error { return probe.Check(p) }
