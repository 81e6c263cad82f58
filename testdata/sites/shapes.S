// Functions in the shapes that make hooking hard. Each takes a number from 0 to 3, and returns a number.
#define FUNC(name) .globl name; .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#define ALIGN .p2align 4
#define PUSH(reg) push reg; .cfi_adjust_cfa_offset 8
#define POP(reg) pop reg; .cfi_adjust_cfa_offset -8
// Code with no room in it, so that nothing near a function can lend it any.
#define WALL(name) FUNC(name); .rept 80; ud2; .endr; END(name)

	.data
number:	.quad 1000
callee:	.quad add_one
	.text

	ALIGN
FUNC(add_one)
	lea 1(%rdi), %rax
	ret
END(add_one)

	ALIGN
FUNC(relative)
	cmpq $1000, number(%rip) // an immediate follows the displacement
	jne 1f
	mov number(%rip), %rax
	add %rdi, %rax
1:	ret
END(relative)

	ALIGN
FUNC(marked)
	endbr64
	mov %rdi, %rax
	ret
END(marked)

	ALIGN
FUNC(early_branch)
	test %edi, %edi
	jz 1f
	mov $7, %eax
	ret
1:	mov $9, %eax
	ret
END(early_branch)

	ALIGN
FUNC(counted_branch)
	mov %edi, %ecx
	jrcxz 2f
	xor %eax, %eax
1:	add $5, %eax
	loop 1b
	ret
2:	mov %ecx, %eax
	ret
END(counted_branch)

	ALIGN
FUNC(loops_to_start)
1:	dec %rdi
	jns 1b
	mov %rdi, %rax
	ret
END(loops_to_start)

	ALIGN
FUNC(loops_into_start)
	xor %eax, %eax
1:	inc %eax
	dec %edi
	jns 1b
	ret
END(loops_into_start)

	ALIGN
FUNC(own_return_address)
	mov (%rsp), %rax
	ret
END(own_return_address)

	WALL(wall1)
FUNC(calls_first)
	PUSH(%rbx)
	call own_return_address
1:	lea 1b(%rip), %rbx
	sub %rbx, %rax
	POP(%rbx)
	ret
END(calls_first)
FUNC(calls_pointer_first)
	call *callee(%rip)
	add $1000, %rax
	ret
END(calls_pointer_first)
	WALL(wall2)

	ALIGN
FUNC(tiny_before_padding)
	ret
END(tiny_before_padding)

	ALIGN
FUNC(tiny_before_function)
	mov %edi, %eax
	ret
END(tiny_before_function)
FUNC(right_after)
	lea 2(%rdi), %eax
	ret
END(right_after)

	.p2align 5
	WALL(wall3)
FUNC(one_byte)
	ret
END(one_byte)
FUNC(no_room)
	mov %edi, %eax
	ret
END(no_room)
	WALL(wall4)

FUNC(makes_room) // its last return has two bytes, and the nearest padding is out of reach
	PUSH(%rbx)
	mov $1, %eax
	mov $2, %ecx
	mov $3, %edx
	mov $4, %esi
	call add_one
	POP(%rbx)
	ret
END(makes_room)
	WALL(wall5)

FUNC(shared_return) // three branches lead to a return that has no padding
	mov $1, %eax
	cmp $1, %edi
	je 1f
	mov $2, %eax
	cmp $2, %edi
	{disp32} je 1f
	mov $3, %eax
	cmp $3, %edi
	je 1f
	mov $4, %eax
1:	ret
END(shared_return)
	WALL(wall6)

	ALIGN
FUNC(entered_by_neighbour)
	inc %edi
.Lentered:
	lea (%rdi,%rdi), %eax
	add $100000, %eax
	ret
END(entered_by_neighbour)
	ALIGN
FUNC(neighbour)
	add $10, %edi
	jmp .Lentered
END(neighbour)

	ALIGN
FUNC(entered_from_afar)
	inc %edi
.Lafar:	lea 100000(%rdi), %eax
	ret
END(entered_from_afar)

	ALIGN
FUNC(table)
	lea .Ltable(%rip), %rdx
	movslq (%rdx,%rdi,4), %rcx
	add %rdx, %rcx
	xor %eax, %eax
	jmp *%rcx
.L0:	inc %eax
.L1:	inc %eax
.L2:	inc %eax
.L3:	ret
END(table)
	.section .rodata
.Ltable: .long .L0 - .Ltable, .L1 - .Ltable, .L2 - .Ltable, .L3 - .Ltable
	.text

	ALIGN
FUNC(computed) // no table says where this jump leads
	lea 1f(%rip), %rdx
	lea (%rdx,%rdi,2), %rcx
	xor %eax, %eax
	jmp *%rcx
1:	inc %eax
	inc %eax
	inc %eax
	ret
END(computed)

	ALIGN
FUNC(split)
	PUSH(%rbx)
	mov $50, %eax
	cmp $2, %edi
	jae split.cold
	add %edi, %eax
.Lwarm:	POP(%rbx)
	ret
END(split)

	ALIGN
FUNC(tail)
	inc %rdi
	jmp add_one
END(tail)

	ALIGN
FUNC(conditional_tail)
	cmp $1, %edi
	ja tail
	xor %eax, %eax
	ret
END(conditional_tail)

	ALIGN
FUNC(pointer_tail)
	jmp *callee(%rip)
END(pointer_tail)

	ALIGN
FUNC(computed_tail)
	mov callee(%rip), %rax
	jmp *%rax
END(computed_tail)

	ALIGN
FUNC(library_tail)
	test %edi, %edi
	jnz labs@plt
	mov $77, %eax
	ret
END(library_tail)

	ALIGN
FUNC(falls_through)
	add $3, %rdi
END(falls_through)
	ALIGN
FUNC(fallen_into)
	lea 4(%rdi), %rax
	ret
END(fallen_into)

	ALIGN
FUNC(keeps_red_zone)
	mov %rdi, -8(%rsp)
	cmp $2, %edi
	mov -8(%rsp), %rax
	adc $0, %al
	ret
END(keeps_red_zone)

	ALIGN
FUNC(skips_lock)
	test %edi, %edi
	jz 1f
	lock
1:	addq $0, number(%rip)
	mov $5, %eax
	ret
END(skips_lock)

	ALIGN
FUNC(asks_kernel) // getppid, but not for 0
	xor %eax, %eax
	test %edi, %edi
	jz 1f
	mov $110, %edx
	mov %edx, %eax
	syscall
1:	test %eax, %eax
	setnz %al
	movzbl %al, %eax
	ret
END(asks_kernel)

	ALIGN
FUNC(holds_data)
	mov %rdi, %rax
	ret
	.byte 0x06, 0x07
END(holds_data)

	.section .text.unlikely, "ax", @progbits
	.type split.cold, @function
split.cold:
	.cfi_startproc
	.cfi_adjust_cfa_offset 8
	je .Lwarm
	mov $60, %eax
	POP(%rbx)
	ret
END(split.cold)

FUNC(from_afar)
	add $20, %edi
	jmp .Lafar
END(from_afar)

	.section .note.GNU-stack, "", @progbits
