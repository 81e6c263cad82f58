package target

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
)

const (
	// The kernel lists children by thread. Past this many, listing the machine's processes costs less.
	manyThreads = 32
	// A pid can be reused between two listings, so each is looked at again once in this many.
	recheckEvery = 64
)

// hasChildrenFiles reports whether the kernel was built with CONFIG_PROC_CHILDREN.
var hasChildrenFiles = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// A census finds the children of processes. When it has to look at the whole machine, it does so once a round, and
// reads only the processes that are new.
type census struct {
	round    int
	parents  map[int]int
	byParent map[int][]int // nil until this round needs it
}

func (c *census) begin() {
	c.round++
	if c.byParent == nil {
		c.parents = nil
	}
	c.byParent = nil
}

func (c *census) children(p *Process, threads int) []int {
	if threads <= manyThreads && hasChildrenFiles() {
		return listedChildren(p, threads)
	}
	if c.byParent == nil {
		c.take()
	}
	return c.byParent[p.PID]
}

func (c *census) take() {
	pids, _ := All()
	known := c.parents
	c.parents, c.byParent = make(map[int]int, len(pids)), map[int][]int{}
	for _, pid := range pids {
		parent, ok := known[pid]
		if !ok || (pid+c.round)%recheckEvery == 0 {
			stat, _ := firstThread(pid)
			parent = stat.PPID
		}
		c.parents[pid] = parent
		c.byParent[parent] = append(c.byParent[parent], pid)
	}
}

// firstThread is cheaper than the process's own stat file, which sums over its threads.
func firstThread(pid int) (Stat, error) {
	return readStat(fmt.Sprintf("/proc/%d/task/%d/stat", pid, pid))
}

func listedChildren(p *Process, threads int) []int {
	var pids []int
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
	return pids
}
