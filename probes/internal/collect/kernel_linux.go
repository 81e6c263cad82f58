package collect

import (
	"os"
	"strings"
)

// A LiveThread is Live for a source that does not copy the stack under a signal handler's.
type LiveThread struct {
	Live
	TID int
}

// BlockedSignals implements unwind.Thread.
func (l *LiveThread) BlockedSignals() (mask uint64, ok bool) {
	status, err := l.Process.Status(l.TID)
	return status.Bits("SigBlk"), err == nil
}

// Setting returns a kernel setting such as "perf_event_paranoid", or "" when there is none.
func Setting(name string) string {
	text, _ := os.ReadFile("/proc/sys/kernel/" + name)
	return strings.TrimSpace(string(text))
}
