// Checks of KVM's interface for realms, in what a Linux guest and our VMM never do.
// Runs as root on the KVM host. The arguments name the cases.
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vm.h"

#define SMALL (16 * MIB)
#define EXTERNAL_ABORT 0x10

extern const char guest_using_device[], guest_using_both_views[], guest_writing_shared[],
	guest_changing_ripas[], guest_calling_host[], guest_cycling_cpu[],
	guest_touching_all_memory[], guest_reading_rim[], guest_using_blocks[], guest_consenting[],
	guest_being_paged[];

static long *scratch(struct vm *vm)
{
	return (long *)(vm->ram + (SCRATCH - RAM));
}

static void set_parameter(const char *path, const char *value)
{
	int file = open(path, O_WRONLY);
	EXPECT(write(file, value, strlen(value)), strlen(value));
	close(file);
}

static void use_ultracalls(int allowed)
{
	set_parameter("/sys/module/kvm/parameters/realm_ultracalls", allowed ? "Y" : "N");
}

static void bad_calls(void)
{
	struct vm vm = vm_open_ordinary();
	EXPECT(realm_create(&vm, 0, 2), -ENXIO);
	vm_close(&vm);

	vm = vm_open(IPA_BITS, RAM, SMALL);
	EXPECT(vm_set_slot(&vm, 1, 0, 1L << (IPA_BITS - 1), PAGE), -EFAULT);
	EXPECT(vm_set_slot(&vm, 1, KVM_MEM_LOG_DIRTY_PAGES, 0, PAGE), -EINVAL);
	EXPECT(realm_init_ram(&vm, RAM, PAGE), -EBUSY);
	EXPECT(realm_create(&vm, 2, 2), -EINVAL);
	EXPECT(realm_create(&vm, 0, 1), -EINVAL);
	EXPECT(realm_create(&vm, 0, 200), -EINVAL);
	EXPECT(realm_create(&vm, 1, 2), 0);
	EXPECT(realm_create(&vm, 1, 2), -EBUSY);
	EXPECT(realm_activate(&vm), -EINVAL);

	EXPECT(realm_init_ram(&vm, RAM, 0), -EINVAL);
	EXPECT(realm_init_ram(&vm, RAM + 1, PAGE), -EINVAL);
	EXPECT(realm_init_ram(&vm, RAM, -PAGE), -EINVAL);
	EXPECT(realm_init_ram(&vm, RAM, SMALL + PAGE), -EINVAL);
	EXPECT(realm_init_ram(&vm, RAM + PAGE, 5 * MIB), 0);
	EXPECT(realm_init_ram(&vm, RAM, PAGE), -EBUSY);
	EXPECT(realm_load_with(&vm, 4, RAM, PAGE, guest_start), -EINVAL);
	EXPECT(realm_load_with(&vm, LOAD_MOVE, RAM, PAGE, guest_start), -EINVAL);
	EXPECT(realm_load(&vm, RAM, PAGE, guest_start), 0);
	EXPECT(realm_load(&vm, RAM, PAGE, guest_start), -EEXIST);
	EXPECT(realm_init_ram(&vm, RAM + 8 * MIB, PAGE), -EBUSY);

	vm_add_cpus(&vm, 2, guest_start);
	EXPECT(vm_run(&vm), -EBUSY);
	EXPECT(realm_load(&vm, RAM + PAGE, PAGE, NULL), -EFAULT);
	EXPECT(realm_activate(&vm), -EIO);
	EXPECT(delegated() > 0, 1);
	vm_close(&vm);

	vm = vm_boot(SMALL, 1, guest_start);
	EXPECT(realm_load(&vm, SCRATCH, PAGE, guest_start), -EBUSY);
	EXPECT(vm_init_cpu(&vm, 0), -EBUSY);
	EXPECT(control(vm.fd, KVM_CREATE_VCPU, (void *)1), -EBUSY);
	vm_close(&vm);
}

static void features(void)
{
	int sve = KVM_ARM_VCPU_SVE;
	for (int in_time = 0; in_time < 2; in_time++) {
		for (int feature = KVM_ARM_VCPU_PMU_V3; feature <= sve; feature++) {
			struct vm vm = vm_open(IPA_BITS, RAM, SMALL);
			vm.features = 1 << feature;
			if (in_time)
				vm_add_cpus(&vm, 1, guest_start);
			EXPECT(realm_create(&vm, 0, 2), 0);
			if (!in_time)
				vm_add_cpus(&vm, 1, guest_start);

			if (feature == sve) {
				EXPECT(realm_activate(&vm), -EINVAL);
				EXPECT(control(vm.cpu[0], KVM_ARM_VCPU_FINALIZE, &sve), 0);
			} else {
				struct kvm_device_attr filter = {
					.attr = KVM_ARM_VCPU_PMU_V3_FILTER};
				EXPECT(control(vm.cpu[0], KVM_SET_DEVICE_ATTR, &filter), -ENXIO);
			}
			EXPECT(realm_activate(&vm), in_time ? 0 : -EINVAL);
			vm_close(&vm);
		}
	}
}

static void widths(void)
{
	for (int bits = 32; bits <= widest_realm(); bits++) {
		long size = 1024 * MIB + PAGE, base = (1L << (bits - 1)) - size;
		struct vm vm = vm_open(bits, base, size);
		EXPECT(realm_create(&vm, 0, 2), 0);
		EXPECT(realm_init_ram(&vm, base, size), 0);
		EXPECT(realm_load(&vm, base + size - PAGE, PAGE, guest_start), 0);
		vm_close(&vm);
	}
}

static long start_of_rim(long size, int cpus)
{
	struct vm vm = vm_boot(size, cpus, guest_reading_rim);
	long rim = vm_report(&vm);
	vm_close(&vm);
	return rim;
}

static void measurement(void)
{
	long rim = start_of_rim(SMALL, 1);
	EXPECT(start_of_rim(SMALL, 2), rim);
	EXPECT(start_of_rim(SMALL + PAGE, 1) != rim, 1);
	use_ultracalls(0);
	EXPECT(start_of_rim(SMALL, 1), rim);
	use_ultracalls(1);
}

// Returns the start of the RIM of a realm that has two pages loaded, and finds `value` in them.
static long rim_after_load(uint64_t flags, long value)
{
	struct vm vm = vm_open(IPA_BITS, RAM, SMALL);
	long *first = scratch(&vm), *last = first + 2 * PAGE / sizeof *first - 1;
	first[0] = last[0] = last[1] = value;
	EXPECT(realm_create(&vm, 0, 2), 0);
	EXPECT(realm_init_ram(&vm, RAM, SMALL), 0);
	EXPECT(realm_load(&vm, RAM, guest_end - guest_start, guest_start), 0);
	EXPECT(realm_load_with(&vm, flags, SCRATCH, 2 * PAGE, flags & LOAD_MOVE ? NULL : first), 0);
	EXPECT(first[0] | last[0], flags & LOAD_MOVE ? 0 : value);
	EXPECT(last[1], value);

	vm_add_cpus(&vm, 1, guest_reading_rim);
	EXPECT(realm_activate(&vm), 0);
	long rim = vm_report(&vm);
	EXPECT(vm_report(&vm), value);
	vm_close(&vm);
	return rim;
}

static void load_flags(void)
{
	long measured = rim_after_load(0, 1), unmeasured = rim_after_load(LOAD_UNMEASURED, 1);
	EXPECT(measured != unmeasured && measured != rim_after_load(0, 2), 1);
	EXPECT(rim_after_load(LOAD_UNMEASURED, 2), unmeasured);
	EXPECT(rim_after_load(LOAD_MOVE, 1), measured);
	EXPECT(rim_after_load(LOAD_MOVE | LOAD_UNMEASURED, 2), unmeasured);
}

static void mmio(void)
{
	struct vm vm = vm_boot(SMALL, 1, guest_using_device);
	EXPECT(vm_run(&vm), KVM_EXIT_MMIO);
	EXPECT(vm.run[0]->mmio.phys_addr, DEVICE + 9);
	vm.run[0]->mmio.data[0] = 0x80;
	EXPECT(vm_report(&vm), -128);
	EXPECT(vm_report(&vm), EXTERNAL_ABORT);
	EXPECT(vm_run(&vm), KVM_EXIT_SYSTEM_EVENT);
	vm_close(&vm);
}

static void host_calls(void)
{
	struct vm vm = vm_boot(SMALL, 1, guest_calling_host);
	// KVM_ARM_VM_SMCCC_FILTER, to forward one function. Older headers lack it.
	uint32_t filter[6] = {VENDOR_CALL, 1, 2};
	struct kvm_device_attr attribute = {.addr = (uintptr_t)filter};
	EXPECT(control(vm.fd, KVM_SET_DEVICE_ATTR, &attribute), 0);

	EXPECT(vm_report(&vm), 0x10001);
	EXPECT(vm_report(&vm), -1);
	EXPECT(vm_run(&vm), KVM_EXIT_HYPERCALL);
	EXPECT(vm.run[0]->hypercall.nr, VENDOR_CALL);
	vm_set_register(&vm, 0, 77);
	EXPECT(vm_report(&vm), 77);
	vm_close(&vm);
}

static void *run_second_cpu(void *vm)
{
	EXPECT(control(((struct vm *)vm)->cpu[1], KVM_RUN, NULL), -EINTR);
	return NULL;
}

static void ignore(int signal)
{
	(void)signal;
}

static void power_cycles(void)
{
	struct vm vm = vm_boot(SMALL, 2, guest_cycling_cpu);
	pthread_t thread;
	signal(SIGUSR1, ignore);
	pthread_create(&thread, NULL, run_second_cpu, &vm);
	EXPECT(vm_report(&vm), POWER_CYCLES);
	EXPECT(vm_run(&vm), KVM_EXIT_SYSTEM_EVENT);
	pthread_kill(thread, SIGUSR1);
	pthread_join(thread, NULL);
	vm_close(&vm);
}

// Returns how much the realm had delegated once it had used both views.
static long use_views(int advice)
{
	struct vm vm = vm_boot(SMALL, 1, guest_using_both_views);
	EXPECT(madvise(vm.ram, SMALL, advice), 0);
	EXPECT(vm_report(&vm), PRIVATE_VALUE);
	EXPECT(vm_report(&vm), SHARED_VALUE);
	EXPECT(*scratch(&vm), SHARED_VALUE);
	long used = delegated();

	madvise(scratch(&vm), PAGE, MADV_DONTNEED);
	EXPECT(vm_report(&vm), PRIVATE_VALUE);
	EXPECT(vm_report(&vm), 0);

	mprotect(scratch(&vm), PAGE, PROT_NONE);
	EXPECT(vm_report(&vm), PRIVATE_VALUE);
	EXPECT(vm_run(&vm), -EFAULT);

	EXPECT(vm_set_slot(&vm, 0, 0, RAM, 0), 0);
	EXPECT(vm_run(&vm), KVM_EXIT_MMIO);
	EXPECT(vm.run[0]->mmio.phys_addr, SCRATCH);
	vm_close(&vm);
	return used;
}

// A huge page is mapped as a block, which needs one table less.
static void views(void)
{
	EXPECT(use_views(MADV_HUGEPAGE), use_views(MADV_NOHUGEPAGE) - PAGE);
}

static void use_blocks(long first_fault)
{
	struct vm vm = vm_boot(SMALL, 1, guest_using_blocks);
	long with_table = delegated() + PAGE;
	EXPECT(vm_report(&vm), HOLE);
	EXPECT(delegated(), with_table + first_fault);
	EXPECT(vm_report(&vm), NEXT_BLOCK);
	EXPECT(delegated(), with_table + BLOCK_SIZE);
	EXPECT(vm_report(&vm), HOLE + PAGE);
	EXPECT(delegated(), with_table + BLOCK_SIZE - PAGE);
	EXPECT(vm_report(&vm), BLOCK_SIZE / PAGE - 1);
	EXPECT(vm_report(&vm), NEXT_BLOCK + BLOCK_SIZE);
	EXPECT(delegated(), with_table + BLOCK_SIZE + PAGE);
	vm_close(&vm);
}

static void blocks(void)
{
	use_blocks(BLOCK_SIZE);
	use_ultracalls(0);
	use_blocks(32 * PAGE);
	use_ultracalls(1);
}

// A guest left with a discarded page would miss the flag that stops it.
static void *discard_then_stop(void *vm)
{
	volatile long *page = scratch(vm);
	for (int i = 0; i < 200; i++) {
		while (!page[0])
			usleep(100);
		madvise((void *)page, PAGE, MADV_DONTNEED);
	}
	page[1] = 1;
	return NULL;
}

static void discards(void)
{
	struct vm vm = vm_boot(SMALL, 1, guest_writing_shared);
	pthread_t thread;
	pthread_create(&thread, NULL, discard_then_stop, &vm);
	EXPECT(vm_run(&vm), KVM_EXIT_SYSTEM_EVENT);
	pthread_join(thread, NULL);
	vm_close(&vm);
}

static void ripas(void)
{
	struct vm vm = vm_boot(SMALL, 1, guest_changing_ripas);
	EXPECT(vm_report(&vm), PRIVATE_VALUE);
	long before = delegated();
	EXPECT(vm_report(&vm), SCRATCH + PAGE);
	EXPECT(delegated(), before - PAGE);
	EXPECT(vm_report(&vm), 0);

	// Outside the slots, RAM is rejected and EMPTY is a fault.
	EXPECT(vm_report(&vm), 1);
	EXPECT(vm_run(&vm), -EFAULT);
	EXPECT(delegated(), before);
	vm_close(&vm);
}

static void kills(void)
{
	for (int i = 0; i < 30; i++) {
		int status;
		pid_t child = fork();
		if (!child) {
			struct vm vm = vm_boot(1024 * MIB, 2, guest_touching_all_memory);
			_exit(vm_run(&vm));
		}
		// Each dies holding more, from its first granule to its guest's hundredth page.
		while (delegated() <= i * i / 8 * PAGE)
			EXPECT(waitpid(child, NULL, WNOHANG), 0);
		kill(child, SIGKILL);
		waitpid(child, &status, 0);
		EXPECT(WTERMSIG(status), SIGKILL);
		EXPECT(delegated(), 0);
	}
}

static void exhaustion(void)
{
	// Freed pages count as available only once they have left the CPUs' own lists.
	set_parameter("/proc/sys/vm/percpu_pagelist_high_fraction", "100000");

	// Ordinary pages fill the host much faster than granules do.
	long size = meminfo("MemAvailable:") - 32 * MIB;
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
	char *ballast = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
	struct vm vm = vm_boot(1024 * MIB, 1, guest_touching_all_memory);
	EXPECT(vm_run(&vm), -ENOMEM);

	long before = delegated();
	munmap(ballast, 16 * MIB);
	EXPECT(vm_run(&vm), -ENOMEM);
	EXPECT(delegated() > before, 1);
	vm_close(&vm);
	munmap(ballast, size);
}

static sigjmp_buf on_fault;

static void jump(int signal)
{
	siglongjmp(on_fault, signal);
}

static int signal_from_reading(const volatile char *address)
{
	int caught = sigsetjmp(on_fault, 0);
	if (!caught)
		(void)*address;
	return caught;
}

static long word_from_kcore(uint64_t address)
{
	int core = open("/proc/kcore", O_RDONLY);
	Elf64_Phdr segment;
	long word, next = sizeof(Elf64_Ehdr);
	do {
		EXPECT(pread(core, &segment, sizeof segment, next), sizeof segment);
		next += sizeof segment;
	} while (segment.p_type != PT_LOAD || address < segment.p_paddr ||
		 address - segment.p_paddr >= segment.p_memsz);
	EXPECT(pread(core, &word, 8, segment.p_offset + address - segment.p_paddr), 8);
	close(core);
	return word;
}

// Returns whether the page is protected, and if so checks every way to reach it.
static int is_refused(int memory, long address, char *page)
{
	char byte;
	int ends[2];
	if (signal_from_reading(page) != SIGBUS)
		return 0;
	EXPECT(pread(memory, &byte, 1, address) < 0 && errno == EFAULT, 1);
	EXPECT(pwrite(memory, "", 1, address) < 0 && errno == EFAULT, 1);
	EXPECT(word_from_kcore(address), 0);

	int self = open("/proc/self/mem", O_RDONLY);
	EXPECT(pread(self, &byte, 1, (uintptr_t)page) < 0 && errno == EIO, 1);
	close(self);

	EXPECT(pipe(ends), 0);
	EXPECT(write(ends[1], page, 1) < 0 && errno == EFAULT, 1);
	EXPECT(write(ends[1], "", 1), 1);
	EXPECT(read(ends[0], page, 1) < 0 && errno == EFAULT, 1);
	close(ends[0]);
	close(ends[1]);
	return 1;
}

static long refused_memory(void)
{
	int memory = open("/dev/mem", O_RDWR);
	FILE *map = fopen("/proc/iomem", "r");
	char line[128];
	long start, last, refused = 0;
	while (fgets(line, sizeof line, map)) {
		if (!strstr(line, "System RAM") || sscanf(line, "%lx-%lx", &start, &last) != 2)
			continue;
		long size = last + 1 - start;
		char *ram = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, start);
		for (long offset = 0; offset < size; offset += PAGE)
			refused += is_refused(memory, start + offset, ram + offset) * PAGE;
		munmap(ram, size);
	}
	fclose(map);
	close(memory);
	return refused;
}

static void touches(void)
{
	sigaction(SIGBUS, &(struct sigaction){.sa_handler = jump, .sa_flags = SA_NODEFER}, NULL);
	struct vm vm = vm_boot(SMALL, 1, guest_using_both_views);
	EXPECT(vm_report(&vm), PRIVATE_VALUE);
	EXPECT(refused_memory(), delegated());
	EXPECT(vm_report(&vm), SHARED_VALUE);
	EXPECT(vm_report(&vm), PRIVATE_VALUE);
	vm_close(&vm);
	EXPECT(refused_memory(), 0);
}

// Has a process lock memory until the OOM killer ends it, which is the last resort.
static void squeeze(void)
{
	int status;
	if (!fork()) {
		long size = meminfo("MemTotal:");
		EXPECT(dprintf(open("/proc/self/oom_score_adj", O_WRONLY), "1000"), 4);
		char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		EXPECT(madvise(memory, size, MADV_HUGEPAGE), 0);
		_exit(mlock(memory, size));
	}
	wait(&status);
	EXPECT(status, SIGKILL);
}

// Needs swap.
static void paging(void)
{
	const struct {
		uint8_t flags;
		const char *entry;
		int is_paged;
	} realms[] = {
		{0, guest_consenting, 0},
		{CREATE_MOVABLE, guest_being_paged, 0},
		{CREATE_MOVABLE, guest_consenting, 1},
	};
	for (size_t i = 0; i < sizeof realms / sizeof *realms; i++) {
		struct vm vm = vm_boot_with(realms[i].flags, 64 * MIB, 1, realms[i].entry);
		EXPECT(vm_report(&vm), FILLED + FILLED_SIZE);
		long before = delegated();
		squeeze();
		// A realm keeps 8 MiB.
		EXPECT(delegated() / MIB, (realms[i].is_paged ? 8 * MIB : before) / MIB);
		EXPECT(vm_report(&vm), -1);
		EXPECT(vm_report(&vm), (FILLED_SIZE - MIB) / PAGE);
		// It ends with pages out.
		if (realms[i].is_paged)
			squeeze();
		vm_close(&vm);
	}
}

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	{"bad_calls", bad_calls}, {"widths", widths},	      {"measurement", measurement},
	{"mmio", mmio},		  {"host_calls", host_calls}, {"power_cycles", power_cycles},
	{"views", views},	  {"discards", discards},     {"ripas", ripas},
	{"kills", kills},	  {"exhaustion", exhaustion}, {"touches", touches},
	{"features", features},	  {"blocks", blocks},	      {"load_flags", load_flags},
	{"paging", paging},
};

int main(int count, char **arguments)
{
	for (int i = 1; i < count; i++) {
		for (size_t n = 0; n < sizeof cases / sizeof *cases; n++) {
			if (!strcmp(arguments[i], cases[n].name)) {
				cases[n].run();
				dprintf(STDOUT_FILENO, "%s\n", cases[n].name);
			}
		}
	}
	return 0;
}
