#include "vm.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define KVM_CAP_ARM_REALM 4096
#define KVM_VM_TYPE_ARM_REALM (1UL << 30)
#define KVM_ARM_REALM_CREATE 0x4050aef0
#define KVM_ARM_REALM_INIT_RAM 0x4018aef1
#define KVM_ARM_REALM_LOAD 0x4020aef2
#define KVM_ARM_REALM_ACTIVATE 0xaef3

// The pc's place among the core registers.
#define PC 32

void expect(long actual, long expected, const char *text, const char *file, int line)
{
	if (actual != expected) {
		fprintf(stderr, "%s:%d: %s is %ld, not %ld\n", file, line, text, actual, expected);
		exit(1);
	}
}

long control(int fd, unsigned long request, const void *argument)
{
	long result = ioctl(fd, request, argument);
	return result < 0 ? -errno : result;
}

long meminfo(const char *label)
{
	char text[4096] = {0};
	int fd = open("/proc/meminfo", O_RDONLY);
	EXPECT(read(fd, text, sizeof text - 1) > 0, 1);
	close(fd);
	const char *line = strstr(text, label);
	EXPECT(line != NULL, 1);
	return atol(line + strlen(label)) * 1024;
}

long delegated(void)
{
	return meminfo("RealmMemory:");
}

static long system_control(unsigned long request, unsigned long argument)
{
	int fd = open("/dev/kvm", O_RDWR);
	long result = control(fd, request, (void *)argument);
	close(fd);
	EXPECT(result > 0, 1);
	return result;
}

int widest_realm(void)
{
	return system_control(KVM_CHECK_EXTENSION, KVM_CAP_ARM_REALM);
}

long realm_create(struct vm *vm, uint8_t hash, uint8_t breakpoints)
{
	uint8_t request[80] = {vm->flags, [8] = hash, breakpoints, 2};
	return control(vm->fd, KVM_ARM_REALM_CREATE, request);
}

long realm_init_ram(struct vm *vm, uint64_t base, uint64_t size)
{
	return control(vm->fd, KVM_ARM_REALM_INIT_RAM, (uint64_t[]){0, base, size});
}

long realm_load(struct vm *vm, uint64_t base, uint64_t size, const void *source)
{
	return realm_load_with(vm, 0, base, size, source);
}

long realm_load_with(struct vm *vm, uint64_t flags, uint64_t base, uint64_t size,
		     const void *source)
{
	uint64_t request[] = {flags, base, size, (uintptr_t)source};
	return control(vm->fd, KVM_ARM_REALM_LOAD, request);
}

long realm_activate(struct vm *vm)
{
	return control(vm->fd, KVM_ARM_REALM_ACTIVATE, NULL);
}

long vm_set_slot(struct vm *vm, uint32_t slot, uint32_t flags, uint64_t base, uint64_t size)
{
	struct kvm_userspace_memory_region region = {slot, flags, base, size, (uintptr_t)vm->ram};
	return control(vm->fd, KVM_SET_USER_MEMORY_REGION, &region);
}

struct vm vm_open(int ipa_bits, uint64_t base, long size)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	struct vm vm = {
		.fd = system_control(KVM_CREATE_VM, KVM_VM_TYPE_ARM_REALM | ipa_bits),
		.ram = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0),
		.size = size,
	};
	EXPECT(vm_set_slot(&vm, 0, 0, base, size), 0);
	return vm;
}

struct vm vm_open_ordinary(void)
{
	return (struct vm){.fd = system_control(KVM_CREATE_VM, 0)};
}

long vm_init_cpu(struct vm *vm, int index)
{
	uint32_t features = 1 << KVM_ARM_VCPU_PSCI_0_2 | (index > 0) << KVM_ARM_VCPU_POWER_OFF;
	struct kvm_vcpu_init init = {KVM_ARM_TARGET_GENERIC_V8, {features | vm->features}};
	return control(vm->cpu[index], KVM_ARM_VCPU_INIT, &init);
}

void vm_set_register(struct vm *vm, int number, uint64_t value)
{
	uint64_t id = KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | 2 * number;
	EXPECT(control(vm->cpu[0], KVM_SET_ONE_REG, &(struct kvm_one_reg){id, (uintptr_t)&value}),
	       0);
}

static void set_gic(struct vm *vm, uint32_t group, uint64_t attribute, uint64_t value)
{
	struct kvm_device_attr request = {0, group, attribute, (uintptr_t)&value};
	EXPECT(control(vm->gic, KVM_SET_DEVICE_ATTR, &request), 0);
}

void vm_add_cpus(struct vm *vm, int count, const char *entry)
{
	vm->cpus = count;
	for (long i = 0; i < count; i++) {
		vm->cpu[i] = control(vm->fd, KVM_CREATE_VCPU, (void *)i);
		vm->run[i] = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, vm->cpu[i], 0);
		EXPECT(vm_init_cpu(vm, i), 0);
	}
	vm_set_register(vm, PC, RAM + (entry - guest_start));

	struct kvm_create_device gic = {.type = KVM_DEV_TYPE_ARM_VGIC_V3};
	EXPECT(control(vm->fd, KVM_CREATE_DEVICE, &gic), 0);
	vm->gic = gic.fd;
	set_gic(vm, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, 0x8000000);
	set_gic(vm, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST, 0x80a0000);
	set_gic(vm, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, 0);
}

struct vm vm_boot(long size, int cpus, const char *entry)
{
	return vm_boot_with(0, size, cpus, entry);
}

struct vm vm_boot_with(uint8_t flags, long size, int cpus, const char *entry)
{
	struct vm vm = vm_open(IPA_BITS, RAM, size);
	vm.flags = flags;
	EXPECT(realm_create(&vm, 0, 2), 0);
	EXPECT(realm_init_ram(&vm, RAM, size), 0);
	EXPECT(realm_load(&vm, RAM, guest_end - guest_start, guest_start), 0);
	vm_add_cpus(&vm, cpus, entry);
	EXPECT(realm_activate(&vm), 0);
	return vm;
}

long vm_run(struct vm *vm)
{
	long result = control(vm->cpu[0], KVM_RUN, NULL);
	return result < 0 ? result : vm->run[0]->exit_reason;
}

long vm_report(struct vm *vm)
{
	long value;
	EXPECT(vm_run(vm), KVM_EXIT_MMIO);
	EXPECT(vm->run[0]->mmio.phys_addr, DEVICE);
	memcpy(&value, vm->run[0]->mmio.data, sizeof value);
	return value;
}

void vm_close(struct vm *vm)
{
	for (int i = 0; i < vm->cpus; i++) {
		munmap(vm->run[i], PAGE);
		close(vm->cpu[i]);
	}
	if (vm->cpus)
		close(vm->gic);
	close(vm->fd);
	munmap(vm->ram, vm->size);
	EXPECT(delegated(), 0);
}
