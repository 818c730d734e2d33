// Holds one side of a grant in a realm. Each line of stdin is an order, and gets a line in answer:
// its result, or the name of the error or the signal that stopped it.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/redoubt-grant.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE 4096
// Where the first slot's borrowed pages are.
#define WINDOW 0x40000000
#define PATIENCE_SECONDS 300

static const char *const STATES[] = {"waiting", "connected", "ended"};

// As `redoubt-guest offer` and `accept` leave it.
static int grant = 3;
static unsigned char *pages;
static sigjmp_buf next_order;

static const char *word(void)
{
	return strtok(NULL, " \n") ?: "";
}

static unsigned long number(void)
{
	return strtoul(word(), NULL, 0);
}

static void read_hex(unsigned char *to)
{
	unsigned char byte;

	for (const char *hex = word(); sscanf(hex, "%2hhx", &byte) == 1; hex += 2)
		*to++ = byte;
}

static const char *outcome(long result)
{
	return result < 0 ? strerrorname_np(errno) : "ok";
}

// PEER SIZE FLAGS LABEL. An earlier grant stays open.
static const char *make(unsigned long request)
{
	struct redoubt_grant_terms terms;
	int device = open("/dev/redoubt-grant", O_RDONLY);

	read_hex(terms.peer.value);
	terms.size = number();
	terms.flags = number();
	terms.label = number();
	int made = ioctl(device, request, &terms);

	close(device);
	if (made >= 0)
		grant = made;
	return outcome(made);
}

static int protection(const char *letters)
{
	return PROT_READ | (strchr(letters, 'w') ? PROT_WRITE : 0) |
	       (strchr(letters, 'x') ? PROT_EXEC : 0);
}

static const char *map(int file, size_t size, off_t offset, const char *letters)
{
	int kind = strchr(letters, 'p') ? MAP_PRIVATE : MAP_SHARED;
	void *start = mmap(NULL, size, protection(letters), kind, file, offset);

	if (start == MAP_FAILED)
		return outcome(-1);
	pages = start;
	return "ok";
}

static size_t grant_size(void)
{
	struct stat status;

	return fstat(grant, &status) ? 0 : status.st_size;
}

static const char *state(void)
{
	fcntl(grant, F_SETFL, O_NONBLOCK);
	int result = ioctl(grant, REDOUBT_GRANT_WAIT);

	return result < 0 ? outcome(result) : STATES[result];
}

static const char *await_news(void)
{
	poll(&(struct pollfd){.fd = grant, .events = POLLIN}, 1, -1);
	return state();
}

// OFFSET COUNT
static const char *get(void)
{
	static char hex[2 * PAGE + 1];
	const unsigned char *from = pages + number();

	for (size_t at = 0, count = number(); at < count; at++)
		sprintf(hex + 2 * at, "%02x", from[at]);
	return hex;
}

// Has the kernel reach the mapping in some way.
static const char *kernel(const char *way)
{
	struct iovec piece = {pages, 8};
	int ends[2];
	int copy[2];

	if (pipe(ends) || write(ends[1], "12345678", 8) < 0)
		return "no pipe";
	if (!strcmp(way, "loads"))
		return outcome(write(ends[1], pages, 8));
	if (!strcmp(way, "stores"))
		return outcome(read(ends[0], pages, 8));
	if (!strcmp(way, "pins"))
		return outcome(vmsplice(ends[1], &piece, 1, 0));
	if (!strcmp(way, "peeks"))
		return outcome(pread(open("/proc/self/mem", O_RDONLY), copy, 8, (off_t)pages));
	return outcome(syscall(SYS_futex, copy, FUTEX_WAKE_OP_PRIVATE, 0, 0, pages, 0));
}

static const char *obey(const char *order)
{
	if (!strcmp(order, "offer"))
		return make(REDOUBT_GRANT_OFFER);
	if (!strcmp(order, "accept"))
		return make(REDOUBT_GRANT_ACCEPT);
	if (!strcmp(order, "map"))
		return map(grant, grant_size(), 0, word());
	if (!strcmp(order, "map-beyond"))
		return map(grant, grant_size(), PAGE, "");
	// The driver knows nothing of this mapping, so only the monitor guards it.
	if (!strcmp(order, "map-window"))
		return map(open("/dev/mem", O_RDWR), PAGE, WINDOW, "w");
	if (!strcmp(order, "protect"))
		return outcome(mprotect(pages, PAGE, protection(word())));
	if (!strcmp(order, "state"))
		return state();
	if (!strcmp(order, "await"))
		return await_news();
	if (!strcmp(order, "notify"))
		return outcome(ioctl(grant, REDOUBT_GRANT_NOTIFY));
	if (!strcmp(order, "end"))
		return outcome(ioctl(grant, REDOUBT_GRANT_END));
	if (!strcmp(order, "get"))
		return get();
	if (!strcmp(order, "put"))
		return read_hex(pages + number()), "ok";
	// The raw bytes are nowhere but in the grant.
	if (!strcmp(order, "randomize"))
		return outcome(read(open("/dev/urandom", O_RDONLY), pages, PAGE));
	if (!strcmp(order, "kernel"))
		return kernel(word());
	return "no such order";
}

static void stop_order(int signal)
{
	siglongjmp(next_order, signal);
}

int main(void)
{
	char line[256];

	alarm(PATIENCE_SECONDS);
	setlinebuf(stdout);
	signal(SIGBUS, stop_order);
	signal(SIGSEGV, stop_order);
	switch (sigsetjmp(next_order, 1)) {
	case SIGBUS:
		puts("SIGBUS");
		break;
	case SIGSEGV:
		puts("SIGSEGV");
	}
	while (fgets(line, sizeof(line), stdin))
		puts(obey(strtok(line, " \n")));
	return 0;
}
