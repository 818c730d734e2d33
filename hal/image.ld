/* A monitor image. `entry!` defines __code_base, __data_base and __part_size. */
ENTRY(_start)

SECTIONS {
    .text __code_base : {
        __text_start = .;
        KEEP(*(.text.start))
        *(.text .text.*)
        . = ALIGN(4096);
        __text_end = .;
    }
    .rodata : {
        *(.rodata .rodata.* .got)
        . = ALIGN(4096);
        __rodata_end = .;
    }
    .data __data_base : AT(__rodata_end) {
        __data_start = .;
        *(.data .data.*)
        . = ALIGN(16);
        __data_end = .;
    }
    __stored_end = __rodata_end + SIZEOF(.data);
    .bss (NOLOAD) : {
        *(.bss .bss.*)
        . = ALIGN(4096);
        __bss_end = .;
    }
    /* Not in .bss: the other CPUs use their stacks while the first clears that. */
    .stacks (NOLOAD) : { KEEP(*(.stacks)) }

    ASSERT(__stored_end <= __code_base + __part_size, "the image is too large")
    ASSERT(. <= __data_base + __part_size, "the image's data is too large")

    /* Not loaded: backtraces are made on the user's computer. */
    .eh_frame 0 (INFO) : { KEEP(*(.eh_frame)) }
    /DISCARD/ : { *(.eh_frame_hdr) *(.comment) }
}
