//! What a guest boots from, and handing that to the host.

use std::os::unix::net::UnixStream;

use anyhow::Result;
use redoubt_abi::ultra::personalization;
use redoubt_protocol::host::{self, DiskId, GuestId, SealedSpec};

use crate::{Machine, Owner, prepare::Ingredients, program::Loadable, sealed::Sealed};

pub(crate) enum Boot {
    Plain(Box<Ingredients>),
    Sealed(Box<Sealed>),
    Program(Box<Loadable>),
}

impl Boot {
    pub fn cpus(&self) -> u32 {
        match self {
            Self::Plain(plain) => plain.spec.cpus,
            Self::Sealed(sealed) => sealed.image.plan().cpus(),
            Self::Program(_) => 1,
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Plain(plain) => plain.spec.memory,
            Self::Sealed(sealed) => sealed.image.plan().memory(),
            Self::Program(program) => program.memory(),
        }
    }

    pub fn has_agent(&self) -> bool {
        match self {
            Self::Plain(plain) => plain.has_agent,
            Self::Sealed(sealed) => sealed.image.manifest().agent,
            Self::Program(_) => false,
        }
    }

    pub fn is_movable(&self) -> bool {
        match self {
            Self::Plain(plain) => plain.spec.is_movable(),
            Self::Sealed(sealed) => sealed.image.plan().is_movable(),
            Self::Program(_) => false,
        }
    }

    /// How many bytes the host is sent.
    pub fn size(&self) -> u64 {
        match self {
            Self::Plain(plain) => (plain.kernel.image().len() + plain.initrd.len()) as u64,
            Self::Sealed(sealed) => sealed.image.plan().as_bytes().len() as u64,
            Self::Program(program) => program.size(),
        }
    }

    /// Has the host start the guest, which lasts as long as the stream.
    pub fn start(
        self,
        machine: &Machine,
        owner: &Owner,
        disks: Vec<DiskId>,
    ) -> Result<(UnixStream, GuestId)> {
        match self {
            Self::Plain(plain) => {
                let Ingredients { mut spec, cpu, kernel, initrd, .. } = *plain;
                spec.disks = disks;
                if let Some(realm) = &mut spec.realm {
                    realm.personalization = owner.personalization();
                }
                machine
                    .request(|stream| host::start_with(stream, spec, cpu, kernel.image(), &initrd))
            }
            Self::Sealed(sealed) => {
                let personalization = personalization(&sealed.image.owner());
                let plan = sealed.into_plan_for(machine)?;
                let (memory, movable) = (plan.memory(), plan.is_movable());
                let spec = SealedSpec { memory, personalization, disks, movable };
                machine.request(|stream| host::start_sealed(stream, spec, plan.as_bytes()))
            }
            Self::Program(program) => program.start(machine),
        }
    }
}
