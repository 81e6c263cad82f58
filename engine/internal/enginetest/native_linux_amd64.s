#include "textflag.h"

#define KEPT(do) do(BX, 11); do(BP, 12); do(R12, 13); do(R13, 14); do(R14, 15); do(R15, 16)
#define MARK(r, n) MOVQ $n, r
#define COMPARE(r, n) XORQ $n, r; ORQ r, AX

// func Clobbers(code, top unsafe.Pointer) bool
TEXT ·Clobbers(SB), NOSPLIT, $8-17
	MOVQ $1, DI
	MOVQ $2, SI
	MOVQ $3, DX
	MOVQ $4, CX
	MOVQ $5, R8
	MOVQ top+8(FP), R9
	MOVQ code+0(FP), AX
	KEPT(MARK)
	CALL AX
	XORL AX, AX
	KEPT(COMPARE)
	SETNE ret+16(FP)
	RET

// func Helper() uint64
TEXT ·Helper(SB), NOSPLIT, $0-8
	LEAQ ·helper(SB), AX
	MOVQ AX, ret+0(FP)
	RET

#define PACK(r) SHLQ $8, AX; MOVB r, AX; MOVQ $-1, r

TEXT ·helper(SB), NOSPLIT|NOFRAME, $0-0
	XORL AX, AX
	LEAQ 8(SP), R9
	ANDQ $15, R9
	PACK(DI)
	PACK(SI)
	PACK(DX)
	PACK(CX)
	PACK(R8)
	PACK(R9)
	RET
