//! Sealed images: where they open, for whom, and all that keeps them shut.

mod file;
mod keyserver;
mod lockboxes;
mod paths;
mod promote;
mod root_disk;
mod running;
mod shared_tpm;
mod slow;
mod tap;

use std::sync::Arc;

use redoubt_abi::esm::Failure;

use crate::hostile_host::{Conduct, HostileHost, MACHINE, SealedUpload};
use crate::sandbox::{Outcome, Sandbox};

/// What the file `secret` holds, and the secret of that name.
pub const SECRET: &str = "correct horse battery staple 7f3a91";
/// The file that [`seal`] writes.
pub const IMAGE: &str = "app.img";
/// A script that prints the secret.
pub const REVEAL: &str = "redoubt-guest secret secret";
/// All that `redoubt` says to someone who starts an image and is not its owner.
pub const VISIT_NOTE: &str = "redoubt: this key is not the image's owner's, so only the image's own \
    command runs, with no input or output\n";

/// A user with the file `secret`.
pub fn user() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("secret", SECRET);
    sandbox
}

/// Seals the secret as [`IMAGE`], whose own command is `script`.
#[track_caller]
pub fn seal(sandbox: &Sandbox, options: &str, script: &str) {
    sandbox.script(&format!("seal --secret secret=secret --out {IMAGE} {options}"), script);
}

/// With no options, this is for the default machine and its copies.
#[track_caller]
pub fn authorize(sandbox: &Sandbox, options: &str) {
    sandbox.redoubt(&format!("authorize {IMAGE} {options}"), &[]).success();
}

fn reveal(sandbox: &Sandbox, options: &str) -> Outcome {
    sandbox.redoubt(&format!("run --image {IMAGE} {options} -- {REVEAL}"), &[])
}

#[track_caller]
pub fn assert_opens(sandbox: &Sandbox, options: &str) {
    assert_eq!(reveal(sandbox, options).success(), SECRET);
}

/// Requires status 125, these words, and no secret.
#[track_caller]
pub fn assert_refused(sandbox: &Sandbox, options: &str, cause: &[&str]) {
    let outcome = reveal(sandbox, options);
    outcome.fails_naming(cause);
    assert!(outcome.stdout.is_empty() && !holds(&outcome.stderr, SECRET), "{outcome}");
}

pub fn holds(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

/// The default machine, kept up, with a hostile host.
pub struct Scene {
    pub sandbox: Sandbox,
    pub host: Arc<HostileHost>,
}

impl Scene {
    pub fn new(sandbox: Sandbox) -> Self {
        let keep_up = "start keeper --normal --memory 64M --host-cpus 1 --host-memory 1G";
        sandbox.redoubt(keep_up, &[]).success();
        Self { host: HostileHost::of(&sandbox), sandbox }
    }

    /// `redoubt run` of [`IMAGE`] on this machine, to which options and a command can be added.
    pub fn run() -> String {
        format!("run --machine {MACHINE} --image {IMAGE}")
    }

    #[track_caller]
    pub fn assert_opens(&self) {
        self.host.behave(Conduct::Honest);
        assert_opens(&self.sandbox, &format!("--machine {MACHINE}"));
    }

    /// Requires a refusal in these words, once the host has made this change. It comes after all
    /// of `redoubt`'s own checks.
    #[track_caller]
    pub fn assert_caught(
        &self,
        cause: &str,
        change: impl Fn(&mut SealedUpload) + Send + Sync + 'static,
    ) {
        self.host.behave(Conduct::StartSealed(Arc::new(change)));
        assert_refused(&self.sandbox, &format!("--machine {MACHINE}"), &[cause]);
        self.host.behave(Conduct::Honest);
    }

    /// The same, where it is the monitor that refuses.
    #[track_caller]
    pub fn assert_monitor_refuses(
        &self,
        failure: Failure,
        change: impl Fn(&mut SealedUpload) + Send + Sync + 'static,
    ) {
        self.assert_caught(failure.text(), change);
    }
}
