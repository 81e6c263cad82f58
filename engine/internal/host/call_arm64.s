//go:build linux || darwin || freebsd

#include "go_asm.h"
#include "textflag.h"

// func call(code, top unsafe.Pointer, args [5]uint64) uint64
TEXT ·call(SB), NOSPLIT, $0-64
	MOVD args_0+16(FP), R0
	MOVD args_1+24(FP), R1
	MOVD args_2+32(FP), R2
	MOVD args_3+40(FP), R3
	MOVD args_4+48(FP), R4
	MOVD top+8(FP), R5
	MOVD code+0(FP), R9
	MOVD RSP, R19
	SUB  $const_machineStack, R5, R10
	MOVD R10, RSP
	CALL (R9)
	MOVD R19, RSP
	MOVD R0, ret+56(FP)
	RET
