//! The whole of a `run -- true`, from the start of `redoubt` to its end.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::rounds::interleave;
use crate::{Figure, Kind, Lab, lab};

/// The top of the range that PEF gives.
const PEF: (&str, f64) = ("PEF", 1.16);

#[derive(Clone, Copy)]
enum Place {
    Realm,
    OrdinaryVm,
    Qemu,
}

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    // The first run also makes the vendor, the machine and the owner.
    boot(lab, Place::Realm)?;
    let mut places = [Place::OrdinaryVm, Place::Realm, Place::Qemu];
    let costs = interleave(lab.rounds, &mut places, |&mut place| {
        let start = Instant::now();
        boot(lab, place)?;
        Ok([start.elapsed().as_secs_f64()])
    })?;
    let figure = |name, target, baseline: usize| {
        Figure::new(Kind::Overhead, name, target, "s", [&costs[1][0], &costs[baseline][0]])
    };
    Ok(vec![
        figure("Boot, run true and end", 1.15, 0).beside(&[PEF]),
        figure("The same, against Linux straight on QEMU", 4.0, 2),
    ])
}

fn boot(lab: &Lab, place: Place) -> Result<()> {
    match place {
        Place::Realm => lab::output(lab.run().args(["--", "true"])).map(drop),
        Place::OrdinaryVm => lab::output(lab.run().args(["--normal", "--", "true"])).map(drop),
        Place::Qemu => {
            let console = lab::output(&mut straight_on_qemu(lab))?;
            ensure!(console.contains("Power down"), "Linux did not power off:\n{console}");
            Ok(())
        }
    }
}

/// The default guest's kernel, files and memory, with no firmware and no host.
fn straight_on_qemu(lab: &Lab) -> Command {
    let mut qemu = Command::new(lab.image("qemu-system-aarch64"));
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
        .args(["-M", "virt,gic-version=3", "-cpu", "max,sme=off,pauth-impdef=on", "-m", "256M"])
        .args(["-serial", "stdio"])
        .args(["-append", "console=ttyAMA0 quiet panic=-1 rdinit=/bin/poweroff -- -f"]);
    qemu.arg("-kernel").arg(lab.image("Image")).arg("-initrd").arg(lab.image("guest.cpio"));
    qemu
}
