// Runs the cases that the arguments name. After `repeat`, it goes on with them until stdin ends.
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "exercise.h"

static const struct {
	const char *name;
	long (*run)(void);
} cases[] = {
	{"sve", sve},	{"pauth", pauth}, {"pmu", pmu},	    {"breakpoints", breakpoints},
	{"load", load}, {"fill", fill},	  {"hoard", hoard}, {"watchpoints", watchpoints},
};

void check(int holds, const char *text, const char *file, int line)
{
	if (!holds) {
		fprintf(stderr, "%s:%d: not so: %s (errno %d)\n", file, line, text, errno);
		exit(1);
	}
}

static long milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void spin(void)
{
	for (long start = milliseconds(); milliseconds() < start + 50;)
		;
}

static int input_ends_within(int timeout)
{
	return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, timeout) > 0;
}

void wait_for_end_of_input(void)
{
	while (!input_ends_within(-1))
		;
}

static void run(const char *name)
{
	for (size_t n = 0; n < sizeof cases / sizeof *cases; n++) {
		if (!strcmp(name, cases[n].name))
			dprintf(STDOUT_FILENO, "%s %ld\n", name, cases[n].run());
	}
}

int main(int count, char **arguments)
{
	int repeats = count > 1 && !strcmp(arguments[1], "repeat");
	do {
		for (int i = 1; i < count; i++)
			run(arguments[i]);
	} while (repeats && !input_ends_within(0));
	return 0;
}
