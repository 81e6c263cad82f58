package target

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/unwind"
)

var _ [272]byte = [unsafe.Sizeof(unix.Reg{})]byte{} // struct reg

func regsOf(r *unix.Reg) unwind.Regs {
	regs := unwind.Regs{PC: r.Elr}
	copy(regs.R[:], r.X[:])
	regs.R[30], regs.R[31] = r.Lr, r.Sp
	return regs
}
