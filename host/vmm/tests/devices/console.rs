use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use redoubt_vmm::console::ConsoleOutput;
use redoubt_vmm::virtio::console::Console;

use crate::driver::Driver;
use crate::{pattern, socket_pair};

pub fn device() -> (Console, UnixStream) {
    let (terminal, line) = socket_pair();
    let output = ConsoleOutput::new(line.try_clone().unwrap());
    (Console::new(OwnedFd::from(line).into(), output), terminal)
}

#[test]
fn output_is_done_when_the_notification_returns() {
    let (console, mut terminal) = device();
    let mut driver = Driver::start(console);
    driver.submit(1, b"\xff\0hello", 0);
    assert!(driver.is_complete(1));
    let mut shown = [0; 7];
    terminal.read_exact(&mut shown).unwrap();
    assert_eq!(&shown, b"\xff\0hello");
}

#[test]
fn input_waits_for_the_drivers_buffers() {
    let (console, mut terminal) = device();
    let typed = pattern(10_000);
    terminal.write_all(&typed).unwrap();
    let mut driver = Driver::start(console);
    let mut received = Vec::new();
    while received.len() < typed.len() {
        driver.submit(0, &[], 1000);
        received.extend(driver.reply(0));
    }
    assert_eq!(received, typed);
}

#[test]
fn a_panics_reason_is_kept_without_its_control_characters() {
    let mut output = ConsoleOutput::new(io::sink());
    output.write_all(b"[ 0.1] all is well\r\n[ 0.2] Kernel panic - not ").unwrap();
    assert_eq!(output.panic(), None);
    output.write_all(b"syncing: No \x1b[2Jinit\r\n[ 0.3] CPU: 0\r\n").unwrap();
    assert_eq!(output.panic().unwrap(), "No [2Jinit");
}
