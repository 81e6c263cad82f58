// Package latency runs the kernel probes that time or count operations. Their programs (latency.h) fill histograms in
// the kernel and send the stacks of the slowest cases; this side keeps them to the budget and emits the events.
package latency
