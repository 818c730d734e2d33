// Moves one payload between two realms, through a grant or through TCP. The sender computes every
// word, the receiver checks every word, and the sender times that up to the receiver's verdict.
//
//   grant-bench send|receive grant MIB     with 2 MiB of a writable grant as descriptor 3
//   grant-bench receive tcp MIB
//   grant-bench send tcp MIB ADDRESS

#include <arpa/inet.h>
#include <err.h>
#include <linux/redoubt-grant.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define GRANT 3
#define PORT 5000
#define CHUNK_SIZE (256 << 10)
#define CHUNK_WORDS (CHUNK_SIZE / 8)
#define RING_CHUNKS 7
#define STEP 0x9e3779b97f4a7c15

struct ring {
	uint64_t chunks[RING_CHUNKS][CHUNK_WORDS];
	atomic_ulong sent, checked;
};

static uint64_t buffer[CHUNK_WORDS];

static void fill(uint64_t *chunk, uint64_t index)
{
	uint64_t word = index * CHUNK_WORDS * STEP;

	for (int at = 0; at < CHUNK_WORDS; at++, word += STEP)
		chunk[at] = word;
}

static void check(const uint64_t *chunk, uint64_t index)
{
	uint64_t word = index * CHUNK_WORDS * STEP, difference = 0;

	for (int at = 0; at < CHUNK_WORDS; at++, word += STEP)
		difference |= chunk[at] ^ word;
	if (difference)
		errx(1, "chunk %lu is wrong", index);
}

static double milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static struct ring *map_ring(void)
{
	void *ring = mmap(NULL, sizeof(struct ring), PROT_READ | PROT_WRITE, MAP_SHARED, GRANT, 0);

	if (ring == MAP_FAILED)
		err(1, "mmap");
	return ring;
}

static void await(atomic_ulong *count, unsigned long least)
{
	while (*count < least) {
		if (ioctl(GRANT, REDOUBT_GRANT_WAIT) != REDOUBT_GRANT_CONNECTED && *count < least)
			errx(1, "the grant has ended");
	}
}

static void advance(atomic_ulong *count)
{
	++*count;
	ioctl(GRANT, REDOUBT_GRANT_NOTIFY);
}

// The receiver first counts one chunk that is none, to say that it is ready.
static double send_by_grant(unsigned long chunks)
{
	struct ring *ring = map_ring();

	await(&ring->checked, 1);
	double start = milliseconds();

	for (unsigned long index = 0; index < chunks; index++) {
		if (index >= RING_CHUNKS)
			await(&ring->checked, 2 + index - RING_CHUNKS);
		fill(ring->chunks[index % RING_CHUNKS], index);
		advance(&ring->sent);
	}
	await(&ring->checked, 1 + chunks);
	return milliseconds() - start;
}

static void receive_by_grant(unsigned long chunks)
{
	struct ring *ring = map_ring();

	advance(&ring->checked);
	for (unsigned long index = 0; index < chunks; index++) {
		await(&ring->sent, index + 1);
		check(ring->chunks[index % RING_CHUNKS], index);
		advance(&ring->checked);
	}
}

static double send_by_tcp(unsigned long chunks, const char *host)
{
	struct sockaddr_in address = {AF_INET, htons(PORT), {inet_addr(host)}, {}};
	int stream = socket(AF_INET, SOCK_STREAM, 0);

	if (connect(stream, (struct sockaddr *)&address, sizeof(address)) ||
	    read(stream, buffer, 1) != 1)
		err(1, "connect");
	double start = milliseconds();

	for (unsigned long index = 0; index < chunks; index++) {
		fill(buffer, index);
		if (write(stream, buffer, CHUNK_SIZE) != CHUNK_SIZE)
			err(1, "write");
	}
	if (read(stream, buffer, 1) != 1)
		errx(1, "there is no verdict");
	return milliseconds() - start;
}

// Returns once it listens, and goes on in the background.
static void receive_by_tcp(unsigned long chunks)
{
	struct sockaddr_in address = {AF_INET, htons(PORT), {INADDR_ANY}, {}};
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 1) ||
	    daemon(0, 0))
		err(1, "listen");
	int stream = accept(listener, NULL, NULL);

	close(listener);
	if (write(stream, "?", 1) != 1)
		err(1, "accept");
	for (unsigned long index = 0; index < chunks; index++) {
		if (recv(stream, buffer, CHUNK_SIZE, MSG_WAITALL) != CHUNK_SIZE)
			err(1, "recv");
		check(buffer, index);
	}
	if (write(stream, "!", 1) != 1)
		err(1, "write");
}

int main(int argc, char **argv)
{
	if (argc < 4)
		errx(2, "say a direction, a transport and a size");
	bool by_grant = !strcmp(argv[2], "grant");
	unsigned long mebibytes = atol(argv[3]), chunks = (mebibytes << 20) / CHUNK_SIZE;

	if (!strcmp(argv[1], "send")) {
		double time =
			by_grant ? send_by_grant(chunks) : send_by_tcp(chunks, argv[argc - 1]);

		printf("ms a MiB: %f\n", time / mebibytes);
	} else if (by_grant) {
		receive_by_grant(chunks);
	} else {
		receive_by_tcp(chunks);
	}
	return 0;
}
