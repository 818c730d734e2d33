// `grant PEER TEXT` lends PEER a page that holds TEXT. `grant PEER` borrows it, and prints that.

#include <err.h>
#include <fcntl.h>
#include <linux/redoubt-grant.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
	struct redoubt_grant_terms terms = {.size = 4096};
	int lends = argc > 2, device = open("/dev/redoubt-grant", O_RDONLY);

	for (int at = 0; at < 32; at++) {
		if (argc < 2 || sscanf(argv[1] + 2 * at, "%2hhx", &terms.peer.value[at]) != 1)
			errx(2, "name the other realm");
	}

	int grant = ioctl(device, lends ? REDOUBT_GRANT_OFFER : REDOUBT_GRANT_ACCEPT, &terms);
	if (grant < 0)
		err(1, "cannot make the grant");
	char *page = mmap(NULL, terms.size, lends ? PROT_WRITE : PROT_READ, MAP_SHARED, grant, 0);
	if (page == MAP_FAILED)
		err(1, "cannot map the grant");
	while (ioctl(grant, REDOUBT_GRANT_WAIT) == REDOUBT_GRANT_WAITING)
		;

	// The first byte says that the text is there.
	if (lends) {
		snprintf(page + 1, terms.size - 1, "%s", argv[2]);
		__atomic_store_n(page, 1, __ATOMIC_RELEASE);
		ioctl(grant, REDOUBT_GRANT_NOTIFY);
		while (ioctl(grant, REDOUBT_GRANT_WAIT) == REDOUBT_GRANT_CONNECTED)
			;
	} else {
		while (!__atomic_load_n(page, __ATOMIC_ACQUIRE))
			ioctl(grant, REDOUBT_GRANT_WAIT);
		printf("%.4095s\n", page + 1);
	}
	return 0;
}
