#include "textflag.h"

#define KEPT(do) do(R19, 11); do(R20, 12); do(R21, 13); do(R22, 14); do(R23, 15); do(R24, 16); do(R25, 17); do(R26, 18); do(R27, 19)
#define MARK(r, n) MOVD $n, r
#define COMPARE(r, n) SUB $n, r; ORR r, R0

// func Clobbers(code, top unsafe.Pointer) bool
TEXT ·Clobbers(SB), NOSPLIT, $0-17
	MOVD $1, R0
	MOVD $2, R1
	MOVD $3, R2
	MOVD $4, R3
	MOVD $5, R4
	MOVD top+8(FP), R5
	MOVD code+0(FP), R9
	KEPT(MARK)
	CALL (R9)
	MOVD $0, R0
	KEPT(COMPARE)
	CMP  $0, R0
	CSET NE, R0
	MOVB R0, ret+16(FP)
	RET

// func Helper() uint64
TEXT ·Helper(SB), NOSPLIT, $0-8
	MOVD $·helper(SB), R0
	MOVD R0, ret+0(FP)
	RET

#define PACK(r) LSL $8, R0; BFI $0, r, $8, R0; MOVD $-1, r

TEXT ·helper(SB), NOSPLIT|NOFRAME, $0-0
	AND  $255, R0
	MOVD RSP, R5
	AND  $15, R5
	PACK(R1)
	PACK(R2)
	PACK(R3)
	PACK(R4)
	PACK(R5)
	RET
