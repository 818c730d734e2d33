ENTRY(start)

SECTIONS {
    . = 0;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }

    /* The loader runs at any granule. Its code is relative, but data could hold an address. */
    .data : { *(.rodata .rodata.* .data .data.* .bss .bss.* .got) }
    ASSERT(SIZEOF(.data) == 0, "the loader must have no data")

    /* These are in the file, so that using them costs no exit. */
    .scratch : ALIGN(4096) { KEEP(*(.scratch)) }

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
