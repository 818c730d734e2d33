// A PAL that does as its window says. See pal.rs.

.arch_extension simd
.section .data.pal, "aw"
.balign 8
.global pal_program, pal_program_end
pal_program:
    .space {header}
    mov x19, #{window}
    mov x3, sp
    stp x0, x1, [x19, #{initial}]
    stp x2, x3, [x19, #{initial} + 16]
1:  ldr x0, ={syield}
    mov x1, #{idle}
    smc #0
    ldp x20, x21, [x19, #{routine}]
2:  ldp x0, x1, [x19]
    ldp x2, x3, [x19, #16]
    ldp x4, x5, [x19, #32]
    adr x30, 3f
    add x30, x30, x20, lsl #2
    blr x30
    subs x21, x21, #1
    b.ne 2b
    stp x0, x1, [x19]
    stp x2, x3, [x19, #16]
    stp x4, x5, [x19, #32]
    b 1b

// One instruction for each `Routine`.
3:  b .Lcall
    b .Lcopy
    b .Llinger
    b .Lkeep
    b .Lrecall
    br x0
    mrs x0, id_aa64pfr0_el1
    udf #0

.Lcall:
    smc #0
    ret

.Lcopy:
    ldr x3, [x1], #8
    str x3, [x0], #8
    subs x2, x2, #8
    b.ne .Lcopy
    ret

.Llinger:
    mov x0, #1
    str x0, [x19, #{lingers}]
4:  ldr x0, [x19, #{lingers}]
    cbnz x0, 4b
    ret

.Lkeep:
    mov x1, #3 << 20            // FP does not trap
    msr cpacr_el1, x1
    isb
    mov x22, x0
    msr tpidr_el1, x0
    dup v0.2d, x0
    dup v31.2d, x0
    ret

.Lrecall:
    mov x1, #3 << 20
    msr cpacr_el1, x1
    isb
    mov x0, x22
    mrs x1, tpidr_el1
    mov x2, v0.d[0]
    mov x3, v31.d[1]
    ret
.ltorg
pal_program_end:

.text
