//go:build unix

package target

// A pid can be reused between two listings, so each is looked at again once in this many.
const recheckEvery = 64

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
	if pids, ok := listedChildren(p, threads); ok {
		return pids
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
