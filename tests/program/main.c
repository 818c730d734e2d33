// An ordinary C program, to be sealed. Its first argument says what it does.
//
//   tour            uses what the runtime serves, with the files /data/one and /data/two
//   served          lists the system calls that exist
//   abuse           makes each of them with bad arguments
//   read ADDRESS    loads from there
//   patch           writes to its own code
//   smc             calls the monitor
//   eat             uses memory without end
//   work N SECONDS  runs 2 N instructions, and sleeps
//   hold            keeps its input in 8 MiB and, inverted, in registers. It never ends
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MIB (1 << 20)
#define CALLS 512
#define RUNTIME 0xffffff8080000000

static void tour_files(void)
{
	char text[16] = "";
	struct stat status;
	struct dirent **names;
	assert(scandir("/data", &names, NULL, alphasort) == 4 && !strcmp(names[3]->d_name, "two"));
	assert(!chdir("data") && !strcmp(getcwd(text, sizeof text), "/data"));
	int file = open("../data/one", O_RDONLY);
	assert(!fstat(file, &status) && S_ISREG(status.st_mode) && status.st_size == 5);
	assert(lseek(file, -2, SEEK_END) == 3 && read(dup(file), text, 9) == 2 && text[0] == 's');
	assert(read(file, text, 9) == 0);
	assert(!strcmp(mmap(NULL, 5, PROT_READ, MAP_PRIVATE, file, 0), "first"));
	assert(open("three", O_RDONLY) < 0 && errno == ENOENT);
	assert(open("one", O_WRONLY) < 0 && errno == EROFS);
	assert(read(open("two", O_RDONLY), (void *)RUNTIME, 1) < 0 && errno == EFAULT);
}

static void tour_memory(void)
{
	// More than it has, so what is freed must come back, and as zeros.
	for (int round = 0; round < 12; round++) {
		char *bytes = mmap(NULL, 4 * MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		for (int i = 0; i < 4 * MIB; i += 2048)
			assert(bytes[i]++ == 0);
		assert(!munmap(bytes, 4 * MIB));
	}
	uint32_t *code = mmap(NULL, 8, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	code[0] = 0x52800540; // mov w0, #42
	code[1] = 0xd65f03c0; // ret
	assert(!mprotect(code, 8, PROT_EXEC) && ((int (*)(void))code)() == 42);
	assert(!malloc(1L << 36));
}

static void tour(void)
{
	tour_files();
	tour_memory();
	struct timespec before, after;
	clock_gettime(CLOCK_MONOTONIC, &before);
	usleep(50000);
	clock_gettime(CLOCK_MONOTONIC, &after);
	assert((after.tv_sec - before.tv_sec) * 1e9 + after.tv_nsec - before.tv_nsec >= 50e6);
	uint64_t random[2];
	assert(getrandom(random, sizeof random, 0) == sizeof random && random[0] != random[1]);
	assert(fork() < 0 && errno == ENOSYS);
	assert(socket(AF_INET, SOCK_STREAM, 0) < 0 && errno == ENOSYS);
	printf("%ld\n", time(NULL));
}

static int ends_it(int call)
{
	return call == SYS_exit || call == SYS_exit_group;
}

static void served(void)
{
	for (int call = 0; call < CALLS; call++)
		if (ends_it(call) || syscall(call, -1L, 1L, -1L, -1L, -1L, -1L) != -1 ||
		    errno != ENOSYS)
			printf("%d\n", call);
}

static void abuse(void)
{
	static const long bad[8] = {0, 1, 4095, -100, -1, 1L << 40, INT64_MIN, RUNTIME};
	for (int call = 0; call < CALLS; call++) {
		if (ends_it(call) || call == SYS_kill || call == SYS_tgkill)
			continue;
		for (int i = 0; i < 8 * 8 * 8 * 8; i++) {
			long a = bad[i & 7], b = bad[i >> 3 & 7], c = bad[i >> 6 & 7];
			if (syscall(call, a, b, c, bad[i >> 9], a, b) == -1 && errno == ENOSYS)
				break;
		}
	}
}

static void work(long rounds, int seconds)
{
	asm volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(rounds) : : "cc");
	sleep(seconds);
}

static void hold(void)
{
	static uint64_t copies[8 * MIB / 32][4];
	static const struct timespec pause = {.tv_nsec = 10000000};
	assert(read(0, copies[0], 32) == 32);
	for (size_t i = 1; i < sizeof copies / 32; i++)
		memcpy(copies[i], copies[0], 32);
	asm volatile("ldp x19, x20, [%0]; ldp x21, x22, [%0, 16]\n"
		     "mvn x19, x19; mvn x20, x20; mvn x21, x21; mvn x22, x22\n"
		     "1: mov x8, %2; mov x0, %1; mov x1, 0; svc 0; b 1b"
		     :
		     : "r"(copies), "r"(&pause), "i"(SYS_nanosleep)
		     : "x0", "x1", "x8", "x19", "x20", "x21", "x22", "memory");
}

int main(int, char **words)
{
	const char *order = words[1];
	if (!strcmp(order, "tour"))
		tour();
	else if (!strcmp(order, "served"))
		served();
	else if (!strcmp(order, "abuse"))
		abuse();
	else if (!strcmp(order, "read"))
		(void)*(volatile char *)strtoul(words[2], NULL, 16);
	else if (!strcmp(order, "patch"))
		*(volatile char *)main = 0;
	else if (!strcmp(order, "smc"))
		asm volatile("smc 0");
	else if (!strcmp(order, "eat"))
		for (;;)
			memset(mmap(NULL, MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1,
			       MIB);
	else if (!strcmp(order, "work"))
		work(atol(words[2]), atoi(words[3]));
	else if (!strcmp(order, "hold"))
		hold();
	else
		return 2;
}
