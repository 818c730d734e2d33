use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::thread;

use redoubt_vmm::bus::Registers;
use redoubt_vmm::uart::Uart;
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use crate::{eventually, pattern, socket_pair};

const DATA: u64 = 0;
const INTERRUPT_ENABLE: u64 = 1;
const INTERRUPT_IDENTIFICATION: u64 = 2;
const MODEM_CONTROL: u64 = 4;
const LINE_STATUS: u64 = 5;

fn read(uart: &Uart, register: u64) -> u8 {
    let mut value = [0];
    uart.read(register, &mut value);
    value[0]
}

#[test]
fn output_without_a_newline_arrives_when_its_burst_ends() {
    let (mut terminal, line) = socket_pair();
    let uart = Uart::new(EventFd::new(0).unwrap(), line);
    b"login: ".iter().for_each(|&byte| uart.write(DATA, &[byte]));
    uart.write(INTERRUPT_ENABLE, &[0]);
    let mut shown = [0; 7];
    terminal.read_exact(&mut shown).unwrap();
    assert_eq!(&shown, b"login: ");
}

#[test]
fn input_sent_before_the_port_opens_reaches_an_interrupt_handler_whole() {
    let interrupt = EventFd::new(EFD_NONBLOCK).unwrap();
    let uart = Arc::new(Uart::new(interrupt.try_clone().unwrap(), io::sink()));
    let (sent, fed) = (pattern(5000), uart.clone());
    let input = Cursor::new(sent.clone());
    thread::spawn(move || fed.receive_from(input));

    // What Linux does: empty the FIFO, open the port, and read up to 256 bytes at a time.
    for _ in 0..1000 {
        read(&uart, DATA);
        thread::yield_now();
    }
    uart.write(INTERRUPT_ENABLE, &[1]);
    uart.write(MODEM_CONTROL, &[0b1011]);
    let mut received = Vec::new();
    while received.len() < sent.len() {
        eventually(|| interrupt.read().ok());
        while read(&uart, INTERRUPT_IDENTIFICATION) & 1 == 0 {
            let has_data = |_: &_| read(&uart, LINE_STATUS) & 1 != 0;
            received.extend((0..256).take_while(has_data).map(|_| read(&uart, DATA)));
        }
    }
    assert_eq!(received, sent);
}
