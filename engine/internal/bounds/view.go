package bounds

import "math/bits"

// A width is the mask of a number's bits.
type width uint64

const (
	width32 width = 1<<32 - 1
	width64 width = 1<<64 - 1
)

func (w width) sign() uint64 { return uint64(w)>>1 + 1 }
func (w width) bits() uint64 { return uint64(bits.Len64(uint64(w))) }

// extend reads the low bits of x as a signed number.
func (w width) extend(x uint64) int64 {
	unused := 64 - w.bits()
	return int64(x<<unused) >> unused
}

// A view holds the numbers of one width that meet three constraints at once.
type view struct {
	umin, umax  uint64
	smin, smax  int64
	ones, loose uint64 // the bits known to be set, and those not known; the rest are clear
}

func (w width) any() view {
	return view{umax: uint64(w), smin: w.extend(w.sign()), smax: int64(w.sign() - 1), loose: uint64(w)}
}

func (w width) exactly(x uint64) view {
	x &= uint64(w)
	return view{umin: x, umax: x, smin: w.extend(x), smax: w.extend(x), ones: x}
}

func (v view) known() bool { return v.loose == 0 }

// An arc is start and the next length numbers, wrapping round. Sums and truncations of arcs are arcs, so overflow
// needs no special case.
type arc struct{ start, length uint64 }

func (v view) arcs() [2]arc {
	return [2]arc{{v.umin, v.umax - v.umin}, {uint64(v.smin), uint64(v.smax - v.smin)}}
}

// within narrows each range of v in whose order the arc does not wrap.
func (w width) within(v view, a arc) view {
	if a.length >= uint64(w) {
		return v
	}
	first, last := a.start&uint64(w), (a.start+a.length)&uint64(w)
	if first <= last {
		v.umin, v.umax = max(v.umin, first), min(v.umax, last)
	}
	if w.extend(first) <= w.extend(last) {
		v.smin, v.smax = max(v.smin, w.extend(first)), min(v.smax, w.extend(last))
	}
	return v
}

// withBits adds known bits to v. It reports false if they contradict those that it has.
func (v view) withBits(ones, loose uint64) (view, bool) {
	agree := (v.ones^ones)&^(v.loose|loose) == 0
	v.loose &= loose
	v.ones = (v.ones | ones) &^ v.loose
	return v, agree
}

// tighten lets each constraint narrow the others. It reports false if no number meets them all.
func (w width) tighten(v view) (view, bool) {
	// The signed and the unsigned order agree among numbers of one sign, so take each sign by itself.
	sign := w.sign()
	posMin := max(v.umin, uint64(max(v.smin, 0)), v.ones)
	posMax := min(v.umax, uint64(v.smax), (v.ones|v.loose)&^sign)
	negMin := max(v.umin, uint64(v.smin)&uint64(w), v.ones|sign)
	negMax := min(v.umax, uint64(min(v.smax, -1))&uint64(w), v.ones|v.loose)
	pos, neg := v.smax >= 0 && posMin <= posMax, v.smin < 0 && negMin <= negMax
	switch {
	case pos && neg:
		v.umin, v.umax, v.smin, v.smax = posMin, negMax, w.extend(negMin), int64(posMax)
	case pos:
		v.umin, v.umax, v.smin, v.smax = posMin, posMax, int64(posMin), int64(posMax)
	case neg:
		v.umin, v.umax, v.smin, v.smax = negMin, negMax, w.extend(negMin), w.extend(negMax)
	default:
		return v, false
	}
	differing := uint64(1)<<bits.Len64(v.umin^v.umax) - 1
	return v.withBits(v.umin&^differing, differing)
}

func (v view) contains(o view) bool {
	return v.umin <= o.umin && o.umax <= v.umax && v.smin <= o.smin && o.smax <= v.smax &&
		o.loose&^v.loose == 0 && o.ones&^v.loose == v.ones
}

func (v view) union(o view) view {
	loose := v.loose | o.loose | (v.ones ^ o.ones)
	return view{min(v.umin, o.umin), max(v.umax, o.umax), min(v.smin, o.smin), max(v.smax, o.smax), v.ones &^ loose, loose}
}

func (v view) intersect(o view) (view, bool) {
	v.umin, v.umax, v.smin, v.smax = max(v.umin, o.umin), min(v.umax, o.umax), max(v.smin, o.smin), min(v.smax, o.smax)
	return v.withBits(o.ones, o.loose)
}

// trim returns how far the ends of outer must move inwards for their low 32 bits to lie on low.
func trim(outer, low arc) (up, down uint64, ok bool) {
	if past := uint64(uint32(outer.start - low.start)); past > low.length {
		up = 1<<32 - past
	}
	if past := uint64(uint32(outer.start + outer.length - low.start)); past > low.length {
		down = past - low.length
	}
	return up, down, up+down <= outer.length
}
