// The smallest VMM that runs a realm, written from docs/kvm.md.
#pragma once

#include <linux/kvm.h>
#include <stdint.h>

#include "guest.h"

#define PAGE 4096L
#define MIB (1L << 20)

#define CREATE_MOVABLE 1
#define LOAD_UNMEASURED 1
#define LOAD_MOVE 2

// Ends the program unless the two are equal.
#define EXPECT(actual, expected) expect(actual, expected, #actual, __FILE__, __LINE__)
void expect(long actual, long expected, const char *text, const char *file, int line);

// An ioctl that returns -errno on failure.
long control(int fd, unsigned long request, const void *argument);
// A line of /proc/meminfo, in bytes.
long meminfo(const char *label);
long delegated(void);

struct vm {
	int fd, gic, cpus, cpu[2];
	struct kvm_run *run[2];
	char *ram;
	long size;
	// What its vCPUs ask for, beside PSCI.
	uint32_t features;
	// What it is created with.
	uint8_t flags;
};

extern const char guest_start[], guest_end[];

// These return 0 or -errno.
long realm_create(struct vm *vm, uint8_t hash, uint8_t breakpoints);
long realm_init_ram(struct vm *vm, uint64_t base, uint64_t size);
long realm_load(struct vm *vm, uint64_t base, uint64_t size, const void *source);
long realm_load_with(struct vm *vm, uint64_t flags, uint64_t base, uint64_t size,
		     const void *source);
long realm_activate(struct vm *vm);
long vm_set_slot(struct vm *vm, uint32_t slot, uint32_t flags, uint64_t base, uint64_t size);
long vm_init_cpu(struct vm *vm, int index);

int widest_realm(void);
// A realm of which the RMM knows nothing yet, with one slot at `base`.
struct vm vm_open(int ipa_bits, uint64_t base, long size);
struct vm vm_open_ordinary(void);
void vm_add_cpus(struct vm *vm, int count, const char *entry);
void vm_set_register(struct vm *vm, int number, uint64_t value);
// An active realm that starts at `entry`, a label in guest.S.
struct vm vm_boot(long size, int cpus, const char *entry);
struct vm vm_boot_with(uint8_t flags, long size, int cpus, const char *entry);
// Runs the first CPU. Returns the exit's reason, or -errno.
long vm_run(struct vm *vm);
// Runs the first CPU until it reports a value.
long vm_report(struct vm *vm);
// Also checks that every granule has come back.
void vm_close(struct vm *vm);
