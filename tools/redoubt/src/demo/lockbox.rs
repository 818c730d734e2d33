//! One sealed image, and four tries to open it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use redoubt_abi::esm::Failure;
use redoubt_channel::new_challenge;
use redoubt_image::{Image, Lockbox};
use redoubt_launcher::{
    GuestOptions, ImageOptions, Images, Machine, MachineFolder, MachineOptions, Needs, Owner,
    PreparedGuest, SealOptions, Secret,
};
use tempfile::TempDir;

use super::say;
use crate::{progress, run, scope::Scope, session::capture};

/// Root on the host sends the TPM a `TPM2_PCR_Extend` of PCR 6, by a digest of zeros.
const EXTEND: &str = "exec 3<>/dev/tpmrm0
    printf '8002 00000041 00000182 00000006 00000009 400000090000000000 00000001 000b %064d' 0 |
    xxd -r -p >&3; dd bs=4096 count=1 <&3 >/dev/null 2>&1";

struct Stage<'a> {
    scope: &'a Scope,
    images: Images,
    owner: Owner,
    image: PathBuf,
    secret: String,
}

pub fn run(scope: &Scope) -> Result<()> {
    let folder = Arc::new(TempDir::with_prefix("redoubt-demo-")?);
    let leftovers = Arc::clone(&folder);
    scope.defer(move || Ok(fs::remove_dir_all(leftovers.path())?));
    let stage = Stage {
        scope,
        images: Images::get()?,
        owner: Owner::open(None)?,
        image: folder.path().join("app.img"),
        secret: hex::encode(&new_challenge()?[..16]),
    };

    say("An owner seals a guest with a password inside. No server is asked when it starts.")?;
    stage.seal(&folder.path().join("password"))?;
    let machine = stage.boot(None)?;

    say("\n1. The owner's own machine, which is not authorized yet")?;
    stage.expect_refusal(&machine, Failure::NoLockbox)?;

    say("\n2. The owner adds a lockbox: the image's seed, wrapped for that machine's TPM")?;
    let lockbox = stage.authorize()?;
    let opened = stage.read_secret(&machine)?;
    ensure!(opened == stage.secret.as_bytes(), "the guest has another password");
    say(&format!("   {}", stage.secret))?;
    say("   OPENED. The monitor checked the signer and the measurement, and then decrypted.")?;

    say("\n3. A thief copies the image, and puts the name of a second machine on the lockbox")?;
    let thiefs = stage.boot(Some(&folder.path().join("machine")))?;
    stage.add(Lockbox { machine: thiefs.serial()?, ..lockbox })?;
    stage.expect_refusal(&thiefs, Failure::OtherMachine)?;
    thiefs.leave();

    say("\n4. Back on the first machine, PCR 6 changes, as it would under other firmware")?;
    capture(machine.connect_agent()?, &["sh", "-ec", EXTEND], |error| machine.explain(error))?;
    stage.expect_refusal(&machine, Failure::Pcr)?;

    say("\nThe host carried every message between the monitor and the TPM, and could read none.")?;
    say("This holds inside the emulated machine; whoever runs QEMU sees all.")
}

impl Stage<'_> {
    fn seal(&self, file: &Path) -> Result<()> {
        say(&format!("   $ printf {} >password", self.secret))?;
        say("   $ redoubt seal --secret password=password --out app.img")?;
        fs::write(file, &self.secret)?;
        let secrets = vec![Secret { name: "password".to_owned(), file: file.to_owned() }];
        let (guest, options) =
            (GuestOptions::default(), SealOptions { secrets, ..Default::default() });
        redoubt_launcher::seal(&guest, &options, &self.owner, &self.images, &self.image)?;
        let is_in_clear = String::from_utf8_lossy(&fs::read(&self.image)?).contains(&self.secret);
        ensure!(!is_in_clear, "the password is in the image");
        say("   A search of app.img does not find the password.")
    }

    /// With no folder it is a throwaway copy of the default machine, which the demo cannot harm.
    fn boot(&self, folder: Option<&Path>) -> Result<Machine> {
        let options = MachineOptions { cpus: Some(1), ..MachineOptions::default() };
        run::get_machine(self.scope, folder, &options, Needs::default(), &self.images)
    }

    fn authorize(&self) -> Result<Lockbox> {
        say("   $ redoubt authorize app.img")?;
        let machine = redoubt_identity::Machine::open(&MachineFolder::default_path()?)?;
        let enrolment = machine.context("the default machine has gone")?.enrolment()?;
        let machine = enrolment.check(&enrolment.vendor)?;
        let seed = Image::read(&self.image)?.seed(&self.owner)?;
        let bytes = redoubt_lockbox::make(&seed, &machine.storage_key, &[machine.pcr6])?;
        let lockbox = Lockbox { machine: machine.serial.to_string(), bytes };
        self.add(lockbox.clone()).map(|()| lockbox)
    }

    fn add(&self, lockbox: Lockbox) -> Result<()> {
        Image::update(&self.image, |image| {
            image.add_lockbox(lockbox);
            Ok(())
        })
    }

    fn read_secret(&self, machine: &Machine) -> Result<Vec<u8>> {
        say("   $ redoubt run --image app.img -- redoubt-guest secret password")?;
        progress::show("starting the guest");
        let prepared = PreparedGuest::sealed(&self.image, &ImageOptions::default())?;
        let guest = prepared.start(machine, "demo", &self.owner, None)?;
        let command = ["redoubt-guest", "secret", "password"];
        capture(guest.connect_agent()?, &command, |error| guest.explain(error))
    }

    fn expect_refusal(&self, machine: &Machine, failure: Failure) -> Result<()> {
        match self.read_secret(machine) {
            Ok(_) => bail!("the image opened, although {failure}"),
            Err(error) if format!("{error:#}").contains(failure.text()) => {
                say(&format!("   REFUSED: {failure}."))
            }
            Err(error) => Err(error),
        }
    }
}
