// Root on the KVM host, meddling with a promotion. It takes the VMM's place, and runs the real one
// under ptrace. The file /trick has one of these, and what it sees goes to /seen.
//
//   watch           changes nothing
//   flip ADDRESS    changes a bit of the ordinary VM's memory, once that has asked
//   litter ADDRESS  writes a megabyte there, and at the request sets the VM's registers
//   carry           gives the realm's CPU a register that the plan does not
//   return          answers the request with success, and does nothing
//   mute            tells the kernel not to ask
#include <linux/kvm.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "trace.h"

#define RAM 0x80000000
#define MIB (1 << 20)
// The image and the litter are in this much of RAM.
#define INSPECTED (48 * MIB)
#define KVM_VM_TYPE_ARM_REALM (1UL << 30)
#define PC 32

static char trick[16];
static uint64_t address;
static FILE *seen;

// The VM that was created last: its kind, its first CPU, and where the VMM has mapped those.
static int is_realm, cpu = -1;
static uint64_t ram, run;

static int is(const char *name)
{
	return !strcmp(trick, name);
}

static uint64_t access_register(unsigned long request, int number, uint64_t value)
{
	uint64_t scratch = trace_scratch();
	uint64_t id = KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | 2 * number;
	uint64_t words[] = {id, scratch + 16, value};
	trace_write(scratch, words, sizeof words);
	REQUIRE(trace_ioctl(cpu, request, scratch) == 0);
	trace_read(scratch + 16, &value, sizeof value);
	return value;
}

static void litter(void)
{
	static char text[MIB];
	for (int i = 0; i < MIB; i += 8)
		memcpy(text + i, "litter!\n", 8);
	trace_write(ram + address - RAM, text, MIB);
}

static void on_exit_from_guest(void)
{
	struct kvm_run state;
	trace_read(run, &state, sizeof state);
	if (state.exit_reason != KVM_EXIT_HYPERCALL)
		return;
	fprintf(seen, "hypercall %#llx at %#lx\n", state.hypercall.nr,
		access_register(KVM_GET_ONE_REG, PC, 0));

	if (is("flip")) {
		char byte;
		trace_read(ram + address - RAM, &byte, 1);
		byte ^= 1;
		trace_write(ram + address - RAM, &byte, 1);
	} else if (is("litter")) {
		for (int number = 0; number <= PC; number++)
			access_register(KVM_SET_ONE_REG, number, 0xbad0);
	} else if (is("return")) {
		access_register(KVM_SET_ONE_REG, 0, 0);
		REQUIRE(trace_ioctl(cpu, KVM_RUN, 0) == 0);
	}
}

static void on_ioctl(const struct call *call)
{
	struct kvm_userspace_memory_region region;
	switch ((uint32_t)call->arguments[1]) {
	case KVM_CREATE_VM:
		is_realm = (call->arguments[2] & KVM_VM_TYPE_ARM_REALM) != 0;
		fprintf(seen, "%s\n", is_realm ? "realm" : "ordinary VM");
		break;
	case KVM_SET_USER_MEMORY_REGION:
		trace_read(call->arguments[2], &region, sizeof region);
		ram = region.userspace_addr;
		if (is("litter") && !is_realm)
			litter();
		break;
	case KVM_CREATE_VCPU:
		if (call->arguments[2] == 0)
			cpu = call->result;
		break;
	case KVM_CREATE_DEVICE:
		// The VMM has set the registers by the time that it makes the GIC.
		if (is("carry") && is_realm)
			access_register(KVM_SET_ONE_REG, 5, 0xbad0);
		if (is("mute") && !is_realm)
			access_register(KVM_SET_ONE_REG, 1, 0);
		break;
	case KVM_RUN:
		on_exit_from_guest();
	}
}

static int megabytes_in_use(void)
{
	static char content[MIB], zeros[MIB];
	int count = 0;
	for (uint64_t offset = 0; offset < INSPECTED; offset += MIB) {
		trace_read(ram + offset, content, MIB);
		count += memcmp(content, zeros, MIB) != 0;
	}
	return count;
}

int main(int count, char **arguments)
{
	REQUIRE(count > 1 && fscanf(fopen("/trick", "r"), "%15s %lx", trick, &address) > 0);
	seen = fopen("/seen", "w");
	setlinebuf(seen);
	arguments[0] = "/bin/real-vmm";
	trace_start(arguments);

	// The VMM connects its second UART last, just before it lets the finished guest run.
	for (struct call call; (call = trace_enter()).number != SYS_connect;) {
		trace_leave(&call);
		if (call.number == SYS_ioctl)
			on_ioctl(&call);
		if (call.number == SYS_mmap && cpu >= 0 && (int)call.arguments[4] == cpu &&
		    !is_realm)
			run = call.result;
	}
	if (is("litter"))
		fprintf(seen, "megabytes in use: %d\n", megabytes_in_use());
	trace_finish();
}
