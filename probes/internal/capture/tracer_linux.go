package capture

import (
	"strings"

	"xtop/internal/symbols"
)

// KernelName returns the name of the kernel function that a return address lies in.
func KernelName(addr uint64) string { return symbols.Kernel().Symbols.Function(addr - 1).Name }

// A Trimmer drops the tracing machinery from kernel stacks that were taken at tracepoints. The zero value is ready.
type Trimmer struct{ tracing map[uint64]bool }

// Trim returns the part of a stack, leaf first, from the function that holds the tracepoint.
func (t *Trimmer) Trim(kernel []uint64) []uint64 {
	const deepest = 8 // the program's own frames may have no names
	for i := min(len(kernel), deepest) - 1; i >= 0; i-- {
		if t.isTracing(kernel[i]) {
			return kernel[i+1:]
		}
	}
	return kernel
}

func (t *Trimmer) isTracing(addr uint64) bool {
	tracing, known := t.tracing[addr]
	if !known {
		name := KernelName(addr)
		for _, prefix := range []string{"bpf_trace_run", "__bpf_trace_", "__traceiter_", "bpf_prog_", "bpf_get_stack"} {
			tracing = tracing || strings.HasPrefix(name, prefix)
		}
		if t.tracing == nil {
			t.tracing = map[uint64]bool{}
		}
		t.tracing[addr] = tracing
	}
	return tracing
}
