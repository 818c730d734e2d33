//! The device tree that describes [`crate::map`] to the guest.

use std::ops::Range;

use vm_fdt::{FdtWriter, FdtWriterResult as Result};

use crate::map::{self, Slot};
use crate::{CpuFeatures, Guest};

const GIC_PHANDLE: u32 = 1;

// The cells of a GIC interrupt specifier.
const SPI: u32 = 0;
const PPI: u32 = 1;
const EDGE_RISING: u32 = 1;
const LEVEL_HIGH: u32 = 4;

pub fn build(
    guest: &Guest,
    features: CpuFeatures,
    command_line: &str,
    initrd: &Range<u64>,
) -> Result<Vec<u8>> {
    let mut tree = FdtWriter::new()?;
    node(&mut tree, "", |tree| {
        tree.property_string("compatible", "linux,dummy-virt")?;
        tree.property_string("model", "Redoubt guest")?;
        tree.property_u32("#address-cells", 2)?;
        tree.property_u32("#size-cells", 2)?;
        tree.property_u32("interrupt-parent", GIC_PHANDLE)?;
        chosen(tree, command_line, initrd)?;
        memory(tree, guest.memory)?;
        cpus(tree, guest.cpus)?;
        psci(tree, guest.realm.is_some())?;
        gic(tree, guest.cpus)?;
        timer(tree)?;
        if features.pmu {
            pmu(tree)?;
        }
        uarts(tree)?;
        if guest.realm.is_some() {
            grants(tree)?;
        }
        guest.devices.slots().into_iter().try_for_each(|(_, slot)| virtio(tree, slot))
    })?;
    tree.finish()
}

fn node(
    tree: &mut FdtWriter,
    name: &str,
    content: impl FnOnce(&mut FdtWriter) -> Result<()>,
) -> Result<()> {
    let node = tree.begin_node(name)?;
    content(tree)?;
    tree.end_node(node)
}

fn chosen(tree: &mut FdtWriter, command_line: &str, initrd: &Range<u64>) -> Result<()> {
    node(tree, "chosen", |tree| {
        tree.property_string("bootargs", command_line)?;
        if !initrd.is_empty() {
            tree.property_u64("linux,initrd-start", initrd.start)?;
            tree.property_u64("linux,initrd-end", initrd.end)?;
        }
        // This is the port that a bare `earlycon` uses.
        tree.property_string("stdout-path", &format!("/{}", uart_name(map::UARTS[0])))
    })
}

fn memory(tree: &mut FdtWriter, size: u64) -> Result<()> {
    node(tree, &format!("memory@{:x}", map::RAM_BASE), |tree| {
        tree.property_string("device_type", "memory")?;
        tree.property_array_u64("reg", &[map::RAM_BASE, size])
    })
}

fn cpus(tree: &mut FdtWriter, count: u32) -> Result<()> {
    node(tree, "cpus", |tree| {
        tree.property_u32("#address-cells", 1)?;
        tree.property_u32("#size-cells", 0)?;
        (0..count).try_for_each(|mpidr| {
            node(tree, &format!("cpu@{mpidr:x}"), |tree| {
                tree.property_string("device_type", "cpu")?;
                tree.property_string("compatible", "arm,armv8")?;
                tree.property_string("enable-method", "psci")?;
                tree.property_u32("reg", mpidr)
            })
        })
    })
}

fn psci(tree: &mut FdtWriter, is_realm: bool) -> Result<()> {
    node(tree, "psci", |tree| {
        tree.property_string_list(
            "compatible",
            vec!["arm,psci-1.0".into(), "arm,psci-0.2".into()],
        )?;
        // HVC is undefined in a realm, and Linux looks for RSI only on the SMC conduit.
        tree.property_string("method", if is_realm { "smc" } else { "hvc" })
    })
}

fn gic(tree: &mut FdtWriter, cpus: u32) -> Result<()> {
    node(tree, &format!("interrupt-controller@{:x}", map::GIC_DISTRIBUTOR), |tree| {
        tree.property_string("compatible", "arm,gic-v3")?;
        tree.property_null("interrupt-controller")?;
        tree.property_u32("#interrupt-cells", 3)?;
        tree.property_u32("#address-cells", 0)?;
        let distributor = [map::GIC_DISTRIBUTOR, map::GIC_DISTRIBUTOR_SIZE];
        let redistributors =
            [map::GIC_REDISTRIBUTORS, map::GIC_REDISTRIBUTOR_SIZE * u64::from(cpus)];
        tree.property_array_u64("reg", [distributor, redistributors].as_flattened())?;
        tree.property_phandle(GIC_PHANDLE)
    })
}

fn timer(tree: &mut FdtWriter) -> Result<()> {
    // The secure, physical, virtual and hypervisor timers, at the PPIs that KVM gives them.
    let interrupts = [13, 14, 11, 10].map(|ppi| [PPI, ppi, LEVEL_HIGH]);
    node(tree, "timer", |tree| {
        tree.property_string("compatible", "arm,armv8-timer")?;
        tree.property_array_u32("interrupts", interrupts.as_flattened())?;
        tree.property_null("always-on")
    })
}

fn pmu(tree: &mut FdtWriter) -> Result<()> {
    node(tree, "pmu", |tree| {
        tree.property_string("compatible", "arm,armv8-pmuv3")?;
        tree.property_array_u32("interrupts", &[PPI, map::PMU_PPI, LEVEL_HIGH])
    })
}

fn uart_name(slot: Slot) -> String {
    format!("serial@{:x}", slot.address)
}

fn uarts(tree: &mut FdtWriter) -> Result<()> {
    for slot in map::UARTS {
        node(tree, &uart_name(slot), |tree| {
            device(tree, "ns16550a", slot)?;
            tree.property_u32("clock-frequency", 1_843_200)?;
            tree.property_u32("fifo-size", 64)
        })?;
    }
    node(tree, "aliases", |tree| {
        map::UARTS.into_iter().enumerate().try_for_each(|(index, slot)| {
            tree.property_string(&format!("serial{index}"), &format!("/{}", uart_name(slot)))
        })
    })
}

fn grants(tree: &mut FdtWriter) -> Result<()> {
    let Range { start, end } = map::GRANT_WINDOW;
    node(tree, &format!("grants@{start:x}"), |tree| {
        tree.property_string("compatible", "redoubt,grants")?;
        tree.property_array_u64("reg", &[start, end - start])?;
        tree.property_array_u32("interrupts", &[SPI, map::GRANTS.spi, EDGE_RISING])
    })
}

fn virtio(tree: &mut FdtWriter, slot: Slot) -> Result<()> {
    node(tree, &format!("virtio@{:x}", slot.address), |tree| {
        device(tree, "virtio,mmio", slot)?;
        tree.property_null("dma-coherent")
    })
}

fn device(tree: &mut FdtWriter, compatible: &str, slot: Slot) -> Result<()> {
    tree.property_string("compatible", compatible)?;
    tree.property_array_u64("reg", &[slot.address, Slot::SIZE])?;
    tree.property_array_u32("interrupts", &[SPI, slot.spi, EDGE_RISING])
}
