// Package collect turns what a source captures into events: it names processes and threads, resolves stacks, counts
// losses and reports the probes' status.
package collect
