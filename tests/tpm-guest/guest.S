// A hostile loader. It sends the TPM the commands that follow it, each as a 64-bit size and 1024
// bytes. At a size of zero it prints a line, and stays.

#define SHARED (1 << 39)
#define UART 0x09000000
#define MAILBOX 0x09020000
#define BUFFER 0x80000000

	adr	x19, commands
	ldr	x20, =SHARED | BUFFER
	ldr	x21, =SHARED | MAILBOX
1:	ldr	x22, [x19], #8
	cbz	x22, 3f
	mov	x1, #0
2:	ldr	x0, [x19], #8
	str	x0, [x20, x1]
	add	x1, x1, #8
	cmp	x1, #1024
	b.ne	2b
	str	x22, [x21]
	b	1b

3:	ldr	x1, =SHARED | UART
	mov	w0, #'\n'
	strb	w0, [x1]
4:	wfi
	b	4b

.ltorg
.balign 8
commands:
