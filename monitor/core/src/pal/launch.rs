//! The first `SLAUNCH` of a PAL: the paper's states Protect and Measure.

use redoubt_abi::Pa;
use redoubt_abi::call::Refusal;
use redoubt_abi::pal::{ControlBlock, ERROR_CONTROL_BLOCK, ERROR_PAL_FILE, ERROR_VMID_TAKEN};
use redoubt_abi::pal::{Header, IMAGE_BASE};
use redoubt_abi::ultra::MAX_RANGE;
use redoubt_hal::Cpu;
use redoubt_hal::layout::GRANULE;
use redoubt_hal::vcpu::Vcpu;
use zerocopy::{FromZeros, IntoBytes};

use super::memory::Layout;
use super::sealing::Sealer;
use super::{Pal, Taken};
use crate::granule::{Protected, conditions};
use crate::rmi::{Rmm, copy_in};

const NOT_THE_HOSTS: Refusal = ERROR_CONTROL_BLOCK.because("pages_state");

#[inline(never)]
pub fn protect_and_measure(rmm: &Rmm, base: Pa) -> Result<Taken, Refusal> {
    let (block, header) = read(rmm.cpu, base)?;
    let (mut granules, sepcr) = reserve(rmm, base, &block)?;

    let (record, vcpu) = (granules.take(), granules.take());
    let layout = Layout::new(base, &block);
    layout.make_tables(&mut granules, &block, &header);
    // The host may have changed the header since it was checked.
    let key = layout.stage2().0.key();
    let identity = granules.become_data(header.as_bytes(), header.size as usize, key);
    rmm.shared.pals.sepcrs.start(rmm.cpu, sepcr, &identity);

    let arguments =
        [block.window_pages * GRANULE, block.readable.0, block.readable_pages * GRANULE];
    let entry = IMAGE_BASE + header.entry.into();
    vcpu.become_holding(&Vcpu::new(entry.0, &arguments).with_stack(IMAGE_BASE.0));
    let (sealer, _padding) = (Sealer::new_zeroed(), Default::default());
    let mut pal = Pal { block, identity, sepcr, time_used: 0, sealer, is_taken: false, _padding };
    let taken = pal.take(base);
    record.become_holding(&pal);
    taken
}

/// Copies the control block and the file's header, and checks them.
fn read(cpu: &Cpu, base: Pa) -> Result<(ControlBlock, Header), Refusal> {
    let block: ControlBlock = copy_in(cpu, base, conditions!(block, pas))?;
    let refuse = |condition, holds| ERROR_CONTROL_BLOCK.when(condition, holds);
    refuse("block_magic", block.magic != ControlBlock::MAGIC)?;
    refuse("block_format", block.format != ControlBlock::FORMAT || block.reserved != 0)?;
    let room = MAX_RANGE - base.0 / GRANULE % MAX_RANGE;
    refuse("pages_bound", !(ControlBlock::OWN_PAGES + 1..=room).contains(&block.pages))?;
    refuse("window_bound", block.window_pages > ControlBlock::MAX_WINDOW_PAGES)?;
    refuse("window_bound", !is_addressable(block.window, block.window_pages))?;
    let window_end = block.window + block.window_pages * GRANULE;
    refuse("window_alias", block.window.max(base) < window_end.min(base + block.pages * GRANULE))?;
    refuse("readable_bound", !is_addressable(block.readable, block.readable_pages))?;

    let mut header = Header::new_zeroed();
    cpu.read_host(base + ControlBlock::FILE_OFFSET, &mut header).map_err(|_| NOT_THE_HOSTS)?;
    header.check().map_err(|malformed| ERROR_PAL_FILE.because(malformed.condition()))?;
    refuse("pages_count", block.pages != header.pages())?;
    Ok((block, header))
}

/// Whether a PAL's tables could map `count` pages from `start` on.
fn is_addressable(start: Pa, count: u64) -> bool {
    const PAGES_IN_48_BITS: u64 = 1 << 36;
    start.is_granule_aligned() && (start.0 / GRANULE).saturating_add(count) <= PAGES_IN_48_BITS
}

/// Takes the VMID, a sePCR and the pages, or else none of them.
fn reserve<'a>(
    rmm: &Rmm<'a>,
    base: Pa,
    block: &ControlBlock,
) -> Result<(Protected<'a>, u64), Refusal> {
    ERROR_VMID_TAKEN.when("vmid_valid", !rmm.shared.vmids.take(block.vmid))?;
    let reserved = rmm.shared.pals.sepcrs.allocate().and_then(|sepcr| {
        let granules = Protected::claim(rmm.cpu, base, block.pages).ok_or(NOT_THE_HOSTS);
        Ok((granules.inspect_err(|_| rmm.shared.pals.sepcrs.abandon(sepcr))?, sepcr))
    });
    reserved.inspect_err(|_| rmm.shared.vmids.free(block.vmid))
}
