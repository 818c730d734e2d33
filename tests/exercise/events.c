// Performance counters, breakpoints and watchpoints, through perf events.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "exercise.h"

#define MAX_EVENTS 32
#define OVERFLOWS 5
#define CYCLES_PER_OVERFLOW 10000000
#define HITS 10

// Counts for the whole of this CPU, so it stays loaded whatever else runs there.
static int open_cycles(long period, int group)
{
	struct perf_event_attr event = {
		.type = PERF_TYPE_HARDWARE,
		.size = sizeof event,
		.config = PERF_COUNT_HW_CPU_CYCLES,
		.sample_period = period,
		.wakeup_events = 1,
	};
	return syscall(SYS_perf_event_open, &event, -1, sched_getcpu(), group, 0);
}

static long count_of(int event)
{
	long count;
	CHECK(read(event, &count, sizeof count) == sizeof count);
	return count;
}

static volatile sig_atomic_t overflows;

static void note_overflow(int signal)
{
	(void)signal;
	overflows++;
}

// A lost interrupt hangs here, as does a counter that has stopped.
static void wait_for_overflows(void)
{
	int event = open_cycles(CYCLES_PER_OVERFLOW, -1);
	overflows = 0;
	signal(SIGIO, note_overflow);
	CHECK(!fcntl(event, F_SETOWN, getpid()) && !fcntl(event, F_SETFL, O_ASYNC));
	while (overflows < OVERFLOWS)
		;
	CHECK(count_of(event) >= OVERFLOWS * CYCLES_PER_OVERFLOW);
	close(event);
}

// How many counters can count at once.
long pmu(void)
{
	cpu_set_t here;
	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	CHECK(!sched_setaffinity(0, sizeof here, &here));

	int events[MAX_EVENTS], total = 0;
	while (total < MAX_EVENTS && (events[total] = open_cycles(0, total ? events[0] : -1)) >= 0)
		total++;
	if (!total)
		return 0;

	long before[MAX_EVENTS];
	for (int i = 0; i < total; i++)
		before[i] = count_of(events[i]);
	spin();
	for (int i = 0; i < total; i++) {
		CHECK(count_of(events[i]) > before[i]);
	}
	for (int i = 0; i < total; i++)
		close(events[i]);
	wait_for_overflows();
	return total;
}

static int open_point(int type, const volatile void *address)
{
	struct perf_event_attr event = {
		.type = PERF_TYPE_BREAKPOINT,
		.size = sizeof event,
		.bp_type = type,
		.bp_addr = (uintptr_t)address,
		.bp_len = HW_BREAKPOINT_LEN_4,
		.exclude_kernel = 1,
	};
	return syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
}

// Sets points on the words from `first` until there are no more. Each must count its own hits.
static long use_points(int type, const volatile int *first, void (*hit)(int index))
{
	int events[MAX_EVENTS], total = 0;
	while (total < MAX_EVENTS && (events[total] = open_point(type, first + 2 * total)) >= 0)
		total++;
	spin();
	for (int i = 0; i < total; i++) {
		for (int n = 0; n < HITS + i; n++)
			hit(i);
	}
	for (int i = 0; i < total; i++) {
		CHECK(count_of(events[i]) == HITS + i);
		close(events[i]);
	}
	return total;
}

extern const int returns[];
asm(".pushsection .text\n .global returns\n returns: .rept 64\n ret\n .endr\n .popsection");

static void call(int index)
{
	((void (*)(void))(returns + 2 * index))();
}

// How many there are.
long breakpoints(void)
{
	return use_points(HW_BREAKPOINT_X, returns, call);
}

static volatile _Alignas(8) int words[2 * MAX_EVENTS];

static void store(int index)
{
	words[2 * index] = index;
}

// How many there are.
long watchpoints(void)
{
	return use_points(HW_BREAKPOINT_W, words, store);
}
