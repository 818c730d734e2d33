ENTRY(host_start)

SECTIONS {
    . = 0x60000000;

    /* Realms get a copy of this part, at the same addresses. */
    program_start = .;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.*) *(.got) }
    .rec_stacks : ALIGN(4096) { *(.rec_stacks) }
    . = ALIGN(4096);
    program_end = .;

    .data : { *(.data .data.*) }
    .bss (NOLOAD) : ALIGN(16) {
        bss_start = .;
        *(.bss .bss.*)
        . = ALIGN(16);
        bss_end = .;
    }
    .host_stacks (NOLOAD) : { *(.host_stacks) }
    ASSERT(. <= 0x61000000, "the image runs into the heap")

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
