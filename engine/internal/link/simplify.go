package link

import (
	"math/bits"

	"xtop/engine/internal/insn"
	"xtop/engine/internal/interp"
)

// simplify works out what follows from a helper's parameters, and drops what that leaves unreached or unused.
// The helpers are written for any size of key and kind of map, and this makes each copy as if it had been for one.
func (b body) simplify() body {
	for {
		shorter := b.fold().sweep()
		if len(shorter) >= len(b) {
			return shorter
		}
		b = shorter
	}
}

type registers uint16

func (set registers) has(r insn.Reg) bool { return set>>r&1 != 0 }

const argumentsAndResult registers = 1<<insn.R6 - 1

// known is the registers that have the same value whenever an instruction is reached.
type known struct {
	reached bool
	set     registers
	values  [insn.NumRegs]uint64
}

func (k *known) operand(in insn.Instruction) (uint64, bool) {
	if in.HasSrc {
		return k.values[in.Src], k.set.has(in.Src)
	}
	return uint64(in.Imm), true
}

func (k *known) result(in insn.Instruction) (value uint64, ok bool) {
	if in.Op == insn.Const {
		return uint64(in.Imm), in.Ref == insn.RefNone
	}
	operand, ok := k.operand(in)
	if !in.Op.IsALU() || !ok || !k.set.has(in.Dst) && in.Op != insn.Mov && in.Op != insn.MovSX {
		return 0, false
	}
	return interp.Compute(&in, k.values[in.Dst], operand), true
}

// ways says where an instruction may go on: to the next, and to its target.
func (k *known) ways(in insn.Instruction) (next, target bool) {
	if operand, ok := k.operand(in); in.Op.IsBranch() && ok && k.set.has(in.Dst) {
		taken := interp.Holds(&in, k.values[in.Dst], operand)
		return !taken, taken
	}
	return in.Op != insn.Exit && in.Op != insn.Goto, jumps(in)
}

func (k known) after(in insn.Instruction) known {
	if in.Op.IsCall() {
		k.set &^= argumentsAndResult
	} else if value, ok := k.result(in); ok {
		k.set, k.values[in.Dst] = k.set|1<<in.Dst, value
	} else if r, ok := in.Writes(); ok {
		k.set &^= 1 << r
	}
	return k
}

// merge makes k hold for one more way to its instruction, and reports whether that changed it.
func (k *known) merge(other known) bool {
	if !k.reached {
		*k = other
		return true
	}
	before := k.set
	k.set &= other.set
	for r := range k.values {
		if k.values[r] != other.values[r] {
			k.set &^= 1 << r
		}
	}
	return k.set != before
}

func (b body) fold() body {
	states := make([]known, len(b))
	states[0].reached = true
	for todo := []int{0}; len(todo) > 0; {
		at := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		after := states[at].after(b[at])
		next, taken := states[at].ways(b[at])
		if next && states[at+1].merge(after) {
			todo = append(todo, at+1)
		}
		if target := at + 1 + int(b[at].Off); taken && states[target].merge(after) {
			todo = append(todo, target)
		}
	}
	return b.rewrite(func(at int, in insn.Instruction) body { return states[at].fold(in) })
}

func (k *known) fold(in insn.Instruction) body {
	value, constant := k.result(in)
	switch next, taken := k.ways(in); {
	case !k.reached, jumps(in) && (!taken || in.Off == 0):
		return nil
	case jumps(in) && !next:
		return body{{Op: insn.Goto}}
	case constant:
		return body{move(in.Dst, int64(value))}
	}
	var out body
	immediate := func(r insn.Reg) bool {
		value := int64(k.values[r])
		if !k.set.has(r) || in.Size == 8 && value != int64(int32(value)) {
			return false
		}
		in.HasSrc, in.Src, in.Imm = false, 0, int64(int32(value))
		return true
	}
	commutes := in.Op == insn.Add || in.Op == insn.Mul || in.Op == insn.And || in.Op == insn.Or || in.Op == insn.Xor
	if src := in.Src; in.HasSrc && (in.Op.IsALU() || in.Op.IsBranch() || in.Op == insn.Store) && !immediate(src) && commutes && immediate(in.Dst) {
		out = body{{Op: insn.Mov, Dst: in.Dst, Src: src, HasSrc: true, Size: 8}}
	}
	switch {
	case in.HasSrc:
	case in.Size == 8 && in.Imm == 0 && (in.Op == insn.Add || in.Op == insn.Or || in.Op == insn.Xor):
		return out
	case in.Op == insn.Mul && in.Imm > 0 && in.Imm&(in.Imm-1) == 0:
		in.Op, in.Imm = insn.Lsh, int64(bits.TrailingZeros64(uint64(in.Imm)))
	}
	return append(out, in)
}

func reads(in insn.Instruction) (set registers) {
	if in.HasSrc {
		set = 1 << in.Src
	}
	switch in.Op {
	case insn.Mov, insn.MovSX, insn.Load, insn.LoadSX, insn.Const, insn.Thread, insn.Goto, insn.Fence:
		return set
	case insn.Exit:
		return 1 << insn.R0
	case insn.AtomicCmpXchg:
		set |= 1 << insn.R0
	}
	if in.Op.IsCall() {
		return argumentsAndResult &^ (1 << insn.R0)
	}
	return set | 1<<in.Dst
}

// sweep drops the instructions whose only effect is on a register that nothing reads.
func (b body) sweep() body {
	before := make([]registers, len(b)+1)
	after := func(at int) (live registers) {
		if jumps(b[at]) {
			live = before[at+1+int(b[at].Off)]
		}
		if b[at].Op != insn.Goto && b[at].Op != insn.Exit {
			live |= before[at+1]
		}
		return live
	}
	useless := func(at int) bool {
		in := b[at]
		return (in.Op.IsALU() || in.Op == insn.Const || in.Op == insn.Thread) && !after(at).has(in.Dst)
	}
	for changed := true; changed; {
		changed = false
		for at := len(b) - 1; at >= 0; at-- {
			live := after(at)
			if !useless(at) {
				if r, ok := b[at].Writes(); ok {
					live &^= 1 << r
				}
				live |= reads(b[at])
			}
			changed, before[at] = changed || live != before[at], live
		}
	}
	return b.rewrite(func(at int, in insn.Instruction) body {
		if useless(at) {
			return nil
		}
		return body{in}
	})
}
