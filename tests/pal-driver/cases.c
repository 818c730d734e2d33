// Uses /dev/redoubt-pal, well and badly. The first argument names the case.

#include <errno.h>
#include <fcntl.h>
#include <linux/redoubt-pal.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEVICE "/dev/redoubt-pal"
#define SEPCRS 64
#define SLICE_US 5000
#define DATA_ABORT 0x24
// Where a quote says whether its PAL was killed.
#define KILLED_OFFSET 112

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

// A PAL's file starts with these words.
enum {
	MAGIC,
	FORMAT = 2,
	SIZE,
	ENTRY,
	WORK_PAGES,
	STACK_PAGES
};
extern const __u32 pal_remember[], pal_loop[], pal_fault[], pal_keep[];

static void fail(const char *condition, int line)
{
	fprintf(stderr, "line %d: not %s (errno %d)\n", line, condition, errno);
	exit(1);
}

// Returns 0, or the error's number.
static int ask(int pal, unsigned long request, void *argument)
{
	return ioctl(pal, request, argument) ? errno : 0;
}

static struct redoubt_pal_load request_for(const __u32 *file, __u32 slice)
{
	return (struct redoubt_pal_load){(__u64)file, file[SIZE], 1, slice, 0};
}

static int load(const __u32 *file, __u32 slice, __u64 word)
{
	struct redoubt_pal_load request = request_for(file, slice);
	int pal = open(DEVICE, O_RDWR);

	CHECK(!ask(pal, REDOUBT_PAL_LOAD, &request));
	CHECK(pwrite(pal, &word, sizeof(word), 0) == sizeof(word));
	return pal;
}

// Returns the event's code.
static __u64 run_until(int pal, __u64 expected)
{
	struct redoubt_pal_event event;

	CHECK(!ask(pal, REDOUBT_PAL_RUN, &event));
	CHECK(event.event == expected);
	return event.code;
}

static int try_run(int pal)
{
	return ask(pal, REDOUBT_PAL_RUN, &(struct redoubt_pal_event){0});
}

static int is_quoted_as_killed(int pal)
{
	struct redoubt_pal_quote request = {0};

	CHECK(!ask(pal, REDOUBT_PAL_QUOTE, &request));
	CHECK(ask(pal, REDOUBT_PAL_QUOTE, &request) == ESRCH);
	return request.quote[KILLED_OFFSET];
}

// The number after `label` in a command's output.
static long figure(const char *command, const char *label)
{
	char output[4096] = {0}, *found;
	FILE *pipe = popen(command, "r");

	CHECK(fread(output, 1, sizeof(output) - 1, pipe) && !pclose(pipe));
	CHECK((found = strstr(output, label)));
	return atol(found + strlen(label));
}

static long protected_pages(void)
{
	return figure("cat /sys/class/misc/redoubt-pal/protected_pages", "");
}

// Takes every sePCR with a suspended PAL, which remembers its own number.
static void take_all(int pals[SEPCRS])
{
	for (int i = 0; i < SEPCRS; i++) {
		pals[i] = load(pal_remember, 0, i);
		run_until(pals[i], REDOUBT_PAL_YIELDED);
	}
}

static void check_that_nothing_is_held(void)
{
	int pals[SEPCRS];

	CHECK(protected_pages() == 0);
	take_all(pals);
	for (int i = 0; i < SEPCRS; i++)
		close(pals[i]);
}

static void *spin(void *pal)
{
	int error;

	// Another thread's request may be in the way for a moment.
	while ((error = try_run((long)pal)) == EBUSY)
		;
	return (void *)(long)error;
}

// Returns once another thread runs the PAL, which has no time slice.
static pthread_t start_spinning(long pal)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, spin, (void *)pal));
	while (pread(pal, &(char){0}, 1, 0) == 1)
		usleep(1000);
	CHECK(errno == EBUSY);
	return thread;
}

static void kill_spinning(int pal, pthread_t thread)
{
	void *error;

	CHECK(!ask(pal, REDOUBT_PAL_KILL, NULL));
	CHECK(!pthread_join(thread, &error) && (long)error == EINTR);
}

static void refusals(void)
{
	const __u32 spoilers[][2] = {{MAGIC, 0},    {FORMAT, 2},       {SIZE, 4096},
				     {ENTRY, 4096}, {WORK_PAGES, 129}, {STACK_PAGES, -1}};
	struct redoubt_pal_load good = request_for(pal_fault, 0), bad;
	int pal;

	for (size_t i = 0; i < sizeof(spoilers) / sizeof(*spoilers); i++) {
		__u32 file[16];

		memcpy(file, pal_fault, good.file_size);
		bad = request_for(file, 0);
		file[spoilers[i][0]] = spoilers[i][1];
		pal = open(DEVICE, O_RDWR);
		CHECK((ask(pal, REDOUBT_PAL_LOAD, &bad) ?: try_run(pal)) == ENOEXEC);
		close(pal);
	}

	pal = open(DEVICE, O_RDWR);
	CHECK(try_run(pal) == ESRCH && ask(pal, REDOUBT_PAL_KILL, NULL) == ESRCH);
	CHECK(ask(pal, REDOUBT_PAL_LOAD, NULL) == EFAULT);
	bad = good, bad.file = 0;
	CHECK(ask(pal, REDOUBT_PAL_LOAD, &bad) == EFAULT);
	bad = good, bad.flags = 2;
	CHECK(ask(pal, REDOUBT_PAL_LOAD, &bad) == EINVAL);
	bad = good, bad.window_pages = 513;
	CHECK(ask(pal, REDOUBT_PAL_LOAD, &bad) == EINVAL);
	CHECK(ask(pal, _IO(REDOUBT_PAL_IOC, 15), NULL) == ENOTTY);

	CHECK(!ask(pal, REDOUBT_PAL_LOAD, &good) && ask(pal, REDOUBT_PAL_LOAD, &good) == ESRCH);
	CHECK(pwrite(pal, "x", 1, 4096) < 0 && pread(pal, &(char){0}, 1, 4096) == 0);
	CHECK(run_until(pal, REDOUBT_PAL_FAULTED) == DATA_ABORT);
	CHECK(try_run(pal) == ESRCH && is_quoted_as_killed(pal));
}

static void loops(void)
{
	int pal = load(pal_loop, SLICE_US, 0);
	pthread_t thread;

	run_until(pal, REDOUBT_PAL_PREEMPTED);
	run_until(pal, REDOUBT_PAL_PREEMPTED);
	CHECK(ask(pal, REDOUBT_PAL_QUOTE, &(struct redoubt_pal_quote){0}) == ESRCH);
	CHECK(!ask(pal, REDOUBT_PAL_KILL, NULL));
	CHECK(try_run(pal) == ESRCH && is_quoted_as_killed(pal));

	pal = load(pal_loop, 0, 0);
	thread = start_spinning(pal);
	CHECK(try_run(pal) == EBUSY);
	// Meanwhile the host works, and so does another PAL. It is the control too.
	int other = load(pal_remember, 0, 7);

	run_until(other, REDOUBT_PAL_YIELDED);
	CHECK(run_until(other, REDOUBT_PAL_FREED) == 7 && !is_quoted_as_killed(other));
	kill_spinning(pal, thread);
	CHECK(is_quoted_as_killed(pal));
}

// A slice ends by the preemption timer, and need not wait for one of the host's interrupts.
static void slices(void)
{
	int pal = load(pal_loop, 100, 0), count = 500;
	long before = figure("grep ^intr /proc/stat", "intr");

	for (int i = 0; i < count; i++)
		run_until(pal, REDOUBT_PAL_PREEMPTED);
	CHECK(figure("grep ^intr /proc/stat", "intr") - before < count);
}

static void many(void)
{
	int pals[SEPCRS], late = load(pal_remember, 0, SEPCRS);

	take_all(pals);
	CHECK(try_run(late) == ENOSPC);
	for (int i = SEPCRS - 1; i >= 0; i--)
		CHECK(run_until(pals[i], REDOUBT_PAL_FREED) == (__u64)i);
	// Their sePCRs wait for a quote.
	CHECK(try_run(late) == ENOSPC);
	CHECK(!is_quoted_as_killed(pals[0]));
	run_until(late, REDOUBT_PAL_YIELDED);
	CHECK(run_until(late, REDOUBT_PAL_FREED) == SEPCRS);
}

static void death(void)
{
	int pals[SEPCRS], ready[2];
	pid_t child;

	CHECK(!pipe(ready));
	if (!(child = fork())) {
		take_all(pals);
		run_until(pals[0], REDOUBT_PAL_FREED);
		close(pals[1]);
		start_spinning(load(pal_loop, 0, 0));
		CHECK(write(ready[1], "", 1) == 1);
		pause();
	}
	close(ready[1]);
	CHECK(read(ready[0], &(char){0}, 1) == 1 && protected_pages() > SEPCRS);
	CHECK(!kill(child, SIGKILL) && wait(NULL) == child);
	check_that_nothing_is_held();
}

static void unprivileged(void)
{
	struct redoubt_pal_load spy = request_for(pal_loop, 0);
	int pal;

	CHECK(!chmod(DEVICE, 0666) && !setuid(1000));
	pal = load(pal_remember, 0, 7);
	run_until(pal, REDOUBT_PAL_YIELDED);
	CHECK(run_until(pal, REDOUBT_PAL_FREED) == 7);
	spy.flags = REDOUBT_PAL_READS_KERNEL;
	CHECK(ask(open(DEVICE, O_RDWR), REDOUBT_PAL_LOAD, &spy) == EPERM);
	CHECK(ask(pal, REDOUBT_PAL_FREE_SLOT, &(struct redoubt_pal_slot){0}) == EPERM);
}

static int keep(const unsigned char inverted[16], __u64 careless)
{
	int pal = load(pal_keep, 0, 0);

	CHECK(pwrite(pal, inverted, 16, 0) == 16 && pwrite(pal, &careless, 8, 16) == 8);
	run_until(pal, REDOUBT_PAL_YIELDED);
	return pal;
}

static void secrecy(void)
{
	char search[80] = "redoubt-host search-memory ";
	unsigned char inverted[16];
	int suspended, running;
	pthread_t thread;

	CHECK(getrandom(inverted, sizeof(inverted), 0) == sizeof(inverted));
	for (size_t i = 0; i < sizeof(inverted); i++)
		sprintf(search + strlen(search), "%02x", inverted[i] ^ 0xff);

	suspended = keep(inverted, 0);
	running = keep(inverted, 0);
	thread = start_spinning(running);
	CHECK(figure(search, "matches:") == 0);

	// Only the careless one's window shows it, and not the pages that have come back.
	kill_spinning(running, thread);
	keep(inverted, 1);
	close(suspended);
	CHECK(figure(search, "matches:") == 1);
}

// Every way for a PAL to end takes its turn.
static void launch(int count)
{
	for (int i = 0; i < count; i++) {
		int pal = load(i % 4 ? pal_remember : pal_fault, 0, i);

		run_until(pal, i % 4 ? REDOUBT_PAL_YIELDED : REDOUBT_PAL_FAULTED);
		if (i % 4 == 1)
			CHECK(run_until(pal, REDOUBT_PAL_FREED) == (__u64)i);
		if (i % 4 == 2)
			CHECK(!ask(pal, REDOUBT_PAL_KILL, NULL));
		if (i % 500 == 1)
			CHECK(!is_quoted_as_killed(pal));
		close(pal);
	}
}

// In KiB, with the pages that the CPUs keep at hand.
static long free_memory(void)
{
	return figure("awk '/pages free|count:/ { n += $NF } END { print 4 * n }' /proc/zoneinfo",
		      "");
}

static void leaks(void)
{
	long before;
	int pals[SEPCRS];

	launch(100);
	before = free_memory();
	launch(10000);
	// A hundred bytes for each launch would be more.
	CHECK(before - free_memory() < 900);
	check_that_nothing_is_held();

	take_all(pals);
	CHECK(before - free_memory() > 900);
}

int main(int count, char **arguments)
{
	const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {{"refusals", refusals},
		     {"loops", loops},
		     {"many", many},
		     {"death", death},
		     {"secrecy", secrecy},
		     {"leaks", leaks},
		     {"unprivileged", unprivileged},
		     {"slices", slices}};

	for (size_t i = 0; count == 2 && i < sizeof(cases) / sizeof(*cases); i++) {
		if (!strcmp(arguments[1], cases[i].name)) {
			cases[i].run();
			return 0;
		}
	}
	return 2;
}
