// Package counters reads the processor's counters of instructions, cycles and cache misses for a job.
package counters
