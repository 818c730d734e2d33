//! Copying a live realm's memory and registers for its owner.

use std::{
    fs::File,
    io::{self, BufWriter},
};

use anyhow::{Context, Result, ensure};
use redoubt_channel::new_challenge;
use redoubt_dump::Dump;
use redoubt_protocol::transfer::{
    Purpose,
    export::{Export, is_worth_another_pass},
    file::Writer,
};

use crate::{
    Anchor, NamedGuest, Owner,
    moving::{identity_in, require_room},
};

impl NamedGuest {
    /// Fills the empty `file`, which is open for reading too, with a dump that only `owner` can
    /// read. The realm pauses for the last pages, and runs on whatever happens.
    pub fn dump<'a>(&self, owner: &'a Owner, file: &'a File) -> Result<Dump<'a>> {
        let name = &self.record.name;
        ensure!(self.record.realm, "{name} is an ordinary VM, and only a realm can be dumped");
        let challenge = new_challenge()?;
        let challenge = u64::from_le_bytes(*challenge.first_chunk().expect("it has 64 bytes"));
        self.export_to(owner, challenge, file).with_context(|| format!("cannot dump {name}"))?;

        let forged = || format!("the host's dump is not one of {name}");
        let dump = Dump::open(file, owner).with_context(forged)?;
        ensure!(dump.challenge() == challenge, "the host has served an older dump");
        ensure!(self.record.realm_name(owner).is_none_or(|known| known == dump.realm()), forged());
        // Otherwise the machine has another key, which only its monitor knows.
        if self.anchor().is_some_and(Anchor::secure_boot) && self.attached.trace.is_none() {
            ensure!(*dump.machine() == identity_in(&self.folder)?.transfer_key()?, forged());
        }
        Ok(dump)
    }

    fn export_to(&self, owner: &Owner, challenge: u64, file: &File) -> Result<()> {
        let purpose = Purpose::Dump { owner: owner.public_key(), challenge };
        let (mut export, header) = Export::begin(self.connect_vmm()?, purpose)?;
        let mut writer = Writer::new(BufWriter::new(file), &header, &[])?;
        let mut store = |part| {
            require_room(&self.record, file.metadata()?.len()).map_err(io::Error::other)?;
            writer.part(&part)
        };
        let mut passes = Vec::new();
        while is_worth_another_pass(&passes) {
            passes.push(export.pass(&mut store)?);
        }
        export.pause(&mut store)?;
        writer.finish(&export.hand_over()?)?;
        Ok(())
    }
}
