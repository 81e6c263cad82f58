// Package engine runs eBPF (RFC 9669) in user space, with no help from the kernel.
//
// It knows no collector, recorder or view, and needs no cgo. docs/engine.md describes it.
package engine
