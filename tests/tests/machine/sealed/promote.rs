//! From ordinary VM to realm, with the program in `tests/meddler` as root on the host.

use redoubt_abi::esm::Failure;
use redoubt_abi::loader::PROMOTE;
use redoubt_image::Image;
use redoubt_layout::{Role, SealedPlan};

use super::{IMAGE, assert_opens, assert_refused, authorize, seal, user};
use crate::sandbox::{Running, Sandbox};

pub const MACHINE: &str = "--machine m";

/// A machine that stays up, whose VMM runs under the meddler, and an image that is promoted there.
pub struct Meddled {
    pub sandbox: Sandbox,
    pub plan: SealedPlan,
    _host: Running,
}

impl Meddled {
    pub fn new() -> Self {
        let sandbox = user();
        sandbox.compile("meddler");
        seal(&sandbox, "--promote --memory 128M", "true");
        authorize(&sandbox, MACHINE);
        let host = sandbox.spawn(
            &format!("run {MACHINE} --on-host --host-memory 768M --add meddler:/meddler -- sh -ec"),
            &["mv /bin/redoubt-vmm /bin/real-vmm; cp /meddler /bin/redoubt-vmm; echo began; cat"],
        );
        host.wait_for("began");
        let plan = Image::read(&sandbox.path(IMAGE)).unwrap().plan().clone();
        Self { sandbox, plan, _host: host }
    }

    pub fn on_host(&self, script: &str) -> String {
        self.sandbox.script(&format!("run {MACHINE} --on-host"), script)
    }

    pub fn play(&self, trick: &str) {
        self.on_host(&format!("echo {trick} >/trick"));
    }

    #[track_caller]
    pub fn assert_caught(&self, trick: &str, cause: &str) {
        self.play(trick);
        assert_refused(&self.sandbox, MACHINE, &[cause]);
    }

    /// Changes the byte at this `offset` of a part, once the ordinary VM has asked.
    #[track_caller]
    pub fn assert_change_is_caught(&self, role: Role, offset: usize, failure: Failure) {
        let address = self.plan.address(role) + offset as u64;
        self.assert_caught(&format!("flip {address:x}"), failure.text());
    }
}

#[test]
fn a_guest_runs_as_an_ordinary_vm_and_is_verified_once_it_has_been_moved() {
    let scene = Meddled::new();
    scene.play("watch");
    assert_opens(&scene.sandbox, MACHINE);

    let seen = scene.on_host("cat /seen");
    let request = seen.strip_prefix(&format!("ordinary VM\nhypercall {PROMOTE:#x} at 0x"));
    let pc = request.and_then(|rest| rest.strip_suffix("\nrealm\n")).expect(&seen);
    let offset = u64::from_str_radix(pc, 16).unwrap() - scene.plan.address(Role::Kernel);
    let hvc = 0xd400_0002_u32.to_le_bytes();
    assert_eq!(scene.plan.content(Role::Kernel)[offset as usize - 4..][..4], hvc);

    scene.assert_change_is_caught(Role::Kernel, offset as usize, Failure::Measurement);
}
