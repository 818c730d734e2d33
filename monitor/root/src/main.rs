//! EL3. It boots the machine, and from then on only answers SMCs.
//!
//! Each CPU runs [`main`] as a loop that calls the lower worlds like functions. EL3 takes every
//! argument as a value: after boot, it maps no memory that anything else can write.

#![no_std]
#![no_main]

mod device_tree;
mod host;
mod identity;
mod power;
mod records;
mod rmm;
mod tpm;
mod trace;
mod trng;

use core::fmt::Write;
use core::panic::PanicInfo;

use redoubt_abi::boot::{BootFlags, Handover};
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::Failure;
use redoubt_abi::keys::FirmwareSecret;
use redoubt_hal::layout::{self, Ram};
use redoubt_hal::root::uart::Log;
use redoubt_hal::root::{self, BootRam, Gpt, World, gic};
use spin::Once;
use zeroize::{Zeroize, Zeroizing};

use self::identity::Identity;
use self::power::{Cpus, Start};
use self::records::Counters;
use self::rmm::Rmm;

/// What all CPUs share.
struct Machine {
    ram: Ram,
    gpt: Gpt,
    has_engine: bool,
    cpus: Cpus,
    identity: Identity,
    counters: Counters,
    storage_access: Result<StorageAccess, Failure>,
}

redoubt_hal::entry!(main, code = layout::EL3_CODE, data = layout::EL3_DATA);

fn main(_: u64) -> ! {
    static MACHINE: Once<Machine> = Once::new();

    // Any CPU but the first gets here at its first `PSCI_CPU_ON`, long after the boot.
    root::init_cpu();
    let machine = MACHINE.call_once(boot);
    machine.gpt.enforce();

    let mut rmm = Rmm::start(machine);
    loop {
        let Start { entry, context } = machine.cpus.take_start();
        host::serve_until_off(World::enter_normal(entry, context), &mut rmm, &machine.cpus);
        machine.cpus.sleep_while_off();
    }
}

/// What the first CPU does for all.
fn boot() -> Machine {
    let mut handover = root::take_handover();
    assert_eq!(handover.format, Handover::FORMAT, "the ROM is newer than this firmware");
    let secret = FirmwareSecret(Zeroizing::new(handover.secret));
    handover.secret.zeroize();
    let is_debugged = handover.flags.contains(BootFlags::ROOT_OF_TRUST) && root::is_debugged();
    handover.flags.set(BootFlags::DEBUGGED, is_debugged);
    let engine = root::find_engine();
    handover.flags.set(BootFlags::ENCRYPTED_MEMORY, engine.is_some());
    trace::start(&mut handover);
    let storage_access = tpm::prepare(&secret, &handover);

    let mut boot_ram = BootRam::map(engine);
    let event_log = &handover.event_log[..handover.event_log_size as usize];
    let (ram, cpus) = device_tree::prepare(boot_ram.device_tree(), event_log);
    let gpt = Gpt::build(ram, &mut boot_ram);
    let [_, rmm] = handover.manifest.images;
    boot_ram.load_rmm(rmm.size.get() as usize);
    gic::init(cpus).expect("the GIC has a redistributor for each CPU");
    let version = env!("CARGO_PKG_VERSION");
    let _ = writeln!(Log, "Redoubt {version}: {cpus} CPUs, {} MiB of RAM", ram.size >> 20);

    let payload = Start { entry: layout::PAYLOAD, context: layout::DEVICE_TREE.start };
    Machine {
        ram,
        gpt,
        has_engine: engine.is_some(),
        cpus: Cpus::new(cpus, ram, payload),
        identity: Identity::new(secret, &handover),
        counters: Counters::new(handover.flags),
        storage_access,
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    root::halt(info)
}
