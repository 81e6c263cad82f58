package perfevent

import (
	"fmt"
	"strconv"
	"strings"
)

const maxCPU = 1 << 16

// parseCPUs reads a list such as "0-3,8".
func parseCPUs(text string) ([]int, error) {
	var cpus []int
	for span := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(from)
		last, err2 := strconv.Atoi(to)
		if err1 != nil || err2 != nil || first > last || last >= maxCPU || len(cpus) > 0 && first <= cpus[len(cpus)-1] {
			return nil, fmt.Errorf("malformed list of CPUs %q", text)
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}
