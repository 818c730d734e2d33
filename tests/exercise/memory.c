// Using all the memory that there is.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "exercise.h"

#define WORDS_PER_PAGE 512

// Maps all the available memory but for `spare` bytes, and returns its size.
static long map_all(long spare, long **memory)
{
	char report[4096] = {0};
	FILE *file = fopen("/proc/meminfo", "r");
	CHECK(file && fread(report, 1, sizeof report - 1, file) && !fclose(file));
	long available = atol(strstr(report, "MemAvailable:") + strlen("MemAvailable:")) * 1024;
	// Its page tables need room too.
	long size = (available - available / 256 - spare) & -MIB;

	*memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(*memory != MAP_FAILED);
	CHECK(!madvise(*memory, size, MADV_HUGEPAGE));
	return size;
}

static void mark_pages(long *memory, long size)
{
	for (long word = 0; word < size / 8; word += WORDS_PER_PAGE)
		memory[word] = ~word;
}

// Gives each page a value of its own, and reads them all back. Returns the MiB.
long fill(void)
{
	long *memory, size = map_all(8 * MIB, &memory);
	mark_pages(memory, size);
	for (long word = 0; word < size / 8; word += WORDS_PER_PAGE)
		CHECK(((volatile long *)memory)[word] == ~word);
	munmap(memory, size);
	return size / MIB;
}

// Leaves others 64 MiB, until stdin ends. Returns the MiB that it took.
long hoard(void)
{
	long *memory, size = map_all(64 * MIB, &memory);
	mark_pages(memory, size);
	dprintf(STDOUT_FILENO, "hoarding\n");
	wait_for_end_of_input();
	munmap(memory, size);
	return size / MIB;
}
