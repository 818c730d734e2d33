//! What the traced firmware records. In the usual one [`TRACED`] is false, and none of this is
//! compiled in.

use redoubt_abi::call::Registers;
use redoubt_abi::rmi::RecExit;
use redoubt_abi::trace::{Caller, Record, kind};
use redoubt_hal::Cpu;

use crate::rec::{self, Identity, Pending, PendingKind};

pub const TRACED: bool = cfg!(feature = "trace");

/// Records what one caller does.
#[derive(Clone, Copy)]
pub struct Tracer<'a> {
    cpu: &'a Cpu,
    /// `None` for the host.
    rec: Option<&'a Identity>,
}

impl<'a> Tracer<'a> {
    #[inline]
    pub fn of_host(cpu: &'a Cpu) -> Self {
        Self { cpu, rec: None }
    }

    #[inline]
    pub fn of_rec(cpu: &'a Cpu, rec: &'a Identity) -> Self {
        Self { cpu, rec: Some(rec) }
    }

    /// The call in `registers` begins.
    #[inline]
    pub fn call(self, registers: &Registers) {
        self.record(|caller| Record::call(caller, registers));
    }

    /// It fails, if there is a failure `condition`.
    #[inline]
    pub fn refusal(self, condition: Option<&str>) {
        if let Some(name) = condition {
            self.record(|caller| Record::new(kind::REFUSAL, caller, name.as_bytes()));
        }
    }

    /// The call `function` ends with the answer in `registers`.
    #[inline]
    pub fn answer(self, function: u32, registers: &Registers) {
        self.record(|caller| Record::answer(caller, function, registers));
    }

    /// The REC exits, and leaves `pending` for later.
    #[inline]
    pub fn exit(self, exit: &RecExit, pending: &Pending) {
        use PendingKind::{HostCall, Psci, RipasChange};
        let in_call = matches!(pending.kind, HostCall | Psci | RipasChange);
        self.record(|caller| Record::exit(caller, exit, in_call));
    }

    #[inline(always)]
    fn record(self, record: impl FnOnce(Caller) -> Record) {
        if TRACED {
            let of_rec =
                |rec: &Identity| Caller { realm: rec.owner, vcpu: rec::index_of(rec.mpidr) as u16 };
            self.cpu.trace(record(self.rec.map_or(Caller::HOST, of_rec)));
        }
    }
}
