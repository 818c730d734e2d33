//! Sends out the traced firmware's records: the RMM's, and those of the calls that EL3 answers.
//!
//! In the usual firmware [`TRACED`] is false, and none of this is compiled in.

use redoubt_abi::boot::{BootFlags, Handover};
use redoubt_abi::call::Registers;
use redoubt_abi::smccc;
use redoubt_abi::trace::{Caller, Record, kind};
use redoubt_hal::cpu_index;
use redoubt_hal::layout::MAX_CPUS;
use redoubt_hal::root::TracePort;
use spin::{Mutex, Once};
use zerocopy::transmute;

pub const TRACED: bool = cfg!(feature = "trace");

static PORT: Once<Mutex<TracePort>> = Once::new();

/// Marks the boot as traced, for its tokens and its keys, and starts the trace.
pub fn start(boot: &mut Handover) {
    if TRACED {
        boot.flags |= BootFlags::TRACED;
        if boot.flags.contains(BootFlags::ROOT_OF_TRUST) {
            PORT.call_once(|| Mutex::new(TracePort::open()));
        }
        send(Record::new(kind::BOOT, Caller::HOST, &[]));
    }
}

/// Records the host's call in `registers`, and returns what records its answer.
#[inline]
pub fn call(registers: &Registers) -> impl FnOnce(&Registers) + use<> {
    let number = smccc::function(registers);
    if TRACED {
        send(Record::call(Caller::HOST, registers));
    }
    move |registers| {
        if TRACED {
            send(Record::answer(Caller::HOST, number, registers));
        }
    }
}

/// Takes half a record from the RMM.
pub fn take(half: [u64; 7]) {
    static FIRST: [Mutex<Option<[u64; 7]>>; MAX_CPUS] = [const { Mutex::new(None) }; MAX_CPUS];
    let mut waiting = FIRST[cpu_index()].lock();
    match waiting.take() {
        Some(first) => send(transmute!([first, half])),
        None => *waiting = Some(half),
    }
}

/// The time is read under the lock, so the file is in its order.
fn send(mut record: Record) {
    let Some(mut port) = PORT.get().map(Mutex::lock) else { return };
    (record.cpu, record.time) = (cpu_index() as u16, port.now());
    record.check = record.checksum();
    port.send(record.bytes());
}
