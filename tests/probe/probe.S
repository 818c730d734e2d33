// A firmware that loads and stores wherever the UART tells it to, in any of the four worlds. It
// turns on no MMU and no granule protection, so what refuses an access is the machine itself.
//
// A request is three little-endian words: world << 8 | operation, an address and a value. The
// answer is two: the syndrome of the SMC or abort that ended the access, and the value.

#define UART 0x09000000
#define UART_FLAGS 0x18
#define POWER_GPIO 0x090b0000
#define COPY_IN_RAM 0x48000000

	.global _start
_start:
	// Only two of the worlds see the flash.
	adr	x0, _start
	adr	x1, end
	mov	x2, #COPY_IN_RAM
1:	ldr	x3, [x0], #8
	str	x3, [x2], #8
	cmp	x0, x1
	b.lo	1b
	mov	x0, #COPY_IN_RAM
	add	x0, x0, #(main - _start)
	br	x0

main:
	adr	x0, vectors
	msr	vbar_el3, x0
	msr	vbar_el2, x0
	mov	x20, #UART
	mov	w0, #0			// Says that the machine has come out of reset.
	bl	put_word

serve:
	bl	get_word
	mov	w10, w0
	bl	get_word
	mov	w11, w0
	bl	get_word
	mov	w12, w0
	mov	x13, #0

	ubfx	x0, x10, #8, #2
	adr	x1, worlds
	add	x1, x1, x0, lsl #4
	ldp	x2, x3, [x1]
	msr	scr_el3, x2
	msr	spsr_el3, x3
	and	x0, x10, #3
	adr	x1, operations
	add	x1, x1, x0, lsl #3
	msr	elr_el3, x1
	isb
	tlbi	alle2
	eret

// An abort at EL2 is taken there, and its syndrome goes on to EL3 in x13.
exception:
	mrs	x0, currentel
	tbnz	x0, #2, 1f
	mrs	x13, esr_el2
	smc	#0
1:	mrs	x0, esr_el3
	cmp	x13, #0
	csel	x0, x0, x13, eq
	bl	put_word
	mov	w0, w12
	bl	put_word
	b	serve

operations:
	ldr	w12, [x11]
	smc	#0
	str	w12, [x11]
	smc	#0
	ldrb	w12, [x11]
	smc	#0
	// Reset, through line 1 of the PL061.
	mov	x0, #POWER_GPIO
	mov	w1, #2
	str	w1, [x0, #0x400]
	str	w1, [x0, #8]
1:	wfi
	b	1b

get_word:
	mov	w1, #4
1:	ldr	w2, [x20, #UART_FLAGS]
	tbnz	w2, #4, 1b
	ldrb	w2, [x20]
	extr	w0, w2, w0, #8
	subs	w1, w1, #1
	b.ne	1b
	ret

put_word:
	.rept	4
	strb	w0, [x20]
	lsr	w0, w0, #8
	.endr
	ret

// SCR_EL3 and SPSR_EL3. Every world has a 64-bit EL2.
#define SCR (1 << 18 | 1 << 10 | 3 << 4)
	.balign	16
worlds:
	.quad	SCR, 0x3cd			// Root
	.quad	SCR, 0x3c9			// Secure
	.quad	SCR | 1, 0x3c9			// Normal
	.quad	SCR | 1 | 1 << 62, 0x3c9	// Realm

	.balign	2048
vectors:
	.rept	16
	b	exception
	.balign	128
	.endr
end:
