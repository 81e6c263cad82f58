package compact

import (
	"xtop/internal/a64"
	"xtop/internal/unwind/internal/cfi"
)

// DWARF's numbers.
const firstSaved, x29, x30, sp = 19, 29, 30, 31

// ARM64 describes arm64 and arm64e.
func ARM64() *CPU {
	c := &CPU{sp: sp, fp: x29, returnReg: x30, decode: decodeARM64, released: releasedARM64}
	c.row = c.rowARM64
	return c
}

func (c *CPU) rowARM64(e entry, _ cfi.Reader) (row cfi.Row, ok bool) {
	const frameless, framePointer, pairs = 2, 4, 5
	var offset int64
	switch e.encoding >> 24 & 0xf {
	case frameless:
		row = c.frame(sp, 16*int64(e.encoding>>12&0xfff))
	case framePointer:
		row, offset = c.frame(x29, 16), -16
		save(&row, x30, -8)
		save(&row, x29, -16)
	default:
		return row, false
	}
	for pair := range uint8(pairs) {
		if e.encoding>>pair&1 != 0 {
			save(&row, firstSaved+2*pair, offset-8)
			save(&row, firstSaved+2*pair+1, offset-16)
			offset -= 16
		}
	}
	return row, true
}

var flowsARM64 = [...]flow{
	a64.Next: proceeds, a64.Branch: branches, a64.Jump: jumps, a64.JumpIndirect: jumpsIndirectly,
	a64.Call: calls, a64.CallIndirect: calls, a64.Return: leaves, a64.Trap: stops,
}

func decodeARM64(code []byte, pc uint64) instruction {
	inst := a64.At(code)
	in := instruction{flow: flowsARM64[inst.Flow()], size: a64.Size}
	in.target, _ = inst.Target(pc)
	to, from, amount, adds := inst.AddsImmediate()
	access, accesses := inst.Access()
	switch {
	case adds && from == a64.SP && to == a64.SP:
		in.grows = -amount
	case adds && from == a64.SP && to == a64.FP:
		in.links, in.offset = true, amount
	case inst.SetsStackPointer():
		in.loses = true
	case accesses && access.Base == a64.SP:
		in.grows, in.offset = -access.Advance, access.Offset
		var saved []uint8
		for _, reg := range access.Regs {
			if reg < firstSaved || reg > a64.LR {
				break
			}
			saved = append(saved, uint8(reg))
		}
		if access.Load {
			in.loads = saved
		} else {
			in.stores = saved
		}
	}
	return in
}

// releasedARM64 looks past the instructions that check the return address's signature before a tail call.
func releasedARM64(t *Table, pc uint64) bool {
	var code [6 * a64.Size]byte
	t.read(code[:], pc-uint64(len(code)))
	for at := len(code) - a64.Size; at >= 0; at -= a64.Size {
		if in := decodeARM64(code[at:], 0); in.grows != 0 || in.flow != proceeds && in.flow != branches && in.flow != stops {
			return in.grows < 0
		}
	}
	return false
}
