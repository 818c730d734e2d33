//! The end of an RMM that cannot go on.

use core::fmt::{self, Write};
use core::panic::PanicInfo;

use redoubt_abi::el3::Client;

use super::El3;
use crate::arm::crash::{self, Frame};

/// The monitor's UART, through EL3.
struct Log;

impl Write for Log {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().try_for_each(|byte| El3.log(byte.into()).ok().map_err(|_| fmt::Error))
    }
}

/// Logs a panic, and turns the machine off.
pub fn halt(info: &PanicInfo) -> ! {
    crash::report_panic(&mut Log, info);
    power_off()
}

/// The same for an exception in the RMM itself, with the registers from before it.
pub(super) extern "C" fn halt_on_exception(sp: u64, fp: u64, lr: u64) -> ! {
    let (esr, pc, far) = (read_sysreg!(esr_el2), read_sysreg!(elr_el2), read_sysreg!(far_el2));
    crash::report_exception(&mut Log, "the RMM", esr, far, Frame { pc, sp, fp, lr });
    power_off()
}

fn power_off() -> ! {
    loop {
        let _ = El3.power_off();
    }
}
