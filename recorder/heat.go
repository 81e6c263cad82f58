package recorder

import "time"

// HeatProbe is the probe that measures which memory is in use.
const HeatProbe = "heat"

// JobHot is the job's working set: what it touched in the last interval of the heat probe.
const JobHot Metric = "job.hot.bytes"

// HeatSource says how touched pages are found. Recordings store its values.
type HeatSource string

// The sources of heat.
const (
	HeatIdle       HeatSource = "idle"       // the kernel's idle-page tracking, on a sample of pages
	HeatDAMON      HeatSource = "damon"      // its data access monitor, likewise
	HeatReferenced HeatSource = "referenced" // the referenced bits of all pages, added up by mapping
)

// Heat says which of a process's memory was touched in an interval. All processes of one round have the same Time.
type Heat struct {
	Time     Time // the interval's end
	Length   time.Duration
	PID      int
	Source   HeatSource
	Mappings []HeatMapping
	// Stacks divide the same memory by who allocated it.
	Stacks []HeatStack
}

// A HeatRange is a part of an address space, with its bytes in memory and those of them that were touched.
type HeatRange struct {
	Start, End    uint64
	Resident, Hot int64
}

// A HeatMapping is a mapping that has pages in memory.
type HeatMapping struct {
	HeatRange
	Name  string      // a path, "[heap]", or empty for other anonymous memory
	Huge  int64       // resident bytes in transparent huge pages
	Nodes []int64     // resident bytes by NUMA node; nil if that is not known
	Cells []HeatRange // in order; nil if the source does not say where in the mapping
}

// A HeatStack is the resident memory of a stack. Its root frame names the mapping.
type HeatStack struct {
	Hot, Cold int64
	Estimated bool
	Stack     Stack
}

func (*Heat) isEvent() {}
