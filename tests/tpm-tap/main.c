// Root on the KVM host, between every VMM and the TPM. It puts a terminal in the TPM's place, and
// prints each command that comes there as "command HEX". It obeys these lines on its input:
//
//   ask HEX     sends that to the real TPM, and prints "response HEX"
//   say HEX     gives that to the VMM, as the TPM's response
//   flush       drops all its sessions and objects
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#define DEVICE "/dev/tpmrm0"
#define REAL "/dev/real-tpm"
#define MAX_MESSAGE 4096

static int check(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static void print_from(int file, const char *kind)
{
	unsigned char message[MAX_MESSAGE];
	int size = check(read(file, message, sizeof(message)), kind);

	printf("%s ", kind);
	for (int at = 0; at < size; at++)
		printf("%02x", message[at]);
	printf("\n");
}

static void write_to(int file, const char *hex)
{
	unsigned char message[MAX_MESSAGE];
	int size = 0;

	while (sscanf(hex + 2 * size, "%2hhx", &message[size]) == 1)
		size++;
	check(write(file, message, size), "write");
}

static int replace_device(void)
{
	int terminal = check(posix_openpt(O_RDWR | O_NOCTTY), "posix_openpt");
	struct termios raw;

	check(unlockpt(terminal), "unlockpt");
	// The other end stays open, so that the terminal outlasts each VMM.
	int other_end = check(open(ptsname(terminal), O_RDWR | O_NOCTTY), "open");

	check(tcgetattr(other_end, &raw), "tcgetattr");
	cfmakeraw(&raw);
	check(tcsetattr(other_end, TCSANOW, &raw), "tcsetattr");
	check(rename(DEVICE, REAL), "rename");
	check(symlink(ptsname(terminal), DEVICE), "symlink");
	return terminal;
}

int main(void)
{
	int terminal = replace_device(), tpm = check(open(REAL, O_RDWR), REAL);
	struct pollfd sources[] = {{.fd = 0, .events = POLLIN}, {.fd = terminal, .events = POLLIN}};
	char line[2 * MAX_MESSAGE];

	// A buffer would hide lines from poll().
	setvbuf(stdin, NULL, _IONBF, 0);
	setlinebuf(stdout);
	for (;;) {
		check(poll(sources, 2, -1), "poll");
		if (!sources[0].revents) {
			print_from(terminal, "command");
		} else if (!fgets(line, sizeof(line), stdin)) {
			return 0;
		} else if (!strncmp(line, "ask ", 4)) {
			write_to(tpm, line + 4);
			print_from(tpm, "response");
		} else if (!strncmp(line, "say ", 4)) {
			write_to(terminal, line + 4);
		} else {
			close(tpm);
			tpm = check(open(REAL, O_RDWR), REAL);
		}
	}
}
