//go:build linux || darwin || freebsd

#include "go_asm.h"
#include "textflag.h"

// func call(code, top unsafe.Pointer, args [5]uint64) uint64
TEXT ·call(SB), NOSPLIT, $0-64
	MOVQ args_0+16(FP), DI
	MOVQ args_1+24(FP), SI
	MOVQ args_2+32(FP), DX
	MOVQ args_3+40(FP), CX
	MOVQ args_4+48(FP), R8
	MOVQ top+8(FP), R9
	MOVQ code+0(FP), AX
	MOVQ SP, BX
	LEAQ -const_machineStack(R9), SP
	CALL AX
	MOVQ BX, SP
	MOVQ AX, ret+56(FP)
	RET
