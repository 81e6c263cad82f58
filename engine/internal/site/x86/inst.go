package x86

// Direct reports whether the instruction holds the distance to its target, in Imm.
func (in *Inst) Direct() bool { return in.Flow == Branch || in.Flow == Jump || in.Flow == Call }

// Calls reports whether the instruction pushes its end as a return address.
func (in *Inst) Calls() bool { return in.Flow == Call || in.Flow == CallIndirect }

// Continues reports whether the next instruction can run after this one.
func (in *Inst) Continues() bool {
	return in.Flow != Jump && in.Flow != JumpIndirect && in.Flow != Return && in.Flow != Trap
}

// IsNop reports whether the instruction does nothing.
func (in *Inst) IsNop() bool {
	return in.Op == 0x90 && in.rex&1 == 0 && !in.repeat || in.Op == map0F|0x1f
}

// IsBreakpoint reports whether the instruction is int3.
func (in *Inst) IsBreakpoint() bool { return in.Op == 0xcc }

// IsFiller reports whether the instruction is one that assemblers and linkers align code with.
func (in *Inst) IsFiller() bool { return in.IsNop() || in.IsBreakpoint() }

// IsEndBranch reports whether the instruction is endbr64, which marks where an indirect branch may land.
func (in *Inst) IsEndBranch() bool {
	return in.Op == map0F|0x1e && in.repeat && in.Reg == 7 && in.RM == 2
}

// IsSyscall reports whether the instruction is syscall, and not another way into the kernel.
func (in *Inst) IsSyscall() bool { return in.Op == map0F|0x05 }

// IsLEA reports whether the instruction computes an address without reading it.
func (in *Inst) IsLEA() bool { return in.Op == 0x8d }

// IsCompare reports whether the instruction compares a register with its other operand.
func (in *Inst) IsCompare() bool { return in.Op == 0x39 || in.Op == 0x3b }

// Sums reports whether the instruction sets r to the sum of two registers.
func (in *Inst) Sums(r Reg) bool {
	return in.Op == 0x01 && in.RM == r || in.Op == 0x03 && in.Reg == r ||
		in.IsLEA() && in.Reg == r && in.Index != None && in.Base != None
}

// MayFault reports whether the instruction can raise a signal, given that the stack, the program's own data and
// what the register valid points to can be reached.
func (in *Inst) MayFault(valid Reg) bool {
	switch op := in.Op; {
	case (op == 0xf6 || op == 0xf7) && in.Reg&7 >= 6: // division
		return true
	case op >= 0xa4 && op <= 0xaf && op != 0xa8 && op != 0xa9: // string instructions
		return true
	case !in.Memory || in.IsLEA() || in.IsNop():
		return false
	}
	return in.Base != SP && in.Base != IP && (in.Base != valid || valid == None)
}

// Constant returns the register that the instruction sets to a constant, and that constant.
func (in *Inst) Constant() (r Reg, value int64, ok bool) {
	switch {
	case in.Op&0xfff8 == 0xb8 && in.Len >= 5:
		return Reg(in.Op&7) | Reg(in.rex&1<<3), in.Imm, true
	case in.Op == 0xc7 && in.RM != None && in.Flow == Next && in.Len >= 6:
		return in.RM, in.Imm, true
	case (in.Op == 0x31 || in.Op == 0x33) && in.RM == in.Reg:
		return in.RM, 0, true
	}
	return None, 0, false
}

// Copy returns the registers of a move from one to another.
func (in *Inst) Copy() (to, from Reg, ok bool) {
	if in.Op == 0x89 {
		return in.RM, in.Reg, in.RM != None
	}
	return in.Reg, in.RM, in.Op == 0x8b && in.RM != None
}

// Keeps reports whether the instruction is known to leave r as it is.
func (in *Inst) Keeps(r Reg) bool {
	if to, _, ok := in.Constant(); ok {
		return to != r
	}
	switch op := in.Op; {
	case in.IsNop(), in.IsEndBranch(), in.Flow == Jump, in.Flow == Branch && op&0xfffc != 0xe0,
		in.IsCompare(), op == 0x84, op == 0x85, op&0xfff8 == 0x50, (op == 0x80 || op == 0x81 || op == 0x83) && in.Reg&7 == 7:
		return true
	case op == 0x89, op == 0x01, op == 0x09, op == 0x21, op == 0x29, op == 0x31, op == 0x81, op == 0x83, op == 0xc1, op == 0xc7:
		return in.RM != r
	case op == 0x8b, op == 0x03, op == 0x33, op == 0x63, in.IsLEA(), op == map0F|0xb6, op == map0F|0xb7, op&0xfff0 == map0F|0x40:
		return in.Reg != r
	case in.IsSyscall():
		return r != AX && r != 1 && r != 11
	}
	return false
}

// SetsAX reports whether the instruction is known to write some of rax.
func (in *Inst) SetsAX() bool {
	if to, _, ok := in.Constant(); ok {
		return to == AX
	}
	switch op := in.Op; {
	case op < 0x38 && op&7 < 6: // arithmetic, into either operand or into rax
		return [...]Reg{in.RM, in.Reg, AX}[op&7/2] == AX
	case op == 0x88, op == 0x89, op&0xfff0 == map0F|0x90, op == map0F|0x7e && !in.repeat:
		return in.RM == AX
	case op == 0x63, op == 0x69, op == 0x6b, op == 0x8a, op == 0x8b, in.IsLEA(), op&0xfff0 == map0F|0x40, op == map0F|0xaf,
		op >= map0F|0xb6 && op <= map0F|0xb8, op&0xfffc == map0F|0xbc, op&0xfffe == map0F|0x2c, op == map0F|0x50, op == map0F|0xd7:
		return in.Reg == AX
	case op == 0x58, op == 0xb0:
		return in.rex&1 == 0
	}
	return in.IsSyscall() || in.Op == map0F|0x31 || in.Op&0xfffe == 0xf6 && in.Reg&7 >= 4 // rdtsc, mul and div
}
