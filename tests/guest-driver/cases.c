// Makes each request of /dev/redoubt-guest, well and badly, and prints the personalization value.

#include <errno.h>
#include <fcntl.h>
#include <linux/redoubt-guest.h>
#include <linux/redoubt-ultracalls.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEVICE "/dev/redoubt-guest"
#define PSCI_SYSTEM_OFF 0x84000008

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static int device;

static void fail(const char *condition, int line)
{
	fprintf(stderr, "line %d: not %s (errno %d)\n", line, condition, errno);
	exit(1);
}

// Returns 0, or the error's number.
static int ask(unsigned long request, void *argument)
{
	return ioctl(device, request, argument) ? errno : 0;
}

static void extends_only_rems(void)
{
	for (__u32 index = 0; index <= 5; index++) {
		struct redoubt_extend extend = {.index = index, .size = 64};

		CHECK(ask(REDOUBT_EXTEND, &extend) == (index >= 1 && index <= 4 ? 0 : EINVAL));
		extend.size++;
		CHECK(ask(REDOUBT_EXTEND, &extend) == EINVAL);
	}
}

static void discovers_ultracalls(void)
{
	struct redoubt_discover known = {.function = ULTRA_SEALING_KEY}, unknown = {.function = 7};

	CHECK(!ask(REDOUBT_DISCOVER, &known) && known.present && known.revision >> 16 == 1);
	CHECK(!ask(REDOUBT_DISCOVER, &unknown) && !unknown.present);
}

static void gives_no_key_that_the_monitor_refuses(void)
{
	struct redoubt_sealing_key request = {0}, blank = {0};

	CHECK(ask(REDOUBT_GET_SEALING_KEY, &request) == EKEYREJECTED);
	request.flags = 2;
	CHECK(ask(REDOUBT_GET_SEALING_KEY, &request) == EINVAL);
	CHECK(!memcmp(request.key, blank.key, sizeof(blank.key)));
	request.flags = REDOUBT_SEALING_THIS_GUEST;
	CHECK(!ask(REDOUBT_GET_SEALING_KEY, &request));
	CHECK(memcmp(request.key, blank.key, sizeof(blank.key)));
}

static void passes_on_only_a_realms_ultracalls(void)
{
	struct redoubt_ultracall call = {{ULTRA_DISCOVER, ULTRA_ESM}};

	CHECK(!ask(REDOUBT_ULTRACALL, &call) && !call.x[0] && call.x[1] == ULTRA_SIGNATURE);
	call.x[0] = ULTRA_GRANULE_DELEGATE_RANGE;
	CHECK(ask(REDOUBT_ULTRACALL, &call) == EOPNOTSUPP);
	call.x[0] = PSCI_SYSTEM_OFF;
	CHECK(ask(REDOUBT_ULTRACALL, &call) == EOPNOTSUPP);
	CHECK(ask(REDOUBT_ULTRACALL, NULL) == EFAULT);
}

static void refuses_bad_requests(void)
{
	CHECK(ask(REDOUBT_GET_PERSONALIZATION, NULL) == EFAULT);
	CHECK(ask(REDOUBT_EXTEND, NULL) == EFAULT);
	CHECK(ask(REDOUBT_DISCOVER, NULL) == EFAULT);
	CHECK(ask(REDOUBT_GET_SEALING_KEY, NULL) == EFAULT);
	CHECK(ask(_IO(REDOUBT_IOC, 31), NULL) == ENOTTY);
}

static void opens_only_for_root(void)
{
	CHECK(!chmod(DEVICE, 0666) && !setuid(1000));
	CHECK(open(DEVICE, O_RDONLY) < 0 && errno == EPERM);
	CHECK(ask(REDOUBT_ULTRACALL, &(struct redoubt_ultracall){{ULTRA_DISCOVER}}) == EPERM);
}

int main(void)
{
	struct redoubt_personalization owner;

	device = open(DEVICE, O_RDONLY);
	CHECK(!ask(REDOUBT_GET_PERSONALIZATION, &owner));
	extends_only_rems();
	discovers_ultracalls();
	gives_no_key_that_the_monitor_refuses();
	passes_on_only_a_realms_ultracalls();
	refuses_bad_requests();
	opens_only_for_root();
	for (size_t at = 0; at < sizeof(owner.value); at++)
		printf("%02x", owner.value[at]);
	return 0;
}
