//! The EL2 physical timer, which the RMM borrows from the host to end a run.

use super::Cpu;

register_bank! {
    /// The compare value comes ahead of the control register that arms it.
    struct HostTimer { cnthp_cval_el2, cnthp_ctl_el2 }
}

const ENABLED: u64 = 1 << 0;
const MASKED: u64 = 1 << 1;

/// When this is dropped, the timer is as the host left it.
pub struct Alarm(Option<HostTimer>);

impl Cpu {
    /// Has the timer raise its interrupt when the counter reaches `deadline`, unless the host has
    /// set it to do so sooner.
    #[inline]
    pub fn set_alarm(&self, deadline: u64) -> Alarm {
        let host = HostTimer::save();
        if host.cnthp_ctl_el2 & (ENABLED | MASKED) == ENABLED && host.cnthp_cval_el2 <= deadline {
            return Alarm(None);
        }
        // SAFETY: the RMM runs with interrupts masked.
        unsafe { HostTimer { cnthp_cval_el2: deadline, cnthp_ctl_el2: ENABLED }.load() }
        Alarm(Some(host))
    }
}

impl Drop for Alarm {
    #[inline]
    fn drop(&mut self) {
        if let Some(host) = &self.0 {
            // SAFETY: these are the values from before.
            unsafe { host.load() }
        }
    }
}
