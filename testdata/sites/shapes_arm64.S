// Functions in the shapes that make hooking hard on arm64. Each takes a number from 0 to 3, and returns a number.
#define FUNC(name) .globl name; .type name, %function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#define ENTER stp x29, x30, [sp, #-16]!; .cfi_adjust_cfa_offset 16; .cfi_rel_offset 30, 8
#define LEAVE ldp x29, x30, [sp], #16; .cfi_adjust_cfa_offset -16; .cfi_restore 30

	.arch armv8.3-a+sve
	.data
	.p2align 3
number:	.quad 1000
	.text

FUNC(add_one)
.Ladd_one:
	add x0, x0, #1
	ret
END(add_one)

FUNC(relative)
	adrp x1, number
	ldr x1, [x1, :lo12:number]
	add x0, x0, x1
	ret
END(relative)

FUNC(near_address)
	adr x1, 1f
	ldrb w0, [x1, x0]
	ret
END(near_address)
1:	.byte 7, 11, 13, 17

FUNC(literals) // they look like a return, and like a jump
	ldr x1, 1f
	add x0, x0, x1
	ret
1:	.word 0xd65f03c0, 0x14000100
END(literals)

FUNC(signed_literal)
	ldrsw x1, 1f
	add x0, x0, x1, lsr #56
	ret
1:	.word -5
END(signed_literal)

FUNC(marked)
	bti c
	add x0, x0, #5
	ret
END(marked)

FUNC(signed_return)
	paciasp
	ENTER
	bl .Ladd_one
	LEAVE
	autiasp
	ret
END(signed_return)

FUNC(authenticated_return)
	paciasp
	add x0, x0, #3
	retaa
END(authenticated_return)

FUNC(early_branch)
	cbz x0, 1f
	mov x0, #7
	ret
1:	mov x0, #9
	ret
END(early_branch)

FUNC(early_test)
	tbnz x0, #1, 1f
	add x0, x0, #20
1:	ret
END(early_test)

FUNC(loops_to_start)
1:	subs x0, x0, #1
	b.pl 1b
	ret
END(loops_to_start)

FUNC(calls_early) // 4 and 12 bytes in, calls whose return addresses it checks
	mov x9, x30
	bl 2f
	adr x2, 2f
	blr x2
1:	adr x2, 1b
	sub x1, x1, x2
	add x0, x0, x1
	ret x9
END(calls_early)
2:	mov x1, x30
	ret

FUNC(table)
	adr x1, 1f
	add x1, x1, x0, lsl #2
	br x1
1:	add x0, x0, #10
	add x0, x0, #10
	add x0, x0, #10
	ret
END(table)

FUNC(tail)
.Ltail:	add x0, x0, #1
	b .Ladd_one
END(tail)

FUNC(conditional_tail)
	cbnz x0, .Ltail
	ret
END(conditional_tail)

FUNC(computed_tail)
	adr x16, .Ladd_one
	br x16
END(computed_tail)

FUNC(library_tail)
	b labs
END(library_tail)

FUNC(asks_kernel) // getppid: by a branch for 1, not at all for 0
	mov x8, #173
	cbz x0, 2f
	cmp x0, #1
	b.eq 1f
	mov x1, #0
1:	svc #0
2:	cmp x0, #0
	cset x0, ne
	ret
END(asks_kernel)

FUNC(atomic) // 8 bytes in lies the middle of its sequence
	sub x1, sp, #16
1:	ldxr x2, [x1]
	add x2, x0, #1
	stxr w3, x2, [x1]
	cbnz w3, 1b
	mov x0, x2
	ret
END(atomic)

	.variant_pcs scalable
FUNC(scalable)
	add x0, x0, #1
	ret
END(scalable)

// These start with an instruction that cannot be moved.
FUNC(one_byte)
	ldr d0, 1f
	ret
END(one_byte)
FUNC(no_room)
	ldr d0, 1f
	ret
END(no_room)
1:	.quad 0

	.section .note.GNU-stack, "", %progbits
