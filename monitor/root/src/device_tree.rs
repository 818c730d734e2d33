//! The device tree that the normal world gets: QEMU's, with what only firmware can know.

mod writer;

use dtoolkit::fdt::{Fdt, FdtNode};
use dtoolkit::{Node, Property};
use redoubt_abi::GRANULE_SIZE;
use redoubt_hal::layout::{DEVICE_TREE, MAX_CPUS, RAM_BASE, RMM_CODE, Ram};

use self::writer::Writer;

const RMM_NODE: &str = "rmm@40200000";
const _: () = assert!(RMM_CODE == 0x4020_0000);

/// The TPM's event log takes the last granule of the tree's memory.
const EVENT_LOG: u64 = DEVICE_TREE.end - GRANULE_SIZE as u64;
const EVENT_LOG_NODE: &str = "tpm-event-log@401ff000";
const _: () = assert!(EVENT_LOG == 0x401f_f000);

/// Rewrites the tree in `memory`, and adds the TPM's `event_log` unless that is empty. Returns the
/// RAM and the number of CPUs that the tree describes.
///
/// QEMU writes the tree at each reset, so it is trusted, and a tree that makes no sense is fatal.
pub fn prepare(memory: &mut [u8], event_log: &[u8]) -> (Ram, usize) {
    let (memory, log_room) = memory.split_at_mut((EVENT_LOG - DEVICE_TREE.start) as usize);
    log_room[..event_log.len()].copy_from_slice(event_log);
    let log_size = event_log.len() as u32;

    let size = u32::from_be_bytes([memory[4], memory[5], memory[6], memory[7]]) as usize;
    let (old, scratch) = memory.split_at_mut(size);
    let tree = Fdt::new(old).expect("QEMU leaves a device tree at the start of RAM");
    let ram = ram(tree).expect("the device tree describes one bank of RAM");
    let cpus = tree.find_node("/cpus").map_or(0, |node| node.children().filter(is_cpu).count());
    assert!((1..=MAX_CPUS).contains(&cpus), "{cpus} CPUs; the monitor runs on 1 to {MAX_CPUS}");

    let mut writer = Writer::new(scratch);
    writer.node("", |writer| {
        copy_content(tree.root(), log_size, writer);
        writer.node("psci", |writer| {
            writer.property("compatible", b"arm,psci-1.0\0arm,psci-0.2\0");
            writer.property("method", b"smc\0");
        });
        reserve_memory(ram, log_size, writer);
    });
    let new_size = writer.finish();

    // Nothing may remain of the old tree, which holds the secure world's random seeds.
    old.fill(0);
    old[..new_size].copy_from_slice(&scratch[..new_size]);
    (ram, cpus)
}

fn ram(tree: Fdt) -> Option<Ram> {
    let node = tree.find_node("/memory")?;
    let property = node.property("reg")?;
    let (base, size) = property.value().split_first_chunk()?;
    let size = u64::from_be_bytes(size.try_into().ok()?);
    (u64::from_be_bytes(*base) == RAM_BASE).then_some(Ram { size })
}

fn is_cpu(node: &FdtNode) -> bool {
    node.name_without_address() == "cpu"
}

fn copy_content(node: FdtNode, log_size: u32, writer: &mut Writer) {
    for property in node.properties() {
        writer.property(property.name(), property.value());
    }
    if is_cpu(&node) {
        writer.property("enable-method", b"psci\0");
    }
    if node.name_without_address() == "tpm_tis" && log_size != 0 {
        writer.property("linux,sml-base", &EVENT_LOG.to_be_bytes());
        writer.property("linux,sml-size", &log_size.to_be_bytes());
    }
    for child in node.children().filter(|child| child.name() != "secure-chosen") {
        writer.node(child.name(), |writer| copy_content(child, log_size, writer));
    }
}

fn reserve_memory(ram: Ram, log_size: u32, writer: &mut Writer) {
    let range = ram.rmm_memory();
    let reg = [range.start.to_be_bytes(), (range.end - range.start).to_be_bytes()];
    writer.node("reserved-memory", |writer| {
        writer.property("#address-cells", &2_u32.to_be_bytes());
        writer.property("#size-cells", &2_u32.to_be_bytes());
        writer.property("ranges", &[]);
        writer.node(RMM_NODE, |writer| {
            writer.property("reg", reg.as_flattened());
            writer.property("no-map", &[]);
        });
        if log_size != 0 {
            // Without `no-map`: Linux reads the log through its linear map.
            let reg = [EVENT_LOG, GRANULE_SIZE as u64].map(u64::to_be_bytes);
            writer.node(EVENT_LOG_NODE, |writer| writer.property("reg", reg.as_flattened()));
        }
    });
}
