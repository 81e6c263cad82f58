package bounds

// A Relation is the condition of a jump.
type Relation uint8

// The relations, each next to its opposite.
const (
	Equal Relation = iota
	NotEqual
	Less
	GreaterOrEqual
	Greater
	LessOrEqual
	SignedLess
	SignedGreaterOrEqual
	SignedGreater
	SignedLessOrEqual
	Overlap // a&b != 0
	Disjoint
)

// Not returns the relation that holds when r does not.
func (r Relation) Not() Relation { return r ^ 1 }

// Assume narrows a and b to the members for which the relation can hold, between the low halves unless wide.
// It reports false only if there are none.
func Assume(r Relation, wide bool, a, b Set) (Set, Set, bool) {
	var ok bool
	if wide {
		a.full, b.full, ok = width64.assume(r, a.full, b.full)
	} else {
		a.low, b.low, ok = width32.assume(r, a.low, b.low)
	}
	if !ok {
		return a, b, false
	}
	a, okA := a.tighten()
	b, okB := b.tighten()
	return a, b, okA && okB
}

func (w width) assume(r Relation, a, b view) (_, _ view, ok bool) {
	switch r {
	case Equal:
		a, ok = a.intersect(b)
		return a, a, ok
	case NotEqual:
		return a.without(b), b.without(a), !a.known() || !b.known() || a.ones != b.ones
	case Less:
		ok = a.umin < b.umax
		a.umax, b.umin = min(a.umax, b.umax-1), max(b.umin, a.umin+1)
	case LessOrEqual:
		ok = a.umin <= b.umax
		a.umax, b.umin = min(a.umax, b.umax), max(b.umin, a.umin)
	case SignedLess:
		ok = a.smin < b.smax
		a.smax, b.smin = min(a.smax, b.smax-1), max(b.smin, a.smin+1)
	case SignedLessOrEqual:
		ok = a.smin <= b.smax
		a.smax, b.smin = min(a.smax, b.smax), max(b.smin, a.smin)
	case Greater:
		b, a, ok = w.assume(Less, b, a)
	case GreaterOrEqual:
		b, a, ok = w.assume(LessOrEqual, b, a)
	case SignedGreater:
		b, a, ok = w.assume(SignedLess, b, a)
	case SignedGreaterOrEqual:
		b, a, ok = w.assume(SignedLessOrEqual, b, a)
	case Overlap:
		shared := (a.ones | a.loose) & (b.ones | b.loose)
		ok = shared != 0
		if shared&(shared-1) == 0 {
			a.ones, a.loose, b.ones, b.loose = a.ones|shared, a.loose&^shared, b.ones|shared, b.loose&^shared
		}
	case Disjoint:
		ok = a.ones&b.ones == 0
		a.loose, b.loose = a.loose&^b.ones, b.loose&^a.ones
	}
	return a, b, ok
}

// without removes o from the ends of v's ranges, if o is one number.
func (v view) without(o view) view {
	if !o.known() || v.umin == v.umax || v.smin == v.smax || o.umin != o.umax || o.smin != o.smax {
		return v
	}
	switch o.umin {
	case v.umin:
		v.umin++
	case v.umax:
		v.umax--
	}
	switch o.smin {
	case v.smin:
		v.smin++
	case v.smax:
		v.smax--
	}
	return v
}
