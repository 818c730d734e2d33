/* The linker's output is the PAL's file. docs/pal-calls.md has its format and its addresses. */
OUTPUT_FORMAT(binary)
ENTRY(pal_header)

SECTIONS {
    . = 0x100000;
    .image : {
        KEEP(*(.pal_header))
        *(.text .text.* .rodata .rodata.* .data .data.* .got)
        . = ALIGN(8);
    }
    pal_size = SIZEOF(.image);
    ASSERT(pal_size <= 512K, "a PAL's file may have at most 512 KiB")

    .bss (NOLOAD) : { *(.bss .bss.*) }
    pal_work_pages = (ABSOLUTE(.) - 0x100000 + 4095) / 4096 - (pal_size + 4095) / 4096;
    ASSERT(pal_work_pages <= 128, "a PAL's heap and zeroed statics may have at most 512 KiB")

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
