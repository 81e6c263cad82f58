package target

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
)

// The kernel lists children by thread. Past this many, listing the machine's processes costs less.
const manyThreads = 32

// hasChildrenFiles reports whether the kernel was built with CONFIG_PROC_CHILDREN.
var hasChildrenFiles = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// firstThread is cheaper than the process's own stat file, which sums over its threads.
func firstThread(pid int) (Stat, error) {
	return readStat(fmt.Sprintf("/proc/%d/task/%d/stat", pid, pid))
}

// listedChildren reports false if the census is the better way.
func listedChildren(p *Process, threads int) (pids []int, ok bool) {
	if threads > manyThreads || !hasChildrenFiles() {
		return nil, false
	}
	tids := []int{p.PID}
	if threads != 1 {
		tids, _ = p.Threads()
	}
	for _, tid := range tids {
		text, _ := readProc(fmt.Sprintf("/proc/%d/task/%d/children", p.PID, tid))
		for field := range strings.FieldsSeq(string(text)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids, true
}
