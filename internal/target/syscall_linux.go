package target

import (
	"fmt"
	"os"
)

// Blocked reads where a thread waits in the kernel, without disturbing it. A running thread gives the zero value.
func (p *Process) Blocked(tid int) (Blocked, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/syscall", p.PID, tid))
	return parseBlocked(string(text)), gone(err)
}
