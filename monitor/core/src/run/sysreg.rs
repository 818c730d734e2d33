//! Trapped system registers.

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
                id_registers::read(crm, op2, self.cpu.capabilities(), self.rec.debug)
            }
            // The debug registers and ACTLR_EL1 must exist. They read as zero and ignore writes.
            [2, 0 | 3, ..] | [3, 0, 1, 0, 1] => 0,
            // ICC_DIR_EL1, ICC_SGI1R_EL1, ICC_ASGI1R_EL1 and ICC_SGI0R_EL1.
            [3, 0, 12, 11, 1 | 5..=7] if !is_read => {
                self.skip(syndrome);
                return Err(Exit::GicWrite { syndrome, value: self.register(register) });
            }
            _ => {
                self.inject_undefined();
                return Ok(());
            }
        };
        if is_read {
            self.set_register(register, value);
        }
        self.skip(syndrome);
        Ok(())
    }
}
