//! Running a payload to its end in one call.

use std::{
    io::{Read, Write},
    path::Path,
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow};

use crate::{Emulator, Hardware};

/// All that a payload's run left behind.
#[derive(Debug)]
pub struct Transcript {
    /// What the payload wrote to its UART.
    pub uart: Vec<u8>,
    /// What the monitor logged.
    pub monitor_log: String,
    /// `Ok` after PSCI `SYSTEM_OFF`. Otherwise the time-out, the monitor's panic or QEMU's failure.
    pub end: Result<()>,
}

/// Boots `payload`, types `input` on its UART, and collects the output until the machine powers
/// off or `timeout` passes. Fails only if the machine cannot be started.
pub fn run_payload(
    hardware: &Hardware,
    payload: &Path,
    input: &[u8],
    timeout: Duration,
) -> Result<Transcript> {
    let emulator = &Emulator::boot_payload(hardware, payload)?;
    let (mut keyboard, mut screen) = (emulator.uart()?, emulator.uart()?);
    let mut uart = Vec::new();
    let end = thread::scope(|scope| {
        let (report, ended) = mpsc::channel();
        // Both fail only when the machine ends, and `wait` says why it did.
        scope.spawn(|| keyboard.write_all(input));
        scope.spawn(|| screen.read_to_end(&mut uart));
        scope.spawn(move || report.send(emulator.wait()));
        ended.recv_timeout(timeout).unwrap_or_else(|_| {
            emulator.kill();
            Err(anyhow!("the payload was still running after {timeout:?}"))
        })
    });
    Ok(Transcript { uart, monitor_log: emulator.monitor_log(), end })
}
