package bounds

import (
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"

	"xtop/internal/testenv/property"
)

// number favours the places where arithmetic wraps.
func number(r *rand.Rand) uint64 {
	edges := []uint64{0, 0, 0, 32, 1 << 7, 1 << 15, 1 << 31, 1 << 32, 1<<64 - 1<<31, 1 << 63, 1 << r.IntN(64), r.Uint64()}
	return edges[r.IntN(len(edges))] + uint64(int64(r.Uint64())>>[]int{63, 61, 58, r.IntN(64)}[r.IntN(4)])
}

// sample returns a number and a set that holds it, shaped by unions, comparisons and arithmetic.
func sample(t *rapid.T, r *rand.Rand, depth int) (uint64, Set) {
	if depth == 0 {
		x := number(r)
		return x, []Set{Any(), Exactly(x), Exactly(x).Union(Exactly(number(r))), Exactly(x).Union(Exactly(x + r.Uint64N(9)))}[r.IntN(4)]
	}
	x, a := sample(t, r, r.IntN(depth))
	y, b := sample(t, r, r.IntN(depth))
	wide, before := r.IntN(2) == 0, a
	check := func(what string, detail any, result uint64, s Set) (uint64, Set) {
		if !s.Contains(Exactly(result)) {
			t.Fatalf("%s %v (wide %t) of %#x in %#v and %#x in %#v: %#x is not in %#v", what, detail, wide, x, before, y, b, result, s)
		}
		return result, s
	}
	switch n := []int{8, 16, 32}[r.IntN(3)]; r.IntN(12) {
	case 0:
		return check("truncation", n, x&(1<<n-1), a.Truncate(n))
	case 1:
		return check("sign extension", n, uint64(int64(x<<(64-n))>>(64-n)), a.SignExtend(n))
	case 2:
		check("widening", "", y, a.Widen(b))
		return check("widening", "", x, a.Widen(b))
	case 3, 4, 5, 6:
		relation := Relation(r.IntN(int(Disjoint) + 1))
		if !holds(relation, wide, x, y) {
			relation = relation.Not()
		}
		left, right, possible := Assume(relation, wide, a, b)
		if !possible {
			t.Fatalf("relation %d (wide %t) holds for %#x and %#x, but not for %#v and %#v", relation, wide, x, y, a, b)
		}
		check("relation", relation, y, right)
		return check("relation", relation, x, left)
	default:
		op := Op(r.IntN(int(Arsh) + 1))
		if wide {
			return check("operation", op, compute[uint64, int64](op, x, y, 63), Apply(op, wide, a, b))
		}
		return check("operation", op, uint64(compute[uint32, int32](op, uint32(x), uint32(y), 31)), Apply(op, wide, a, b))
	}
}

func compute[U uint32 | uint64, S int32 | int64](op Op, x, y, shiftMask U) U {
	n := y & shiftMask
	results := [...]U{Add: x + y, Sub: x - y, Mul: x * y, Mod: x, SignedMod: x, And: x & y, Or: x | y, Xor: x ^ y, Lsh: x << n, Rsh: x >> n, Arsh: U(S(x) >> n)}
	if y != 0 {
		results[Div], results[Mod], results[SignedDiv], results[SignedMod] = x/y, x%y, U(S(x)/S(y)), U(S(x)%S(y))
	}
	return results[op]
}

func holds(r Relation, wide bool, x, y uint64) bool {
	if !wide {
		x, y = x<<32, y<<32
	}
	sx, sy := int64(x), int64(y)
	return [...]bool{x == y, x != y, x < y, x >= y, x > y, x <= y, sx < sy, sx >= sy, sx > sy, sx <= sy, x&y != 0, x&y == 0}[r]
}

func TestResultsAreInTheirSets(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		r := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), rapid.Uint64().Draw(t, "stream")))
		for range 1000 {
			sample(t, r, 5)
		}
	})
}

// Any() would be a sound answer to everything. These are the answers that compiled code relies on.
func TestPrecision(t *testing.T) {
	assume := func(r Relation, wide bool, a Set, b uint64) Set {
		a, _, _ = Assume(r, wide, a, Exactly(b))
		return a
	}
	for name, c := range map[string]struct {
		got  Set
		want string
	}{
		"mask":                  {Apply(And, true, Any(), Exactly(0x38)), "0 to 56"},
		"remainder":             {Apply(Mod, false, Any(), Exactly(10)), "0 to 9"},
		"scaled index":          {Apply(Mul, true, Between(1, 9), Exactly(24)), "24 to 216"},
		"difference":            {Apply(Sub, true, Exactly(5), Between(0, 9)), "-4 to 5"},
		"low half, extended":    {assume(Less, false, Any(), 10).Truncate(32), "0 to 9"},
		"low half, signed":      {assume(SignedGreater, false, assume(SignedLess, false, Any(), 7), 1<<64-4).SignExtend(32), "-3 to 6"},
		"low half of a word":    {assume(Less, false, Any().Truncate(32), 10), "0 to 9"},
		"not the end":           {assume(NotEqual, true, Between(0, 8), 8), "0 to 7"},
		"signed, then unsigned": {assume(Less, true, Between(-5, 20), 1<<40), "0 to 20"},
		"one bit":               {assume(Overlap, true, Between(0, 7), 4), "4 to 7"},
	} {
		if c.got.String() != c.want {
			t.Errorf("%s: got %v, want %s", name, c.got, c.want)
		}
	}
}
