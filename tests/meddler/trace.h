// Following the system calls of a program's first thread, and making others in its name.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Ends the program unless the condition holds.
#define REQUIRE(condition) require(condition, #condition)
void require(int condition, const char *text);

struct call {
	long number, result;
	uint64_t arguments[6];
};

void trace_start(char **command);
// Stop the program before its next call, and after that call. They end this program if it ends.
struct call trace_enter(void);
void trace_leave(struct call *call);
// After a call: has the program make an ioctl, whose argument is in its own memory.
long trace_ioctl(int fd, unsigned long request, uint64_t argument);
// After a call: the address of 128 bytes that the program is not using.
uint64_t trace_scratch(void);
void trace_read(uint64_t address, void *to, size_t size);
void trace_write(uint64_t address, const void *from, size_t size);
// Lets the program run to its end, and ends with its status.
_Noreturn void trace_finish(void);
