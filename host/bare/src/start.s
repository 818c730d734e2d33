// Entry points and exception vectors, of the host at EL2 and of its realms at EL1.

.set HOST_STACK_SHIFT, 17

// Points SP at the top of this CPU's stack. Uses only X9.
.macro use_stack stacks, shift
    ldr x9, =\stacks + (1 << \shift)
    mov sp, x9
    mrs x9, mpidr_el1
    and x9, x9, #0xff
    lsl x9, x9, #\shift
    add sp, sp, x9
.endm

.macro set_up_host_cpu
    use_stack host_stacks, HOST_STACK_SHIFT
    ldr x9, =vectors_el2
    msr vbar_el2, x9
    ldr x9, =0x80000038         // RW, and interrupts come to EL2, where they stay masked
    msr hcr_el2, x9
    mov x9, #0x32ff             // FP and SVE do not trap
    msr cptr_el2, x9
    isb
.endm

// See `attempt!`. `masked` is the PSTATE to resume in.
.macro vectors el, masked, stacks, shift
.balign 2048
.global vectors_\el
vectors_\el:
.irp vector, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    .balign 128
    mrs x14, elr_\el
    mrs x15, far_\el
    cmp x17, #{expected}
    mrs x17, esr_\el
    b.ne 1f
    msr elr_\el, x16
    mov x13, #\masked
    msr spsr_\el, x13
    mov x13, #\vector
    eret
1:  use_stack \stacks, \shift
    mov x0, x17
    mov x1, x15
    mov x2, x14
    b {unexpected}
.endr
.endm

.section .text.start, "ax"
.global host_start
host_start:
    set_up_host_cpu
    ldr x9, =bss_start
    ldr x10, =bss_end
1:  stp xzr, xzr, [x9], #16
    cmp x9, x10
    b.lo 1b
    b {main}

.global secondary_start
secondary_start:
    set_up_host_cpu
    b {secondary}

// Passes on X0 to X30 as the REC found them.
.global rec_start
rec_start:
    msr sp_el0, x9
    use_stack rec_stacks, {rec_stack_shift}
    ldr x9, =vectors_el1
    msr vbar_el1, x9
    mov x9, #3 << 20            // FP does not trap
    msr cpacr_el1, x9
    isb
    mrs x9, sp_el0
    sub sp, sp, #32 * 8
.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30
    str x\n, [sp, #\n * 8]
.endr
    mov x0, sp
    b {serve}
.ltorg

vectors el1, 0x3c5, rec_stacks, {rec_stack_shift}
vectors el2, 0x3c9, host_stacks, HOST_STACK_SHIFT
.ltorg

.section .rec_stacks, "a"
.balign 4096
.global rec_stacks
rec_stacks: .space {max_recs} << {rec_stack_shift}

.section .host_stacks, "aw", @nobits
.balign 16
host_stacks: .space {max_cpus} << HOST_STACK_SHIFT

.text
