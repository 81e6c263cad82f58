// Package perf samples with plain perf events, which a target's owner may open.
package perf
