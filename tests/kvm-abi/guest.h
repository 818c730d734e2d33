// What the tiny guests and their VMM agree on.
#pragma once

#define RAM 0x80000000
#define IPA_BITS 40
// A page of RAM that the guests use in both views.
#define SCRATCH (RAM + 0x100000)
// A guest reports a value by writing it here.
#define DEVICE 0x1000

#define PRIVATE_VALUE 0x5ec7e7
#define SHARED_VALUE 0x5a5a
#define POWER_CYCLES 300
// An SMCCC function that KVM does not know.
#define VENDOR_CALL 0xc6001234

// Two blocks of 2 MiB that nothing is loaded in, and a page in the middle of the first.
#define BLOCK_SIZE 0x200000
#define BLOCK (RAM + 2 * BLOCK_SIZE)
#define NEXT_BLOCK (BLOCK + BLOCK_SIZE)
#define HOLE (BLOCK + 0x45000)

// What a guest fills before it is paged, and the 3 MiB of that whose RIPAS it then sets.
#define FILLED BLOCK
#define FILLED_SIZE 0x2000000
#define CHANGED (FILLED + 0x110000)
