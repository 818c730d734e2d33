//! Black-box tests of the `redoubt` program, on QEMU, the monitor, KVM and Linux guests.
