package heat

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"slices"
	"strconv"
	"strings"

	"xtop/recorder"
)

const (
	maxMappings = 1024 // of a process; smaller ones are added up
	maxNodes    = 1024
	maxLine     = 64 << 10
	restName    = "[smaller mappings]"
)

// parseSmaps returns the mappings that have pages in memory. Each has a line as in /proc/PID/maps, followed by lines
// such as "Rss:  4 kB". Hot is what the kernel calls referenced.
func parseSmaps(r io.Reader) (all []recorder.HeatMapping, err error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, maxLine), maxLine)
	var m recorder.HeatMapping
	finish := func() {
		if m.Resident > 0 && m.Start < m.End {
			m.Hot = min(m.Hot, m.Resident)
			all = append(all, m)
		}
	}
	for lines.Scan() {
		first, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		switch string(first) {
		case "Rss:":
			m.Resident = kilobytes(rest)
		case "Referenced:":
			m.Hot = kilobytes(rest)
		case "AnonHugePages:", "ShmemPmdMapped:", "FilePmdMapped:":
			m.Huge += kilobytes(rest)
		default:
			if start, end, isRange := bytes.Cut(first, []byte("-")); isRange {
				finish()
				m = recorder.HeatMapping{HeatRange: recorder.HeatRange{Start: hex(string(start)), End: hex(string(end))}}
				if fields := strings.SplitN(string(rest), " ", 5); len(fields) == 5 {
					m.Name = strings.TrimLeft(fields[4], " ")
				}
			}
		}
	}
	finish()
	return all, lines.Err()
}

func kilobytes(text []byte) int64 {
	n, _ := strconv.ParseUint(string(bytes.TrimSuffix(bytes.TrimSpace(text), []byte(" kB"))), 10, 48)
	return int64(n) << 10
}

func hex(text string) uint64 {
	n, _ := strconv.ParseUint(text, 16, 64)
	return n
}

// parseNodes reads /proc/PID/numa_maps, and returns the pages on each node by the start of their mapping. A line is
// an address and words such as "N1=512"; the kernel escapes the spaces and equals signs of a file's name.
func parseNodes(r io.Reader) map[uint64][]int64 {
	pages := map[uint64][]int64{}
	for lines := bufio.NewScanner(r); lines.Scan(); {
		start, rest, _ := strings.Cut(lines.Text(), " ")
		var own []int64
		for word := range strings.SplitSeq(rest, " ") {
			name, value, _ := strings.Cut(word, "=")
			digits, isNode := strings.CutPrefix(name, "N")
			if node, err := strconv.ParseUint(digits, 10, 16); isNode && err == nil && node < maxNodes {
				count, _ := strconv.ParseUint(value, 10, 40)
				own = append(own, make([]int64, max(0, int(node)+1-len(own)))...)
				own[node] = int64(count)
			}
		}
		pages[hex(start)] = own
	}
	return pages
}

// share divides bytes in proportion to counts, which may be from an earlier time. It returns nil if there are none.
func share(bytes int64, counts []int64) (parts []int64) {
	var total float64
	for _, n := range counts {
		total += float64(n)
	}
	for i := 0; i < len(counts) && total > 0; i++ {
		parts = append(parts, int64(float64(bytes)*float64(counts[i])/total))
	}
	return parts
}

// shorten keeps the largest mappings, and adds the others up in one that has no address.
func shorten(all []recorder.HeatMapping) []recorder.HeatMapping {
	if len(all) <= maxMappings {
		return all
	}
	slices.SortStableFunc(all, func(a, b recorder.HeatMapping) int { return cmp.Compare(b.Resident, a.Resident) })
	rest := recorder.HeatMapping{Name: restName}
	for _, m := range all[maxMappings-1:] {
		rest.Resident, rest.Hot, rest.Huge = rest.Resident+m.Resident, rest.Hot+m.Hot, rest.Huge+m.Huge
		rest.Nodes = append(rest.Nodes, make([]int64, max(0, len(m.Nodes)-len(rest.Nodes)))...)
		for node, bytes := range m.Nodes {
			rest.Nodes[node] += bytes
		}
	}
	all = append(all[:maxMappings-1], rest)
	slices.SortFunc(all, func(a, b recorder.HeatMapping) int { return cmp.Compare(a.Start, b.Start) })
	return all
}

// underPressure reads /proc/pressure/memory: "some avg10=0.00 …" is the percentage of the last 10 s in which any task
// waited for memory.
func underPressure(text string) bool {
	_, rest, _ := strings.Cut(text, "some avg10=")
	figure, _, _ := strings.Cut(rest, " ")
	percent, _ := strconv.ParseFloat(figure, 64)
	return percent >= 5
}
