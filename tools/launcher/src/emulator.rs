//! A running QEMU, and why it ended.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    mem,
    os::unix::net::UnixStream,
    path::Path,
    sync::{Mutex, OnceLock},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use redoubt_abi::boot::REFUSAL_PREFIX;
use redoubt_protocol::host::PORT_NAME;

use crate::{
    Anchor, Debugger, Dram, Hardware, Identity, Images, Probes, Size, backtrace,
    gdb::Stub,
    input,
    log::Log,
    probes::Attached,
    process::Tethered,
    qemu::{Invocation, PAYLOAD_ADDRESS, PAYLOAD_ROOM, Processes},
    swap,
    symbols::{Monitor, symbols_of},
};

const KERNEL_PANIC: &str = "Kernel panic - not syncing";
const MONITOR_PANIC: &str = "monitor panic:";
/// QEMU says this and exits with status 0, as if the machine had powered off.
const QEMU_SIGNALLED: &str = "terminating on signal";
/// How long a machine that panicked may go on printing before it is killed.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// The host's kernel and its initramfs each get half of the payload's room.
const HOST_FILE_ROOM: Size = Size::from_bytes(PAYLOAD_ROOM.bytes() / 2);
const HOST_INITRD_ADDRESS: u64 = PAYLOAD_ADDRESS + HOST_FILE_ROOM.bytes();

/// Starts the host's programs with the SVE vector length that its kernel boots with. QEMU would
/// translate the kernel anew for another, and the monitor has less to save.
const SHORT_VECTORS: &str = "sysctl.abi.sve_default_vector_length=16";
/// The driver sleeps while it waits for the TPM's answers. Linux still has it ready before `init`.
const TPM_IN_BACKGROUND: &str = "driver_async_probe=tpm_tis";

/// A running emulated machine. Dropping it pulls the plug, and so does the death of this process.
pub struct Emulator {
    process: Tethered,
    swtpm: Option<Tethered>,
    identity: Option<Identity>,
    anchor: Option<Anchor>,
    dram: Dram,
    uart: UnixStream,
    qemu_log: Log,
    monitor_log: Log,
    host_log: Log,
    recorders: Mutex<Vec<JoinHandle<()>>>,
    monitor: Monitor,
    panic_report: OnceLock<String>,
    attached: Attached,
    stub: Option<Stub>,
    /// Marks the logs as those of a machine that is up.
    logs_lock: Option<File>,
}

impl Emulator {
    /// Boots the raw normal-world binary at `payload`. A reset starts it again.
    pub fn boot_payload(hardware: &Hardware, payload: &Path) -> Result<Self> {
        Self::boot_payload_with(hardware, payload, &Probes::default())
    }

    /// As [`Self::boot_payload`], but watched by `probes`. The payload's UART goes to no log.
    pub fn boot_payload_with(hardware: &Hardware, payload: &Path, probes: &Probes) -> Result<Self> {
        let symbols = symbols_of(payload, payload.file_stem().unwrap_or_default());
        let payload = input::read("payload", payload, PAYLOAD_ROOM)?;
        ensure!(
            !payload.starts_with(b"\x7fELF"),
            "the payload is an ELF file: make a raw binary of it with `objcopy -O binary`"
        );
        let mut qemu = Invocation::new(hardware)?;
        let path = qemu.launch.file(&payload)?;
        qemu.load(&path, PAYLOAD_ADDRESS);
        Self::boot(qemu, hardware, probes, &symbols)
    }

    /// Boots the KVM host. Also returns the link to its agent.
    pub(crate) fn boot_host(
        hardware: &Hardware,
        images: &Images,
        probes: &Probes,
    ) -> Result<(Self, UnixStream)> {
        let kernel = input::read("host's kernel", &images.kernel(), HOST_FILE_ROOM)?;
        let initrd = input::read("host's initramfs", &images.host_initrd(), HOST_FILE_ROOM)?;
        let mut qemu = Invocation::new(hardware)?;
        let (kernel_path, initrd_path) = (qemu.launch.file(&kernel)?, qemu.launch.file(&initrd)?);
        qemu.load(&kernel_path, PAYLOAD_ADDRESS);
        qemu.load(&initrd_path, HOST_INITRD_ADDRESS);

        // QEMU takes -append, which it copies into the device tree, only with -kernel. Beside
        // -bios it merely offers that file through fw_cfg, where nothing looks for it.
        qemu.option("-kernel", "/dev/null");
        let initrd = format!("initrd={HOST_INITRD_ADDRESS:#x},{}", initrd.len());
        let line = ["console=ttyAMA0 quiet panic=-1", SHORT_VECTORS, TPM_IN_BACKGROUND, &initrd];
        qemu.option("-append", &line.join(" "));
        qemu.option("-action", "reboot=shutdown");

        let link = qemu.channel("link")?;
        qemu.option("-global", "virtio-mmio.force-legacy=false");
        qemu.option("-device", "virtio-serial-device,max_ports=2");
        qemu.option("-device", &format!("virtserialport,chardev=link,name={PORT_NAME}"));
        if hardware.swap.bytes() > 0 {
            swap::attach(&mut qemu, hardware.swap)?;
        }

        let symbols = symbols_of(&images.kernel(), "linux");
        let mut emulator = Self::boot(qemu, hardware, probes, &symbols)?;
        emulator.host_log = emulator.attached.log("host", KERNEL_PANIC);
        emulator.record(emulator.uart()?, &emulator.host_log);
        Ok((emulator, link))
    }

    /// `symbols` are those of what runs above the monitor.
    fn boot(
        mut qemu: Invocation,
        hardware: &Hardware,
        probes: &Probes,
        symbols: &Path,
    ) -> Result<Self> {
        let uart = qemu.uart("normal")?;
        let monitor_uart = qemu.uart("monitor")?;
        let anchor = qemu.anchor.clone();
        let monitor = Monitor::new(&hardware.firmware, mem::take(&mut qemu.flash));
        let attach = || {
            let mut files: Vec<_> = monitor.stages().map(|stage| stage.path).collect();
            files.extend(symbols.exists().then(|| symbols.to_owned()));
            Stub::attach(&mut qemu, &files)
        };
        let stub = probes.gdb.then(attach).transpose()?;
        probes.trace.iter().try_for_each(|trace| trace.attach(&mut qemu))?;
        let Processes { qemu: process, swtpm, messages } = qemu.spawn()?;
        // A disk that is full or read-only costs the logs, and not the run.
        let (logs, logs_lock) = probes.logs.as_ref().and_then(|store| store.begin().ok()).unzip();
        let attached = Attached {
            debugger: stub.as_ref().map(|stub| stub.0.clone()),
            logs,
            trace: probes.trace.clone(),
        };
        let emulator = Self {
            process,
            swtpm,
            identity: hardware.identity.clone(),
            anchor,
            dram: hardware.dram.clone(),
            uart,
            qemu_log: attached.log("emulator", QEMU_SIGNALLED),
            monitor_log: attached.log("monitor", MONITOR_PANIC),
            host_log: Log::new("host", KERNEL_PANIC),
            recorders: Mutex::default(),
            monitor,
            panic_report: OnceLock::new(),
            attached,
            stub,
            logs_lock,
        };
        emulator.record(messages, &emulator.qemu_log);
        emulator.record(monitor_uart, &emulator.monitor_log);
        Ok(emulator)
    }

    /// Copies `source` to `log`, and ends a machine that panics without powering off.
    fn record(&self, mut source: UnixStream, log: &Log) {
        let (log, process) = (log.clone(), self.process.clone());
        let last_words = self.attached.patience(LAST_WORDS);
        let recorder = thread::spawn(move || {
            let mut buffer = [0; 4096];
            let mut panicked: Option<Instant> = None;
            while panicked.is_none_or(|since| since.elapsed() < last_words) {
                match source.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Ok(0) | Err(_) => break,
                    Ok(length) => log.push(&buffer[..length]),
                }
                if panicked.is_none() && log.alarm().is_some() {
                    panicked = Some(Instant::now());
                    let _ = source.set_read_timeout(Some(last_words));
                }
            }
            log.finish();
            if panicked.is_some() {
                process.kill();
            }
        });
        self.recorders.lock().unwrap().push(recorder);
    }

    /// The normal world's UART, for reading and writing. The machine stalls while nobody reads.
    ///
    /// When the machine ends, reads return end of file, or "connection reset" if it left input
    /// unread.
    pub fn uart(&self) -> Result<UnixStream> {
        Ok(self.uart.try_clone()?)
    }

    /// The machine's trust anchor, from its folder. `None` if it has no root of trust.
    pub fn anchor(&self) -> Option<&Anchor> {
        self.anchor.as_ref()
    }

    /// The way to debug the machine, if it was booted for that.
    pub fn debugger(&self) -> Option<&Debugger> {
        self.attached.debugger.as_ref()
    }

    pub(crate) fn attached(&self) -> &Attached {
        &self.attached
    }

    /// What the monitor has logged so far: its last 10,000 lines.
    pub fn monitor_log(&self) -> String {
        self.monitor_log.text()
    }

    /// Waits for the machine to end. Anything but an orderly power-off is an error.
    pub fn wait(&self) -> Result<()> {
        let status = self.process.wait();
        self.clean_up();
        for recorder in self.recorders.lock().unwrap().drain(..) {
            let _ = recorder.join();
        }
        if let Some(line) = self.monitor_log().lines().find(|line| line.starts_with(REFUSAL_PREFIX))
        {
            let advice = self.identity.as_ref().map(|identity| identity.advice(line));
            bail!("{line}{}", advice.map_or(String::new(), |advice| format!("\n{advice}")));
        }
        self.dram.check_ending(status, &self.qemu_log.text())?;
        if let Some(report) = self.monitor_panic() {
            bail!("{report}");
        }
        if let Some(line) = self.host_log.alarm() {
            bail!("the host panicked: {line}{}", self.host_log.quote());
        }
        if let Some(line) = self.qemu_log.alarm() {
            bail!("QEMU was ended from outside: {line}");
        }
        ensure!(status.success(), "QEMU failed ({status}){}", self.qemu_log.quote());
        Ok(())
    }

    /// The monitor's panic and its backtrace, if it has panicked. The machine must be off.
    pub(crate) fn monitor_panic(&self) -> Option<&str> {
        let line = self.monitor_log.alarm()?;
        Some(self.panic_report.get_or_init(|| {
            let backtrace = backtrace::describe(&self.monitor_log(), &self.monitor);
            self.monitor_log.push(backtrace.as_bytes());
            format!("{line}\n{backtrace}").trim_end().to_owned()
        }))
    }

    /// Pulls the plug, and returns once QEMU and swtpm are gone.
    pub fn kill(&self) {
        self.process.end();
        self.clean_up();
    }

    /// Ends what lasts only as long as QEMU.
    fn clean_up(&self) {
        self.swtpm.iter().for_each(Tethered::end);
        self.stub.iter().for_each(Stub::remove);
        let _ = self.logs_lock.as_ref().map(File::unlock);
    }

    /// The ends of all logs, to append to a message.
    pub(crate) fn quote_logs(&self) -> String {
        [&self.qemu_log, &self.monitor_log, &self.host_log].map(Log::quote).concat()
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        self.kill();
    }
}
