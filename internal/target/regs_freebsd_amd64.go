package target

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"xtop/internal/unwind"
)

var _ [176]byte = [unsafe.Sizeof(unix.Reg{})]byte{} // struct reg

func regsOf(r *unix.Reg) unwind.Regs {
	regs := unwind.Regs{PC: uint64(r.Rip)}
	for i, value := range [...]int64{r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15} {
		regs.R[i] = uint64(value)
	}
	return regs
}
