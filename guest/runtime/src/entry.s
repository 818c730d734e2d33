// The realm starts here, at EL1 with the MMU off and the size of RAM in X0.
.section .text.start, "ax"
.global start
start:
    adrp x1, {root}
    msr ttbr0_el1, x1               // Until the jump below, this code runs at its own address.
    msr ttbr1_el1, x1
    ldr x1, ={mair}
    msr mair_el1, x1
    ldr x1, ={tcr}
    msr tcr_el1, x1
    ldr x1, ={cpacr}
    msr cpacr_el1, x1
    ldr x1, ={cntkctl}
    msr cntkctl_el1, x1
    ldr x1, =vectors
    msr vbar_el1, x1
    isb
    ldr x1, ={sctlr}
    msr sctlr_el1, x1
    isb
    ldr x1, =image_end
    mov sp, x1
    ldr x1, ={main}
    br x1
.ltorg

.text
.arch_extension fp
.arch_extension simd

// Runs the program whose `Context` is at X0, and returns at its next exception.
.global enter_program
enter_program:
    stp x0, x30, [sp, #-112]!
    stp x18, x19, [sp, #16]
    stp x20, x21, [sp, #32]
    stp x22, x23, [sp, #48]
    stp x24, x25, [sp, #64]
    stp x26, x27, [sp, #80]
    stp x28, x29, [sp, #96]
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    ldr q\n, [x0, #{simd} + 16 * \n]
    .endr
    ldp x1, x2, [x0, #{sp}]
    ldr x3, [x0, #{pstate}]
    msr sp_el0, x1
    msr elr_el1, x2
    msr spsr_el1, x3
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,0
    ldr x\n, [x0, #8 * \n]
    .endr
    eret

leave_program:
    str x0, [sp, #-16]!
    ldr x0, [sp, #16]
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30
    str x\n, [x0, #8 * \n]
    .endr
    ldr x1, [sp], #16
    str x1, [x0]
    mrs x1, sp_el0
    mrs x2, elr_el1
    mrs x3, spsr_el1
    stp x1, x2, [x0, #{sp}]
    str x3, [x0, #{pstate}]
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    str q\n, [x0, #{simd} + 16 * \n]
    .endr
    ldp x18, x19, [sp, #16]
    ldp x20, x21, [sp, #32]
    ldp x22, x23, [sp, #48]
    ldp x24, x25, [sp, #64]
    ldp x26, x27, [sp, #80]
    ldp x28, x29, [sp, #96]
    ldp x0, x30, [sp], #112
    ret

// Interrupts are always masked, so the only exception that is due is the program's own.
.balign 2048
vectors:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    .balign 128
    .if \n == 8
    b leave_program
    .else
    b {crash}
    .endif
    .endr
