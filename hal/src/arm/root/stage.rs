//! From the first stage to EL3. The first stage runs from the flash, with the MMU off.
//!
//! EL3 starts at [`EL3_CODE`] with the MMU off and nothing in its registers. The first CPU gets there at
//! once. Each other CPU sleeps in the ROM until EL3 wakes it.

use core::arch::asm;
use core::{ptr, slice};

use redoubt_abi::boot::{Handover, MAX_IMAGE_SIZE, ROM_SIZE};
use zerocopy::FromZeros;

use super::{gic, world};
use crate::arm::start::Image;
use crate::layout::{EL3_CODE, FLASH, HANDOVER, RMM_STAGED};

/// The first stage on the first CPU.
pub struct FirstStage(());

impl FirstStage {
    /// Returns on the first CPU. The others go from here to EL3.
    pub fn start() -> Self {
        world::install_vectors();
        if crate::cpu_index() != 0 {
            gic::sleep();
            enter_el3();
        }
        assert!(Image::current().text.start == FLASH.start, "only the ROM is the first stage");
        Self(())
    }

    /// The flash after the ROM. No CPU writes to it meanwhile: the others sleep.
    pub fn firmware(&self) -> &'static [u8] {
        let start = ptr::with_exposed_provenance(FLASH.start as usize + ROM_SIZE);
        // SAFETY: all of the flash can be read.
        unsafe { slice::from_raw_parts(start, (FLASH.end - FLASH.start) as usize - ROM_SIZE) }
    }

    /// The bytes of the running ROM, a block at a time: no slice can start at address 0. Blocks of
    /// zeros at its end are left out, so that its padded copy tells where it ends.
    pub fn rom(&self) -> impl Iterator<Item = [u8; 16]> {
        let image = Image::current();
        let addresses = (image.text.start as usize..image.stored_end as usize).step_by(16);
        let blocks = addresses.map(|address| {
            // SAFETY: the address is aligned and in the flash, which no Rust allocation owns.
            unsafe { ptr::with_exposed_provenance::<u128>(address).read_volatile() }
        });
        let count = blocks.clone().rposition(|block| block != 0).map_or(0, |last| last + 1);
        blocks.take(count).map(u128::to_le_bytes)
    }

    /// Copies EL3's and the RMM's image to secure RAM, and returns the copies.
    pub fn load(&mut self, images: [&[u8]; 2]) -> [&[u8]; 2] {
        [(EL3_CODE, images[0]), (RMM_STAGED, images[1])].map(|(address, image)| {
            let start = ptr::with_exposed_provenance_mut(address as usize);
            // SAFETY: this much secure RAM is set aside there, and `self` is borrowed.
            let room = unsafe { slice::from_raw_parts_mut(start, MAX_IMAGE_SIZE) };
            room[..image.len()].copy_from_slice(image);
            &room[..image.len()]
        })
    }

    /// Leaves `handover` for EL3 and starts it. Call this only once its image has been checked.
    pub fn hand_over(self, handover: Handover) -> ! {
        // SAFETY: secure RAM is set aside for it there.
        unsafe { handover_place().write_volatile(handover) };
        enter_el3()
    }
}

/// Wipes this CPU's stack and registers, which have held the unique secret, and jumps to EL3.
fn enter_el3() -> ! {
    let stack = &Image::current().stacks[crate::cpu_index()];
    // SAFETY: nothing returns here, so the stack is no longer needed.
    unsafe {
        asm!(
            "2: stp xzr, xzr, [x0], #16",
            "cmp x0, x1",
            "b.lo 2b",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29",
            "mov x\\n, #0",
            ".endr",
            "mov x30, #{el3}",
            "dsb sy",
            "isb",
            "br x30",
            in("x0") stack.start,
            in("x1") stack.end,
            el3 = const EL3_CODE,
            options(noreturn),
        )
    }
}

/// For EL3: what the first stage left. Its place is wiped.
pub fn take_handover() -> Handover {
    // SAFETY: `init_cpu` has mapped the place, and any bytes make a `Handover`.
    unsafe {
        let handover = handover_place().read_volatile();
        handover_place().write_volatile(Handover::new_zeroed());
        handover
    }
}

fn handover_place() -> *mut Handover {
    ptr::with_exposed_provenance_mut(HANDOVER.start as usize)
}
