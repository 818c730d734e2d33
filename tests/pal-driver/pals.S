// PALs of a few instructions, which do without the SDK. Each is a whole file.

#define SYIELD 0xc7000260
#define SFREE 0xc7000261
#define WINDOW 0x20000000

.macro begin name
	.balign 8
	.global \name
\name:
	.asciz "RDBTPAL"
	// The format, the size, the entry, the work pages, the stack pages and zero.
	.4byte 1, 9f - \name, 32, 0, 1, 0
.endm

.macro call function
	movz x0, #\function & 0xffff
	movk x0, #\function >> 16, lsl #16
	smc #0
.endm

	.section .rodata

// Yields, and then ends with what the window's first word was at its start.
begin pal_remember
	mov x20, #WINDOW
	ldr x20, [x20]
	str x20, [sp, #-16]!
	call SYIELD
	ldr x1, [sp]
	call SFREE
9:

begin pal_loop
	b .
9:

begin pal_fault
	mov x1, #0
	ldr x1, [x1]
9:

// Inverts the window's first 16 bytes into its stack, yields, and spins. If the next word is not
// zero, it is careless, and leaves the result in the window too.
begin pal_keep
	mov x20, #WINDOW
	ldp x21, x22, [x20]
	mvn x21, x21
	mvn x22, x22
	stp x21, x22, [sp, #-16]!
	ldr x1, [x20, #16]
	cbz x1, 1f
	stp x21, x22, [x20, #32]
1:	call SYIELD
	b .
9:

	.section .note.GNU-stack, "", %progbits
