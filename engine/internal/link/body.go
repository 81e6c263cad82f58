package link

import (
	"slices"

	"xtop/engine/internal/insn"
)

// A body is a function while it is being linked. It has no fillers, and the Imm of a Call is the callee's number.
type body []insn.Instruction

func jumps(in insn.Instruction) bool { return in.Op.IsBranch() || in.Op == insn.Goto }

func move(dst insn.Reg, value int64) insn.Instruction {
	if value != int64(int32(value)) {
		return insn.Instruction{Op: insn.Const, Dst: dst, Size: 8, Imm: value}
	}
	return insn.Instruction{Op: insn.Mov, Dst: dst, Size: 8, Imm: value}
}

func call(function int) insn.Instruction {
	return insn.Instruction{Op: insn.Call, Imm: int64(function)}
}

var exit = insn.Instruction{Op: insn.Exit}

// rewrite returns b with each instruction replaced. A jump may be replaced only by nothing or by one jump, which keeps
// its target. Jumps in any other replacement stay within it, or go to its end.
func (b body) rewrite(replace func(at int, in insn.Instruction) body) body {
	out := make(body, 0, len(b))
	starts := make([]int, len(b)+1)
	for at, in := range b {
		out = append(out, replace(at, in)...)
		starts[at+1] = len(out)
	}
	for at, in := range b {
		if start := starts[at]; jumps(in) && starts[at+1] > start && jumps(out[start]) {
			out[start].Off = int32(starts[at+1+int(in.Off)] - start - 1)
		}
	}
	return out
}

// choose returns code that runs the case whose label is in r, and the last case for any other value.
func choose(r insn.Reg, labels []int64, cases []body) body {
	out := cases[len(cases)-1]
	for i, c := range slices.Backward(cases[:len(cases)-1]) {
		test := insn.Instruction{Op: insn.JNe, Dst: r, Size: 8, Imm: labels[i], Off: int32(len(c) + 1)}
		out = slices.Concat(body{test}, c, body{{Op: insn.Goto, Off: int32(len(out))}}, out)
	}
	return out
}

// inlined returns what can stand for a call of b, if it is short and needs neither a frame nor saved registers.
func (b body) inlined() (body, bool) {
	const longest = 64
	if len(b) > longest || slices.ContainsFunc(b, func(in insn.Instruction) bool { return in.Dst >= insn.R6 || in.Src >= insn.R6 }) {
		return nil, false
	}
	out := slices.Clone(b)
	for at, in := range out {
		if in.Op == insn.Exit {
			out[at] = insn.Instruction{Op: insn.Goto, Off: int32(len(out) - at - 1)}
		}
	}
	return out, true
}

// assemble lays out the function with the number root, and after it those that it needs. depth is the most calls
// that are in progress at once, with the first.
func assemble(functions []body, root int) (p insn.Program, depth int) {
	starts, depths := map[int64]int{}, map[int64]int{}
	var place func(number int64) int
	place = func(number int64) int {
		if _, placed := starts[number]; placed {
			return depths[number]
		}
		starts[number] = len(p)
		p = append(p, functions[number].rewrite(func(_ int, in insn.Instruction) body {
			if in.Op == insn.Const {
				return body{in, {}}
			}
			return body{in}
		})...)
		deepest := 0
		for _, in := range functions[number] {
			if in.Op == insn.Call {
				deepest = max(deepest, place(in.Imm))
			}
		}
		depths[number] = deepest + 1
		return deepest + 1
	}
	depth = place(int64(root))
	for at, in := range p {
		if in.Op == insn.Call {
			p[at] = insn.Instruction{Op: insn.Call, Off: int32(starts[in.Imm] - at - 1)}
		}
	}
	return p, depth
}
