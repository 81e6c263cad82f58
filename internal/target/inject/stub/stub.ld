/* Bare code with `enter` first. */
ENTRY(enter)
SECTIONS {
    .text : { *(.text.enter) *(.text .text.* .rodata .rodata.*) }
    .data : { *(.data .data.* .bss .bss.* .got .got.*) }
    /DISCARD/ : { *(.comment .note.*) }
}
ASSERT(SIZEOF(.data) == 0, "the stub lives in a page that is not writable")
