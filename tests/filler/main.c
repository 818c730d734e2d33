// Holds data in a guest, or takes the host's memory away from under it.
//
//   filler hold MIB MARKER   fills memory, and checks all of it for each line of input
//   filler squeeze MIB       locks that much memory, and ends
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1L << 20)
#define WORDS 507

struct page {
	char marker[32];
	uint64_t words[WORDS];
	uint64_t checksum;
};

static void require(int holds, const char *what)
{
	if (!holds) {
		perror(what);
		exit(1);
	}
}

static void *map(long size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(memory != MAP_FAILED && !madvise(memory, size, MADV_HUGEPAGE), "mmap");
	return memory;
}

// The index makes a page wrong at any other address, and a page of zeros at all.
__attribute__((optimize("O2"))) static uint64_t checksum(const struct page *page, long index)
{
	uint64_t sum = index + 1;
	for (int i = 0; i < WORDS; i++)
		sum = sum * 0x100000001b3 + page->words[i];
	return sum;
}

__attribute__((optimize("O2"))) static void fill(struct page *page, long index, const char *marker)
{
	uint64_t state = index ^ (uint64_t)marker[0] << 56;
	snprintf(page->marker, sizeof page->marker, "%s", marker);
	for (int i = 0; i < WORDS; i++)
		page->words[i] = state = state * 6364136223846793005 + 1442695040888963407;
	page->checksum = checksum(page, index);
}

// The newest pages come first, so those that are still in memory need not go out before their turn.
static int is_intact(const struct page *pages, long count, const char *marker)
{
	while (count--) {
		const struct page *page = &pages[count];
		if (strcmp(page->marker, marker) || page->checksum != checksum(page, count))
			return 0;
	}
	return 1;
}

// Each CPU reads the same pages at the same time.
static int all_find_intact(const struct page *pages, long count, const char *marker)
{
	int status, intact = 1;
	for (long cpu = sysconf(_SC_NPROCESSORS_ONLN); cpu > 0; cpu--) {
		pid_t child = fork();
		require(child >= 0, "fork");
		if (!child)
			_exit(!is_intact(pages, count, marker));
	}
	while (wait(&status) > 0)
		intact &= status == 0;
	return intact;
}

static void hold(long size, const char *marker)
{
	struct page *pages = map(size);
	long count = size / sizeof *pages;
	for (long index = 0; index < count; index++)
		fill(&pages[index], index, marker);
	dprintf(STDOUT_FILENO, "filled\n");
	for (char line[16]; fgets(line, sizeof line, stdin);)
		dprintf(STDOUT_FILENO, "read back: %s\n",
			all_find_intact(pages, count, marker) ? "intact" : "corrupt");
}

static void squeeze(long size)
{
	require(!mlock(map(size), size), "mlock");
}

int main(int count, char **arguments)
{
	if (count == 4 && !strcmp(arguments[1], "hold"))
		hold(atol(arguments[2]) * MIB, arguments[3]);
	else if (count == 3 && !strcmp(arguments[1], "squeeze"))
		squeeze(atol(arguments[2]) * MIB);
	else
		return 2;
	return 0;
}
