package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// labels are the values that each key has among the recordings.
type labels map[string][]string

func newLabels(pairs []string) labels {
	l := labels{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		l[key] = append(l[key], value)
	}
	return l
}

func (l labels) String() string {
	const mostShown = 4
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		values := strings.Join(l[key], ",")
		if len(l[key]) > mostShown {
			values = fmt.Sprintf("(%d values)", len(l[key]))
		}
		parts = append(parts, key+"="+values)
	}
	return strings.Join(parts, " ")
}
