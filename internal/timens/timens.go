// Package timens undoes a time namespace. The kernel stamps perf and eBPF events with the host's clock, whatever
// namespace asks for them, so that is the one that xtop keeps to.
package timens

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// Lead returns how far the CLOCK_MONOTONIC of a process is ahead of the host's. dir is the process's in /proc.
func Lead(dir string) time.Duration {
	text, _ := os.ReadFile(dir + "/timens_offsets") // a kernel without the file has no such namespaces
	for line := range strings.Lines(string(text)) {
		var seconds, nanoseconds time.Duration
		if _, err := fmt.Sscanf(line, "monotonic %d %d", &seconds, &nanoseconds); err == nil {
			return seconds*time.Second + nanoseconds
		}
	}
	return 0
}
