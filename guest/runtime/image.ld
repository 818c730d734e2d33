ENTRY(start)

SECTIONS {
    /* The start of RAM, as the runtime sees it once its MMU is on. */
    . = 0xffffff8080000000;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .data : { *(.rodata .rodata.* .data .data.* .bss .bss.* .got) }

    .stack (NOLOAD) : ALIGN(4096) { . += 512K; }
    image_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table*) }
}
