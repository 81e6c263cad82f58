package bounds

import "math/bits"

// An Op is an arithmetic operation, as RFC 9669 defines it: results wrap, shift counts are masked, x/0 is 0 and x%0 is x.
type Op uint8

// The operations.
const (
	Add Op = iota
	Sub
	Mul
	Div
	Mod
	SignedDiv
	SignedMod
	And
	Or
	Xor
	Lsh
	Rsh
	Arsh
)

// Apply returns the results of a op b. Unless wide, it works on the low halves and clears the upper one.
func Apply(op Op, wide bool, a, b Set) Set {
	if !wide {
		return zeroExtend(width32.apply(op, a.low, b.low))
	}
	result := Set{width64.apply(op, a.full, b.full), width32.any()}
	switch op {
	case Add, Sub, Mul, And, Or, Xor: // the upper halves have no say in the low one
		result.low = width32.apply(op, a.low, b.low)
	case Lsh:
		// Compilers extend a low half by shifting it up and down again, so its ranges must survive the trip.
		if n := b.full.ones & 63; b.full.known() && n >= 32 {
			low := width32.shift(Lsh, a.low, n-32)
			result.full = view{low.umin << 32, low.umax << 32, low.smin << 32, low.smax << 32, low.ones << 32, low.loose << 32}
		}
	}
	return result.tightened()
}

func (w width) apply(op Op, a, b view) view {
	switch op {
	case Add:
		return w.add(a, b, 0)
	case Sub:
		return w.add(a, w.complement(b), 1)
	case Mul:
		return w.multiply(a, b)
	case Div, Mod:
		return w.divide(op == Mod, a, b)
	case SignedDiv, SignedMod:
		return w.divideSigned(op == SignedMod, a, b)
	case And, Or, Xor:
		return w.bitwise(op, a, b)
	}
	least, most := b.ones&(w.bits()-1), (b.ones|b.loose)&(w.bits()-1)
	if b.umax < w.bits() {
		least, most = b.umin, b.umax
	}
	result := w.shift(op, a, least)
	for n := least + 1; n <= most; n++ {
		result = result.union(w.shift(op, a, n))
	}
	return result
}

func (w width) complement(v view) view {
	all := uint64(w)
	return view{all - v.umax, all - v.umin, ^v.smax, ^v.smin, all &^ (v.ones | v.loose), v.loose}
}

func (w width) add(a, b view, carry uint64) view {
	result := w.any()
	for _, x := range a.arcs() {
		for _, y := range b.arcs() {
			if length, overflow := bits.Add64(x.length, y.length, 0); overflow == 0 {
				result = w.within(result, arc{x.start + y.start + carry, length})
			}
		}
	}
	// Carries only grow with the operands' bits, so one that is the same in the least and the greatest sum is known.
	least := a.ones + b.ones + carry
	greatest := least + a.loose + b.loose
	result.loose = (a.loose | b.loose | (least ^ greatest)) & uint64(w)
	result.ones = least &^ result.loose & uint64(w)
	return result
}

func (w width) multiply(a, b view) view {
	if a.known() && b.known() {
		return w.exactly(a.ones * b.ones)
	}
	result := w.any()
	if high, most := bits.Mul64(a.umax, b.umax); high == 0 && most <= uint64(w) {
		result.umin, result.umax = a.umin*b.umin, most
	}
	if a.fitsInt32() && b.fitsInt32() {
		p, q, r, s := a.smin*b.smin, a.smin*b.smax, a.smax*b.smin, a.smax*b.smax
		least, most := min(p, q, r, s), max(p, q, r, s)
		result = w.within(result, arc{uint64(least), uint64(most - least)})
	}
	result.loose &= ^uint64(0) << (bits.TrailingZeros64(a.ones|a.loose) + bits.TrailingZeros64(b.ones|b.loose))
	return result
}

func (v view) fitsInt32() bool { return v.smin >= -1<<31 && v.smax < 1<<31 }

func (w width) divide(remainder bool, a, b view) view {
	result := w.any()
	switch {
	case remainder && (b.umax == 0 || a.umax < b.umin):
		return a
	case remainder && a.known() && b.known():
		return w.exactly(a.ones % b.ones)
	case remainder && b.umin > 0:
		result.umax = min(a.umax, b.umax-1)
	case b.umin > 0:
		result.umin, result.umax = a.umin/b.umax, a.umax/b.umin
	default:
		result.umax = a.umax
	}
	return result
}

func (w width) divideSigned(remainder bool, a, b view) view {
	if a.smin >= 0 && b.smin >= 0 {
		return w.divide(remainder, a, b)
	}
	result := w.any()
	switch {
	case b.smin <= 0:
	case remainder:
		result.smin, result.smax = max(min(a.smin, 0), 1-b.smax), min(max(a.smax, 0), b.smax-1)
	default:
		result.smin, result.smax = min(a.smin/b.smin, a.smin/b.smax), max(a.smax/b.smin, a.smax/b.smax)
	}
	return result
}

func (w width) bitwise(op Op, a, b view) view {
	result := w.any()
	switch op {
	case And:
		if b.keeps(a) {
			return a
		}
		result.ones = a.ones & b.ones
		result.loose = (a.ones | a.loose) & (b.ones | b.loose) &^ result.ones
		result.umax = min(a.umax, b.umax)
	case Or:
		result.ones = a.ones | b.ones
		result.loose = (a.loose | b.loose) &^ result.ones
		result.umin = max(a.umin, b.umin)
	default:
		result.loose = a.loose | b.loose
		result.ones = (a.ones ^ b.ones) &^ result.loose
	}
	return result
}

// keeps reports whether masking with v leaves every member of o as it is.
func (v view) keeps(o view) bool { return (o.ones|o.loose)&^v.ones == 0 }

func (w width) shift(op Op, v view, n uint64) view {
	result, all := w.any(), uint64(w)
	switch op {
	case Lsh:
		result.ones, result.loose = v.ones<<n&all, v.loose<<n&all
		for _, a := range v.arcs() {
			if a.length <= all>>n {
				result = w.within(result, arc{a.start << n, a.length << n})
			}
		}
	case Rsh:
		result.ones, result.loose, result.umin, result.umax = v.ones>>n, v.loose>>n, v.umin>>n, v.umax>>n
	default:
		result.ones, result.loose = uint64(w.extend(v.ones)>>n)&all, uint64(w.extend(v.loose)>>n)&all
		result.smin, result.smax = v.smin>>n, v.smax>>n
	}
	return result
}
