// Tiny guests. They share one image, and each has its own entry point.
#include "guest.h"

#define SHARED (1 << (IPA_BITS - 1))
#define NOT_RAM 0x10000000

#define SMCCC_VERSION 0x80000000
#define PSCI_CPU_OFF 0x84000002
#define PSCI_CPU_ON 0xc4000003
#define PSCI_AFFINITY_INFO 0xc4000004
#define PSCI_SYSTEM_OFF 0x84000008
#define RSI_MEASUREMENT_READ 0xc4000192
#define RSI_IPA_STATE_SET 0xc4000197
#define RSI_HOST_CALL 0xc4000199
#define ULTRA_CONSENT 0xc7000203
#define CHANGE_DESTROYED 1
#define RIPAS_EMPTY 0
#define RIPAS_RAM 1

.macro guest name
.global \name
\name:
	ldr	x28, =SHARED | DEVICE
	adr	x0, vectors
	msr	vbar_el1, x0
	isb
.endm

.macro report register
	str	\register, [x28]
.endm

.macro call function, a=0, b=0, c=0
	ldr	x0, =\function
	ldr	x1, =\a
	ldr	x2, =\b
	ldr	x3, =\c
	mov	x4, #0
	smc	#0
.endm

// Reports what the host returns in x0.
.macro host_call function
	ldr	x19, =SCRATCH
	ldr	x0, =\function
	stp	xzr, x0, [x19]
	call	RSI_HOST_CALL, SCRATCH
	ldr	x0, [x19, #8]
	report	x0
.endm

// Asks until a whole MiB is done.
.macro set_ripas base, ripas, flags
	ldr	x1, =\base
	add	x22, x1, #0x100000
9:	ldr	x0, =RSI_IPA_STATE_SET
	mov	x2, x22
	mov	x3, #\ripas
	mov	x4, #\flags
	smc	#0
	cmp	x1, x22
	b.ne	9b
.endm

.section .rodata
.balign 4096
.global guest_start, guest_end
guest_start:

guest guest_using_device
	ldrsb	x0, [x28, #9]
	report	x0
	ldp	x0, x1, [x28]
	b	power_off

guest guest_using_both_views
	ldr	x19, =SCRATCH
	ldr	x20, =SHARED | SCRATCH
	ldr	x0, =PRIVATE_VALUE
	str	x0, [x19]
	ldr	x0, =SHARED_VALUE
	str	x0, [x20]
1:	ldr	x0, [x19]
	report	x0
	ldr	x0, [x20]
	report	x0
	b	1b

guest guest_writing_shared
	ldr	x19, =SHARED | SCRATCH
1:	str	x19, [x19]
	ldr	x0, [x19, #8]
	cbz	x0, 1b
	b	power_off

guest guest_changing_ripas
	ldr	x19, =SCRATCH
	ldr	x0, =PRIVATE_VALUE
	str	x0, [x19]
	report	x0
	call	RSI_IPA_STATE_SET, SCRATCH, (SCRATCH + 4096), RIPAS_EMPTY
	report	x1
	call	RSI_IPA_STATE_SET, SCRATCH, (SCRATCH + 4096), RIPAS_RAM
	ldr	x0, [x19]
	report	x0
	call	RSI_IPA_STATE_SET, NOT_RAM, (NOT_RAM + 4096), RIPAS_RAM
	report	x2
	call	RSI_IPA_STATE_SET, NOT_RAM, (NOT_RAM + 4096), RIPAS_EMPTY
	b	power_off

// Reports after each step. The fourth report counts the pages that have kept their content.
guest guest_using_blocks
	ldr	x19, =HOLE
	ldr	x20, =NEXT_BLOCK
	str	x19, [x19]
	report	x19
	ldr	x19, =BLOCK
1:	str	x19, [x19]
	add	x19, x19, #4096
	cmp	x19, x20
	b.ne	1b
	report	x19
	call	RSI_IPA_STATE_SET, HOLE, (HOLE + 4096), RIPAS_EMPTY
	report	x1
	call	RSI_IPA_STATE_SET, HOLE, (HOLE + 4096), RIPAS_RAM
	ldr	x19, =BLOCK
	mov	x21, #0
2:	ldr	x0, [x19]
	cmp	x0, x19
	cinc	x21, x21, eq
	add	x19, x19, #4096
	cmp	x19, x20
	b.ne	2b
	report	x21
	str	x20, [x20]
	call	RSI_IPA_STATE_SET, NEXT_BLOCK, (NEXT_BLOCK + BLOCK_SIZE), RIPAS_EMPTY
	report	x1
	b	power_off

guest guest_consenting
1:	call	ULTRA_CONSENT
	cbnz	x0, 1b
// Reports once it has filled its memory, then a host call's result, then how many pages are intact.
guest guest_being_paged
	ldr	x19, =FILLED
	ldr	x20, =FILLED + FILLED_SIZE
1:	str	x19, [x19, #2048]
	add	x19, x19, #4096
	cmp	x19, x20
	b.ne	1b
	report	x19
	call	RSI_HOST_CALL, HOLE
	ldr	x0, =HOLE
	ldr	x0, [x0, #8]
	report	x0
	set_ripas CHANGED, RIPAS_RAM, 0
	set_ripas (CHANGED + 0x100000), RIPAS_RAM, CHANGE_DESTROYED
	set_ripas (CHANGED + 0x200000), RIPAS_EMPTY, 0
	set_ripas (CHANGED + 0x200000), RIPAS_RAM, 0
	ldr	x19, =FILLED
	mov	x21, #0
2:	ldr	x0, [x19, #2048]
	cmp	x0, x19
	cinc	x21, x21, eq
	add	x19, x19, #4096
	cmp	x19, x20
	b.ne	2b
	report	x21
	b	power_off

guest guest_calling_host
	host_call SMCCC_VERSION
	host_call PSCI_SYSTEM_OFF
	host_call VENDOR_CALL
	b	power_off

// Turns the second CPU on as soon as it is off, and reports how often that one ran.
guest guest_cycling_cpu
	mov	x19, #POWER_CYCLES
	ldr	x20, =SCRATCH
	str	xzr, [x20]
1:	ldr	x0, =PSCI_CPU_ON
	mov	x1, #1
	adr	x2, second_cpu
	mov	x3, x20
	smc	#0
	cbnz	x0, 1b
	subs	x19, x19, #1
	b.ne	1b
2:	call	PSCI_AFFINITY_INFO, 1
	cbz	x0, 2b
	ldr	x0, [x20]
	report	x0
	b	power_off

second_cpu:
	ldr	x1, [x0]
	add	x1, x1, #1
	str	x1, [x0]
	call	PSCI_CPU_OFF

guest guest_touching_all_memory
	ldr	x19, =SCRATCH
1:	str	x19, [x19]
	add	x19, x19, #4096
	b	1b

guest guest_reading_rim
	call	RSI_MEASUREMENT_READ, 0
	report	x1
	ldr	x0, =SCRATCH
	ldr	x0, [x0]
	report	x0
	b	power_off

power_off:
	call	PSCI_SYSTEM_OFF

.ltorg

// A synchronous exception reports its fault status, and skips the instruction.
.balign 2048
vectors:
	.skip	0x200
	mrs	x0, esr_el1
	and	x0, x0, #0x3f
	report	x0
	mrs	x0, elr_el1
	add	x0, x0, #4
	msr	elr_el1, x0
	eret

.balign 4096
guest_end:

.section .note.GNU-stack, "", %progbits
