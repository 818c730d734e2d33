// All CPUs at once: they wake each other, share a counter, and change each other's mappings.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "exercise.h"

#define MAX_CPUS 8
#define ROUNDS 24
#define STEPS 20000
// Few, since a contended lock of the kernel costs a time slice where CPUs outnumber cores.
#define PAGES 2
#define WORDS_PER_PAGE 512

static long cpus;
static pthread_barrier_t barrier;
static atomic_long steps;
static volatile long *area;

static void *work(void *argument)
{
	long cpu = (long)argument;
	cpu_set_t mine;
	CPU_ZERO(&mine);
	CPU_SET(cpu, &mine);
	CHECK(!sched_setaffinity(0, sizeof mine, &mine));

	for (long round = 1; round <= ROUNDS; round++) {
		// Each round has new pages, which a CPU with a stale translation would miss.
		if (round % cpus == cpu)
			CHECK(!madvise((void *)area, PAGES * WORDS_PER_PAGE * 8, MADV_DONTNEED));
		pthread_barrier_wait(&barrier);
		for (long page = 0; page < PAGES; page++) {
			CHECK(area[page * WORDS_PER_PAGE + cpu] == 0);
			area[page * WORDS_PER_PAGE + cpu] = round;
		}
		for (int step = 0; step < STEPS; step++)
			steps++;
		pthread_barrier_wait(&barrier);
		for (long page = 0; page < PAGES; page++)
			CHECK(area[page * WORDS_PER_PAGE + (cpu + 1) % cpus] == round);
		pthread_barrier_wait(&barrier);
	}
	CHECK(sched_getcpu() == cpu);
	return NULL;
}

// How many CPUs took part.
long load(void)
{
	pthread_t threads[MAX_CPUS];
	cpus = sysconf(_SC_NPROCESSORS_CONF);
	CHECK(cpus <= MAX_CPUS);
	area = mmap(NULL, PAGES * WORDS_PER_PAGE * 8, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	steps = 0;
	pthread_barrier_init(&barrier, NULL, cpus);
	for (long cpu = 0; cpu < cpus; cpu++)
		CHECK(!pthread_create(&threads[cpu], NULL, work, (void *)cpu));
	for (long cpu = 0; cpu < cpus; cpu++)
		pthread_join(threads[cpu], NULL);
	CHECK(steps == cpus * ROUNDS * STEPS);
	return cpus;
}
