//! Opens a realm's dump with its owner's key, and makes a core file of it.
//!
//! `docs/dumps.md` is the manual.

#![forbid(unsafe_code)]

mod core_file;
mod cpu;
mod ram;
mod records;
mod survey;
mod tables;

use std::fs::File;

use anyhow::{Context, Result};
use redoubt_abi::movable::Name;
use redoubt_abi::movable::transfer::{Header, Label, TransferKey};
use redoubt_identity::Owner;

use self::{core_file::CoreFile, records::Records, survey::Survey};

/// A dump, every byte of which has been checked.
pub struct Dump<'a> {
    file: &'a File,
    owner: &'a Owner,
    header: Header,
    survey: Survey,
}

impl<'a> Dump<'a> {
    /// Reads all of `file`.
    pub fn open(file: &'a File, owner: &'a Owner) -> Result<Self> {
        let (records, header) = Records::open(file, owner)?;
        let mut survey = Survey::default();
        records.each(|label, record| survey.take(&header.shape, label, record))?;
        Ok(Self { file, owner, header, survey })
    }

    /// The transfer key of the machine that made it. Only that key's holder could.
    pub fn machine(&self) -> &TransferKey {
        &self.header.source
    }

    /// The name that its maker gives the realm.
    pub fn realm(&self) -> Name {
        self.header.realm()
    }

    /// What it was asked for with, and so a sign of when.
    pub fn challenge(&self) -> u64 {
        self.header.ticket
    }

    /// The size of the realm's private RAM.
    pub fn memory(&self) -> u64 {
        self.survey.ram.size()
    }

    /// Where each CPU was.
    pub fn program_counters(&self) -> impl Iterator<Item = u64> {
        self.survey.cpus.iter().map(|cpu| cpu.pc)
    }

    /// Fills the empty `file`, which is open for reading too, with an ELF core file. It has the
    /// virtual addresses that `cpu` saw.
    pub fn write_core(&self, file: &File, cpu: usize) -> Result<()> {
        let Survey { cpus, ram, used, .. } = &self.survey;
        let cpu = cpus.get(cpu).with_context(|| format!("its CPUs are 0 to {}", cpus.len() - 1))?;
        let core = CoreFile::begin(file, ram)?;
        Records::open(self.file, self.owner)?.0.each(|label, page| match label {
            // The realm may have given a page up after it was copied.
            Label::Page(ipa) if used.offset_of(ipa).is_some() => core.write_page(ipa, page),
            _ => Ok(()),
        })?;
        core.finish(cpus, cpu)
    }
}
