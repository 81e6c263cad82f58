// One instruction of each form whose length has a rule of its own. They are decoded, never run.
	.text
x:	movabs 0x1122334455667788, %al
	addr32 mov 0x11223344, %eax
	movabs $0x1122334455667788, %r9
	mov $0x1122, %cx
	addw $0x1122, x(%rip)
	data16 add $0x11223344, %rax
	testb $1, x(%rip)
	testw $0x1122, x(%rip)
	testq $0x11223344, (%r12)
	notl x(%rip)
	imul $0x11223344, x(%rip), %edx
	mov 0x11223344(,%rax,8), %rbx
	mov (%r13), %eax
	mov %fs:0x28, %rax
	enter $16, $1
	ret $8
	repz ret
	bnd jmp x
	notrack jmp *%rax
	jecxz 1f
	loopne 1f
1:	xbegin 2f
2:	xabort $1
	pop x(%rip)
	mov %cr0, %rax
	shld $3, %eax, x(%rip)
	btl $3, x(%rip)
	fldt x(%rip)
	cmpxchg16b x(%rip)
	crc32q x(%rip), %rax
	pshufd $1, x(%rip), %xmm9
	pcmpistri $1, x(%rip), %xmm1
	extrq $1, $2, %xmm0
	insertq $1, $2, %xmm0, %xmm1
	pfadd x(%rip), %mm0
	vzeroupper
	vpshufd $1, x(%rip), %ymm0
	vcmpps $1, (%r8), %ymm1, %ymm2
	vpinsrw $1, x(%rip), %xmm1, %xmm2
	vfmadd231ps x(%rip), %ymm1, %ymm2
	vblendvps %ymm3, x(%rip), %ymm1, %ymm2
	vpgatherdd %ymm1, 4(%rax,%ymm4,4), %ymm2
	rorx $3, x(%rip), %rax
	kmovq x(%rip), %k1
	kshiftlw $1, %k1, %k2
	vpternlogd $1, x(%rip), %zmm17, %zmm30{%k1}{z}
	vmovdqu64 64(%rax), %zmm0
	vpsrld $3, x(%rip), %zmm1
	vcvttpd2udq %zmm1, %ymm2
	vcvtusi2sdq x(%rip), %xmm1, %xmm2
	vaddph x(%rip), %zmm1, %zmm2
	vfmadd132ph x(%rip){1to32}, %zmm1, %zmm2
	tileloadd (%rax,%rbx), %tmm0
	tilerelease
	vpcmov %xmm3, x(%rip), %xmm1, %xmm2
	vphaddbw x(%rip), %xmm1
	bextr $0x1122, x(%rip), %eax
	.section .note.GNU-stack, "", @progbits
