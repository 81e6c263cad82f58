// Package bounds computes with sets of 64-bit numbers, each described by a signed range, an unsigned range and known
// bits, both for the whole number and for its low half.
//
// Every operation over-approximates: its result holds each number that the instruction could give for members of
// the operands. The verifier is sound only as long as that is true.
package bounds

import (
	"fmt"
	"math"
)

// A Set is a set of numbers. The zero Set holds only 0.
type Set struct{ full, low view }

// Any returns the set of all numbers.
func Any() Set { return Set{width64.any(), width32.any()} }

// Exactly returns the set of x alone.
func Exactly(x uint64) Set { return Set{width64.exactly(x), width32.exactly(x)} }

// Between returns the numbers from least to most.
func Between(least, most int64) Set {
	s := Any()
	s.full.smin, s.full.smax = least, most
	return s.tightened()
}

// Constant returns the only member of s, if there is just one.
func (s Set) Constant() (uint64, bool) { return s.full.ones, s.full.known() }

// Signed returns the limits of s as signed numbers.
func (s Set) Signed() (least, most int64) { return s.full.smin, s.full.smax }

// Unsigned returns the limits of s as unsigned numbers.
func (s Set) Unsigned() (least, most uint64) { return s.full.umin, s.full.umax }

// MultipleOf reports whether size, a power of two, divides every member.
func (s Set) MultipleOf(size int) bool { return (s.full.ones|s.full.loose)&uint64(size-1) == 0 }

// Contains reports whether every member of o is sure to be in s.
func (s Set) Contains(o Set) bool { return s.full.contains(o.full) && s.low.contains(o.low) }

// Union returns a set that contains both.
func (s Set) Union(o Set) Set { return Set{s.full.union(o.full), s.low.union(o.low)} }

// Widen is Union, but gives up each limit of s that o passes, so that repeating it soon changes nothing.
func (s Set) Widen(o Set) Set { return Set{width64.widen(s.full, o.full), width32.widen(s.low, o.low)} }

func (w width) widen(v, o view) view {
	u, all := v.union(o), w.any()
	if u.umin < v.umin {
		u.umin = all.umin
	}
	if u.umax > v.umax {
		u.umax = all.umax
	}
	if u.smin < v.smin {
		u.smin = all.smin
	}
	if u.smax > v.smax {
		u.smax = all.smax
	}
	// A half at a time, since the other may be another variable on the stack.
	for _, half := range []uint64{uint64(width32), ^uint64(width32)} {
		if (u.loose^v.loose)&half != 0 {
			u.ones, u.loose = u.ones&^half, u.loose|half
		}
	}
	return u
}

func (s Set) String() string {
	switch least, most := s.Signed(); {
	case least == most:
		return fmt.Sprint(least)
	case least == math.MinInt64 || most == math.MaxInt64:
		return "unbounded"
	default:
		return fmt.Sprintf("%d to %d", least, most)
	}
}

// tighten lets the two views narrow each other. It reports false if it finds the set empty.
func (s Set) tighten() (Set, bool) {
	var ok bool
	for range 2 {
		if s.full, ok = width64.tighten(s.full); !ok {
			return s, false
		}
		for _, a := range s.full.arcs() {
			s.low = width32.within(s.low, a)
		}
		if s.low, ok = s.low.withBits(s.full.ones&uint64(width32), s.full.loose&uint64(width32)); !ok {
			return s, false
		}
		if s.low, ok = width32.tighten(s.low); !ok {
			return s, false
		}
		if s.full, ok = s.full.withLow(s.low); !ok {
			return s, false
		}
	}
	// Known bits may have settled on one number last, which the ranges have yet to be held against.
	if x, known := s.Constant(); known {
		return Exactly(x), s.Contains(Exactly(x))
	}
	return s, true
}

// withLow narrows a 64-bit view by what is known of its low half.
func (v view) withLow(low view) (view, bool) {
	for _, a := range low.arcs() {
		up, down, ok := trim(v.arcs()[0], a)
		signedUp, signedDown, signedOK := trim(v.arcs()[1], a)
		if !ok || !signedOK {
			return v, false
		}
		v.umin, v.umax, v.smin, v.smax = v.umin+up, v.umax-down, v.smin+int64(signedUp), v.smax-int64(signedDown)
	}
	return v.withBits(low.ones, low.loose|^uint64(width32))
}

// tightened is tighten for the result of arithmetic. That is empty only if an operand was, unnoticed; no run gets
// there, so any answer is right.
func (s Set) tightened() Set {
	if tight, ok := s.tighten(); ok {
		return tight
	}
	return Exactly(0)
}

func zeroExtend(low view) Set {
	full := width64.any()
	full.loose = uint64(width32)
	return Set{full, low}.tightened()
}

// Truncate keeps the low n bits of every member.
func (s Set) Truncate(n int) Set {
	if n >= 64 {
		return s
	}
	if n == 32 {
		return zeroExtend(s.low)
	}
	return Apply(And, true, s, Exactly(1<<n-1))
}

// SignExtend reads the low n bits of every member as a signed number.
func (s Set) SignExtend(n int) Set {
	unused := Exactly(uint64(64 - n))
	return Apply(Arsh, true, Apply(Lsh, true, s, unused), unused)
}
