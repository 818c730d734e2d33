//! The vCPUs' threads, and how to get them out of the guest.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use libc::{c_int, c_void, siginfo_t};
use vmm_sys_util::signal::{Killable, SIGRTMIN, register_signal_handler};

use super::Vcpu;
use crate::bus::Bus;
use crate::ending::Ending;
use crate::gate::Gate;
use crate::machine::spawn;

/// Only a write to a console that nobody reads holds a vCPU up for long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cpus {
    gate: Arc<Gate>,
    threads: Vec<JoinHandle<()>>,
}

impl Cpus {
    /// They start paused.
    pub fn start(vcpus: Vec<Vcpu>, bus: Bus, endings: &Sender<Ending>) -> Result<Self> {
        /// The signal only has to end `KVM_RUN`.
        extern "C" fn ignore(_: c_int, _: *mut siginfo_t, _: *mut c_void) {}
        register_signal_handler(SIGRTMIN(), ignore)?;

        let (bus, gate) = (Arc::new(bus), Arc::new(Gate::default()));
        let mut threads = Vec::new();
        for (index, vcpu) in vcpus.into_iter().enumerate() {
            let (bus, gate) = (bus.clone(), gate.clone());
            threads.push(spawn(format!("vcpu{index}"), endings, move || vcpu.run(&bus, &gate))?);
        }
        Ok(Self { gate, threads })
    }

    pub fn count(&self) -> usize {
        self.threads.len()
    }

    /// On success none runs, and KVM has the result of each one's last access to a device.
    pub fn pause(&self) -> Result<()> {
        self.gate.close(self.count(), PATIENCE, || {
            for thread in &self.threads {
                // This fails only for a thread that has ended, and the VMM ends with that.
                let _ = thread.kill(SIGRTMIN());
            }
        })
    }

    pub fn resume(&self) {
        self.gate.open();
    }
}
