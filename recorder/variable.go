package recorder

import (
	"math"
	"slices"
	"strings"
)

// The probes that trap accesses to variables, and that read their values.
const (
	WatchProbe = "watch"
	PollProbe  = "poll"
)

// NumberKind says how the 64 bits of a variable's Reading are understood.
type NumberKind string

// The kinds of number.
const (
	Signed   NumberKind = "signed"
	Unsigned NumberKind = "unsigned"
	Float    NumberKind = "float" // IEEE 754, double precision
)

// Float returns the nearest float to the value of a Reading.
func (k NumberKind) Float(bits int64) float64 {
	switch k {
	case Float:
		return math.Float64frombits(uint64(bits))
	case Unsigned:
		return float64(uint64(bits))
	default:
		return float64(bits)
	}
}

const variablePrefix = "variable."

// VariableMetric names the readings of a variable of the target. One is emitted when the value changes, and
// otherwise each second.
func VariableMetric(name string, kind NumberKind) Metric {
	return Metric(variablePrefix + name + "." + string(kind))
}

// Variable undoes VariableMetric, and reports false for any other metric.
func (m Metric) Variable() (name string, kind NumberKind, ok bool) {
	rest, ok := strings.CutPrefix(string(m), variablePrefix)
	dot := strings.LastIndexByte(rest, '.')
	if kind = NumberKind(rest[dot+1:]); !ok || dot < 0 || !slices.Contains([]NumberKind{Signed, Unsigned, Float}, kind) {
		return "", "", false
	}
	return rest[:dot], kind, true
}

// WatchMarker returns the frame at the root of a watchpoint's stacks. access is "writes", "reads" or "accesses".
func WatchMarker(access, name string) *Symbol {
	return &Symbol{Kind: FrameMarker, Name: "[" + access + " of " + name + "]"}
}

// WatchedBy undoes WatchMarker, and reports false for the name of any other marker.
func WatchedBy(marker string) (access, name string, ok bool) {
	access, name, ok = strings.Cut(strings.TrimSuffix(strings.TrimPrefix(marker, "["), "]"), " of ")
	return access, name, ok && !strings.Contains(access, " ")
}
