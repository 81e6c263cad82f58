package emit

import (
	"unsafe"

	"xtop/engine/internal/insn"
)

// A Guard is the state of guarded code, which takes its registers from here and not from its arguments.
// The caller zeroes it, sets Regs and the memory, and calls the code until Stop is other than Paused.
type Guard struct {
	Regs [insn.NumRegs]uint64

	memory uint64
	limits [4]uint64 // for each log2 of a size, the number of offsets at which an access fits

	Stop    insn.Trap // or Exited or Paused
	At      uint32
	Address uint64

	sp, pc uint64     // where to resume; sp is zero at first
	caller [10]uint64 // the registers that the calling convention keeps
}

// The stops that are not traps.
const (
	Exited insn.Trap = 0
	Paused insn.Trap = 1 << 8
)

// Fuel is the most instructions that guarded code runs between pauses, give or take the length of the program.
const Fuel = 1 << 20

// The offsets of a Guard's fields.
const (
	GuardRegs    = int32(unsafe.Offsetof(Guard{}.Regs))
	GuardMemory  = int32(unsafe.Offsetof(Guard{}.memory))
	GuardLimits  = int32(unsafe.Offsetof(Guard{}.limits))
	GuardStop    = int32(unsafe.Offsetof(Guard{}.Stop))
	GuardAt      = int32(unsafe.Offsetof(Guard{}.At))
	GuardAddress = int32(unsafe.Offsetof(Guard{}.Address))
	GuardSP      = int32(unsafe.Offsetof(Guard{}.sp))
	GuardPC      = int32(unsafe.Offsetof(Guard{}.pc))
	GuardCaller  = int32(unsafe.Offsetof(Guard{}.caller))
)

// Allow lets the program reach length bytes at address, besides its live frames.
func (g *Guard) Allow(address uint64, length int) {
	g.memory = address
	for log := range g.limits {
		g.limits[log] = uint64(max(length-1<<log+1, 0))
	}
}

// Routines are the labels of the shared routines of guarded code. All are called, and keep the eBPF registers.
type Routines struct {
	Access [4]Label // by log2 of the size: traps unless the program may reach the address
	Depth  Label    // traps unless there is room for another frame
	Stop   map[insn.Trap]Label
}

// Stops are the ways in which guarded code stops early.
var Stops = []insn.Trap{insn.BadAddress, insn.Misaligned, insn.TooDeep, insn.Undefined, Paused}

func (u *Unit) newRoutines() {
	u.Routines = Routines{Depth: u.NewLabel(), Stop: map[insn.Trap]Label{}}
	for log := range u.Routines.Access {
		u.Routines.Access[log] = u.NewLabel()
	}
	for _, stop := range Stops {
		u.Routines.Stop[stop] = u.NewLabel()
	}
}

// guard emits the check that an instruction needs, and reports whether the instruction can run at all.
func (u *Unit) guard(t Target, at int, in insn.Instruction) bool {
	_, external := in.Symbol()
	switch {
	case external, in.Op == insn.CallReg:
		t.Check(at, u.Routines.Stop[insn.Undefined])
		return false
	case in.Op == insn.Call:
		t.Check(at, u.Routines.Depth)
	case (in.Op.IsBranch() || in.Op == insn.Goto) && in.Off < 0:
		t.Charge(-in.Off)
	case in.Op.IsAccess():
		inFrame := in.Base() == insn.R10 && in.Off >= -insn.StackSize && in.Off <= -int32(in.Size)
		if !inFrame || in.Op.IsAtomic() {
			t.CheckAccess(at, in)
		}
	}
	return true
}
