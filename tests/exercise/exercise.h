// An ordinary Linux program that works the CPU's features and the memory, in a guest or on the
// host.
#pragma once

#define MIB (1L << 20)

// Ends the program unless the condition holds.
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
void check(int holds, const char *text, const char *file, int line);

// Spins through several timer ticks, with no system call.
void spin(void);
// Returns once stdin has ended.
void wait_for_end_of_input(void);

// Each case returns the figure that is printed after its name.
long sve(void);
long pauth(void);
long pmu(void);
long breakpoints(void);
long watchpoints(void);
long load(void);
long fill(void);
long hoard(void);
