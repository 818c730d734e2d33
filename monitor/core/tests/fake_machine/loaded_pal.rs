//! A PAL on the fake machine, which makes one call at a time.

use std::cell::Cell;
use std::rc::Rc;

use redoubt_abi::call::Status;
use redoubt_abi::pal::{self, ControlBlock, Event, Header, IMAGE_BASE};
use redoubt_abi::ultra::host::Client;
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::granule::Bytes;
use zerocopy::IntoBytes;

use crate::harness::{Host, PAGE, granule, smc, state};

pub const HEADER: Header = Header {
    magic: Header::MAGIC,
    format: Header::FORMAT,
    size: 40,
    entry: 32,
    work_pages: 1,
    stack_pages: 1,
    reserved: 0,
};
pub const VMID: u16 = 9;
pub const WORK_PAGE: Ipa = Ipa(IMAGE_BASE.0 + PAGE);

pub fn block() -> ControlBlock {
    ControlBlock::new(&HEADER, VMID)
}

pub fn file(header: &Header, code: u64) -> [u8; 40] {
    [header.as_bytes(), code.as_bytes()].concat().try_into().unwrap()
}

#[derive(Clone, Copy)]
pub struct LoadedPal<'a> {
    host: &'a Host,
    pub base: Pa,
}

impl<'a> LoadedPal<'a> {
    /// In the first granules. PALs with the same `code` have the same identity.
    pub fn new(host: &'a Host, code: u64) -> Self {
        Self::at(host, granule(0), &block(), &file(&HEADER, code))
    }

    pub fn at(host: &'a Host, base: Pa, block: &ControlBlock, file: &[u8; 40]) -> Self {
        host.write(base, block);
        host.write(base + ControlBlock::FILE_OFFSET, file);
        Self { host, base }
    }

    /// Launches or resumes it. Returns the event, its code and the sePCR.
    #[track_caller]
    pub fn run(&self) -> (Event, u64, u64) {
        let (event, code, sepcr) = self.host.slaunch(self.base).ok().unwrap();
        (Event::from_number(event).unwrap(), code, sepcr)
    }

    /// Makes a call, and yields. Returns X1 to X4.
    #[track_caller]
    pub fn call(&self, function: u32, arguments: &[u64]) -> Result<[u64; 4], Status> {
        let (reply, arguments) = (Rc::new(Cell::new([0; 5])), arguments.to_vec());
        let found = Rc::clone(&reply);
        self.host.script(move |pal| smc(pal, function, &arguments));
        self.host.script(move |pal| {
            found.set(*pal.context.x.first_chunk().unwrap());
            smc(pal, pal::SYIELD, &[0])
        });
        assert_eq!(self.run().0, Event::Yielded);
        let [status, results @ ..] = reply.get();
        if status == 0 { Ok(results) } else { Err(Status(status)) }
    }

    /// Ends it, and frees its sePCR.
    pub fn end(self) {
        self.host.script(|pal| smc(pal, pal::SFREE, &[0]));
        self.host.sepcr_free(self.run().2).ok().unwrap();
    }

    /// The granule of a page of its file, or of a work page.
    pub fn granule(&self, page: Ipa) -> Pa {
        self.base + ControlBlock::FILE_OFFSET + (page.0 - IMAGE_BASE.0)
    }

    /// Uses its work page, as it could itself.
    pub fn work<R>(&self, access: impl FnOnce(&mut Bytes) -> R) -> R {
        self.run();
        self.host.inside(self.granule(WORK_PAGE), state::DATA, access)
    }
}
