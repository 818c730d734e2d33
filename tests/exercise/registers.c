// Registers that must keep their values while the CPU goes to other work and comes back.
#include <stdint.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/random.h>

#include "exercise.h"

#define LONGEST_VECTOR 256

struct vectors {
	uint8_t z[32 * LONGEST_VECTOR];
	uint8_t p[16 * LONGEST_VECTOR / 8];
};

// Loads Z0 to Z31 and P0 to P15, spins through several timer ticks, and stores them.
void hold_vectors(const struct vectors *in, struct vectors *out);
asm(".arch_extension sve\n"
    ".macro each instruction, base\n"
    "	.irp n, "
    "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    "	\\instruction z\\n, [\\base, #\\n, mul vl]\n"
    "	.endr\n"
    "	add \\base, \\base, #32 * 256\n"
    "	.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
    "	\\instruction p\\n, [\\base, #\\n, mul vl]\n"
    "	.endr\n"
    ".endm\n"
    ".macro callers instruction\n"
    "	.irp n, 8,9,10,11,12,13,14,15\n"
    "	\\instruction d\\n, [sp, #(\\n - 8) * 8]\n"
    "	.endr\n"
    ".endm\n"
    ".pushsection .text\n"
    "hold_vectors:\n"
    "	sub sp, sp, #64\n"
    "	callers str\n"
    "	each ldr, x0\n"
    "	mrs x2, cntfrq_el0\n"
    "	mrs x3, cntvct_el0\n"
    "	add x2, x3, x2, lsr #4\n"
    "1:	mrs x3, cntvct_el0\n"
    "	cmp x3, x2\n"
    "	b.lo 1b\n"
    "	each str, x1\n"
    "	callers ldr\n"
    "	add sp, sp, #64\n"
    "	ret\n"
    ".popsection\n");

// The longest vector in bits, or 0.
long sve(void)
{
	static struct vectors in, out;
	if (!(getauxval(AT_HWCAP) & HWCAP_SVE))
		return 0;
	long bytes = prctl(PR_SVE_SET_VL, LONGEST_VECTOR) & PR_SVE_VL_LEN_MASK;
	CHECK(getrandom(&in, sizeof in, GRND_INSECURE) == sizeof in);
	hold_vectors(&in, &out);
	CHECK(!memcmp(in.z, out.z, 32 * bytes));
	CHECK(!memcmp(in.p, out.p, 16 * bytes / 8));
	return bytes * 8;
}

static uint64_t signatures(uint64_t value)
{
	uint64_t a = value, b = value, c = value, d = value, generic;
	asm volatile(".arch_extension pauth\n"
		     "paciza %0; pacizb %1; pacdza %2; pacdzb %3; pacga %4, %0, %1"
		     : "+r"(a), "+r"(b), "+r"(c), "+r"(d), "=r"(generic));
	return generic ^ a >> 48 ^ b >> 40 ^ c >> 32 ^ d >> 24;
}

// Whether pointers can be signed.
long pauth(void)
{
	if (!(getauxval(AT_HWCAP) & HWCAP_PACA))
		return 0;
	uint64_t address = (uintptr_t)pauth, pointer = address, before = signatures(address);
	asm volatile(".arch_extension pauth\n pacdza %0" : "+r"(pointer));
	spin();
	asm volatile(".arch_extension pauth\n autdza %0" : "+r"(pointer));
	CHECK(pointer == address);
	CHECK(signatures(address) == before);

	// The control: with new keys, the signatures do change.
	CHECK(!prctl(PR_PAC_RESET_KEYS, PR_PAC_APDAKEY | PR_PAC_APGAKEY, 0, 0, 0));
	CHECK(signatures(address) != before);
	return 1;
}
