//! Trapped system registers.

use redoubt_abi::rmi::RealmFlags;
use redoubt_hal::vcpu::Unit;

use super::debug::DebugRegister;
use super::exit::Exit;
use super::syndrome::Syndrome;
use super::syndrome::field::{CRM, CRN, OP0, OP1, OP2, READ, RT};
use super::{Session, Step, id_registers};

impl Session<'_, '_> {
    pub(super) fn serve_system_register(&mut self, syndrome: Syndrome) -> Step {
        let register = syndrome.get(RT) as usize;
        let is_read = syndrome.has(READ);
        let value = match [OP0, OP1, CRN, CRM, OP2].map(|field| syndrome.get(field)) {
            [3, 0, 0, crm @ 1..=7, op2] if is_read => {
                id_registers::read(crm, op2, self.cpu.capabilities(), &self.rec.options)
            }
            // ACTLR_EL1 must exist. It reads as zero and ignores writes.
            [3, 0, 1, 0, 1] => 0,
            [3, 0, 2, 1..=3, _] => return self.lend(Unit::Keys),
            [3, 3, 9, 12..=14, _] | [3, 0, 9, 14, _] | [3, 3, 14, 8..=15, _]
                if self.has(RealmFlags::PMU) =>
            {
                return self.lend(Unit::Pmu);
            }
            [2, encoding @ ..] => {
                let Some(target) = DebugRegister::decode(encoding, &self.rec.options) else {
                    return self.inject_undefined();
                };
                if !is_read {
                    let value = self.register(register);
                    self.vcpu.change_debug(|debug| target.write(debug, value));
                }
                target.read(self.vcpu.debug())
            }
            // ICC_DIR_EL1, ICC_SGI1R_EL1, ICC_ASGI1R_EL1 and ICC_SGI0R_EL1.
            [3, 0, 12, 11, 1 | 5..=7] if !is_read => {
                self.skip(syndrome);
                return Err(Exit::GicWrite { syndrome, value: self.register(register) });
            }
            _ => return self.inject_undefined(),
        };
        if is_read {
            self.set_register(register, value);
        }
        self.skip(syndrome);
        Ok(())
    }
}
