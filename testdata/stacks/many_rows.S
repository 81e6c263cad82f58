// Three million rows of call frame information. Half are in small functions, and the rest in one whose last
// instructions call spin for ever. The rows are written as bytes, since their directives take an assembler seconds.

// Each pair is push %rbx; pop %rbx, and a row after each: advance 1, CFA at 16; advance 1, CFA at 8.
#define PAIR 0x41, 0x0e, 16, 0x41, 0x0e, 8
#define FIVE PAIR, PAIR, PAIR, PAIR, PAIR
#define FIFTY FIVE, FIVE, FIVE, FIVE, FIVE, FIVE, FIVE, FIVE, FIVE, FIVE

    .text
small:
    .rept 15000
    .fill 50, 2, 0x5b53
    ret
    .endr

    .globl main
    .type main, @function
main:
    .fill 750000, 2, 0x5b53
    sub $24, %rsp
    lea ready(%rip), %rsi
    mov $1, %eax
    mov $1, %edi
    mov $6, %edx
    syscall
1:  call spin
    jmp 1b
main_end:
    .size main, . - main

    .type spin, @function
spin:
    mov $100000, %ecx
1:  dec %ecx
    jnz 1b
    ret
spin_end:
    .size spin, . - spin

    .section .rodata
ready:
    .ascii "ready\n"

    .section .eh_frame, "a", @unwind
common:
    .long 20, 0
    .byte 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0

.macro function start, size
    .long 9f - . - 4
    .long . - common
    .long \start - .
    .long \size
    .byte 0
.endm
.macro end
    .balign 4, 0
9:
.endm

    .set offset, 0
    .rept 15000
    function small+offset, 101
    .byte FIFTY
    end
    .set offset, offset + 101
    .endr

    function main, main_end-main
    .rept 15000
    .byte FIFTY
    .endr
    .byte 0x44, 0x0e, 32
    end

    function spin, spin_end-spin
    end

    .section .note.GNU-stack, "", @progbits
