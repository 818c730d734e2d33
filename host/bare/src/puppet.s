// The puppet's pages: code, mailboxes, stages and scratch. See puppet.rs.

.section .data.puppet, "aw"
.balign 4096
.global puppet
puppet:
// Whatever ends an order, it is an exception.
.rept 16
    .balign 128
    mrs x2, esr_el1
    b 1f
.endr

.balign 2048
    adr x0, puppet
    msr vbar_el1, x0
    mov x0, #3 << 20 | 3 << 16  // FP and SVE do not trap
    msr cpacr_el1, x0
    mov x2, #0

1:  mrs x29, mpidr_el1
    and x29, x29, #0xf
    adr x30, 3f
    add x30, x30, x29, lsl #8
    stp x0, x2, [x30, #16]
    ldr x0, ={host_call}
    mov x1, x30
    smc #0

    ldp x0, x1, [x30, #8 + 29 * 8]
    msr spsr_el1, x1
    adr x1, 4f
    add x1, x1, x29, lsl #8
    msr elr_el1, x1
    // QEMU translates the stage anew after each write.
    ldr x2, [x1]
    cmp x0, x2
    b.eq 2f
    str x0, [x1]
    dsb ish
    ic ivau, x1
    dsb ish
2:  msr esr_el1, xzr
.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28
    ldr x\n, [x30, #8 + \n * 8]
.endr
    mov sp, x26
    msr sp_el0, x26
    mov x29, x27
    mov x30, x28
    eret
.ltorg

.balign 4096
3:
.rept 16
    .balign 256
    .hword {report}
.endr

.balign 4096
4:  .space 2 * 4096

.text
