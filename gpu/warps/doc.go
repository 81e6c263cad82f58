// Package warps times every warp of sampled kernel launches. An eBPF program, spliced into a copy of the kernel,
// writes when and where each warp starts and ends; the copy stands in for one launch at a time.
package warps
