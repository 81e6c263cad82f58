// Package gpuprobes holds the benchmarks of what eBPF programs cost inside GPU kernels, for docs/performance.md.
package gpuprobes
