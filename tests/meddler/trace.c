#include "trace.h"

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t child;
static int memory;

void require(int condition, const char *text)
{
	if (!condition) {
		fprintf(stderr, "the meddler requires %s\n", text);
		exit(1);
	}
}

static void wait_for_stop(void)
{
	int status;
	REQUIRE(waitpid(child, &status, 0) == child);
	if (!WIFSTOPPED(status))
		exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

static void step(void)
{
	REQUIRE(ptrace(PTRACE_SYSCALL, child, 0, 0) == 0);
	wait_for_stop();
}

static struct user_regs_struct get_registers(void)
{
	struct user_regs_struct x;
	REQUIRE(ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &(struct iovec){&x, sizeof x}) == 0);
	return x;
}

static void set_registers(struct user_regs_struct x)
{
	REQUIRE(ptrace(PTRACE_SETREGSET, child, NT_PRSTATUS, &(struct iovec){&x, sizeof x}) == 0);
}

void trace_start(char **command)
{
	child = fork();
	if (!child) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		execv(command[0], command);
		_exit(1);
	}
	wait_for_stop();
	char path[32];
	sprintf(path, "/proc/%d/mem", child);
	memory = open(path, O_RDWR);
}

struct call trace_enter(void)
{
	step();
	struct user_regs_struct x = get_registers();
	struct call call = {.number = x.regs[8]};
	memcpy(call.arguments, x.regs, sizeof call.arguments);
	return call;
}

void trace_leave(struct call *call)
{
	step();
	call->result = get_registers().regs[0];
}

long trace_ioctl(int fd, unsigned long request, uint64_t argument)
{
	// At a stop, x7 holds the kind of stop, and the kernel restores it.
	struct user_regs_struct saved = get_registers(), x = saved;
	x.regs[0] = fd;
	x.regs[1] = request;
	x.regs[2] = argument;
	x.regs[8] = SYS_ioctl;
	x.pc -= 4;
	set_registers(x);
	struct call call = trace_enter();
	trace_leave(&call);
	set_registers(saved);
	return call.result;
}

uint64_t trace_scratch(void)
{
	return get_registers().sp - 128;
}

void trace_read(uint64_t address, void *to, size_t size)
{
	REQUIRE(pread(memory, to, size, address) == (ssize_t)size);
}

void trace_write(uint64_t address, const void *from, size_t size)
{
	REQUIRE(pwrite(memory, from, size, address) == (ssize_t)size);
}

void trace_finish(void)
{
	REQUIRE(ptrace(PTRACE_DETACH, child, 0, 0) == 0);
	for (;;)
		wait_for_stop();
}
