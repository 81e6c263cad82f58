package dump

import (
	"fmt"
	"os"
	"strings"

	"xtop/internal/stacks"
	"xtop/internal/target"
)

// readKernel notes where the thread waits: the function, and for root the whole kernel stack of one that is stuck.
func (t *reading) readKernel() {
	dir := fmt.Sprintf("/proc/%d/task/%d/", t.process.PID, t.tid)
	if name, _ := os.ReadFile(dir + "wchan"); string(name) != "0" && t.stat.State != 'R' {
		t.waitChannel = string(name)
	}
	if t.stat.State != 'D' {
		return
	}
	text, _ := os.ReadFile(dir + "stack")
	for line := range strings.Lines(string(text)) { // "[<0>] name+0x1c/0x40"
		_, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, _, _ = strings.Cut(name, "+")
		t.kernel = append(t.kernel, name)
	}
}

// readWaiting reads the stack of a thread that waits, if it lies still meanwhile.
func (t *reading) readWaiting() (b target.Blocked, inTransfer bool) {
	if b, _ = t.process.Blocked(t.tid); b.PC == 0 {
		return b, false
	}
	const waits = "voluntary_ctxt_switches"
	before, _ := t.process.Status(t.tid)
	stack := t.stacks.Waiting(t.tid, stacks.RegsOf(b))
	after, _ := t.process.Status(t.tid)
	if now, _ := t.process.Blocked(t.tid); now == b && before.Field(waits) == after.Field(waits) {
		t.stack = stack
	}
	return b, b.InTransfer()
}
