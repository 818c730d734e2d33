//! A sealed realm on the fake machine, with a real TPM. The test plays its loader.

use std::cell::Cell;
use std::rc::Rc;

use ed25519_dalek::{Signer, SigningKey};
use redoubt_abi::call::Status;
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::{self, ASK_TPM, Header, INCOMPLETE, Operand, Seed};
use redoubt_abi::rmi::{Client, DataFlags, RecRun};
use redoubt_abi::ultra::{personalization, realm::ESM};
use redoubt_abi::{GRANULE_SIZE, Ipa, Pa, rsi};
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::Trap;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::harness::{Host, PAGE, realm_params, rec_params, smc, state};
use crate::swtpm::machine::Machine;

pub const SEED: Seed = [0x5e; 32];
pub const OPERAND: Ipa = Ipa(0);
pub const MESSAGE: Ipa = Ipa(PAGE);
const TAGS: Ipa = Ipa(2 * PAGE);
/// RAM that the host has yet to back.
pub const UNBACKED: Ipa = Ipa(3 * PAGE);
/// The encrypted pages. Each is filled with its number.
pub const EXTENTS: [(Ipa, usize); 2] = [(Ipa(100 * PAGE), 3), (Ipa(10 * PAGE), 67)];
pub const PAGES: usize = 70;

pub fn owner() -> SigningKey {
    SigningKey::from_bytes(&[1; 32])
}

/// A host whose machine has this `tpm`.
pub fn host_with(tpm: &Machine) -> Host {
    let host = Host::new();
    host.machine
        .storage_access
        .get_or_init(|| StorageAccess::read_from_bytes(tpm.access.as_bytes()).unwrap());
    host
}

/// A REC, and its run page.
#[derive(Clone, Copy)]
pub struct Rec(Pa, Pa);

impl Rec {
    /// Makes a call. Returns X0 to X8, or `None` if the REC exits first and will call again.
    fn call<const N: usize>(
        self,
        host: &Host,
        function: u32,
        arguments: [u64; N],
    ) -> Option<[u64; 9]> {
        let answer = Rc::new(Cell::new(None));
        let slot = answer.clone();
        host.script(move |realm| smc(realm, function, &arguments));
        host.script(move |realm| {
            slot.set(realm.context.x.first_chunk().copied());
            Trap::Irq
        });
        host.rec_enter(self.0, self.1).ok().unwrap();
        host.cpu.script.borrow_mut().clear();
        answer.get()
    }

    pub fn esm(self, host: &Host, message: Ipa, response_size: u64) -> Option<(Status, u64)> {
        self.call(host, ESM, [OPERAND.0, message.0, response_size]).map(|x| (Status(x[0]), x[1]))
    }
}

pub struct SealedRealm<'a> {
    host: &'a Host,
    tpm: &'a Machine,
    pub rd: Pa,
    pub recs: [Rec; 4],
    /// What its owner made. [`Self::load`] puts it in the realm.
    pub operand: Operand,
    response_size: u64,
    steps: usize,
}

impl<'a> SealedRealm<'a> {
    /// An active realm with [`owner`]'s image, which is ready to open.
    pub fn new(host: &'a Host, tpm: &'a Machine, vmid: u16) -> Self {
        Self::started_by(&owner(), host, tpm, vmid)
    }

    /// The same, in the name of `starter`.
    pub fn started_by(starter: &SigningKey, host: &'a Host, tpm: &'a Machine, vmid: u16) -> Self {
        let mut params = realm_params(host.delegated(), vmid);
        params.rpv = personalization(starter.verifying_key().as_bytes());
        let rd = host.realm_with(&params);
        let add = |ipa, flags, page: &Bytes| {
            host.data_create(rd, host.delegated(), ipa, host.holding(page), flags).ok().unwrap();
        };

        let mut header = Header::new(owner().verifying_key().to_bytes(), [2; 32]);
        let mut pages: Vec<Bytes> = (0..PAGES).map(|index| [index as u8; GRANULE_SIZE]).collect();
        let (first, second) = pages.as_flattened_mut().split_at_mut(EXTENTS[0].1 * GRANULE_SIZE);
        let mut tags = [0; GRANULE_SIZE];
        let mut regions = [(EXTENTS[0].0, first), (EXTENTS[1].0, second)];
        esm::seal(&SEED, &mut header, &mut regions, tags.as_chunks_mut().0);
        for (ipa, page) in encrypted().zip(&pages).chain([(TAGS, &tags)]) {
            add(ipa, DataFlags::MEASURE_CONTENT, page);
        }
        for ipa in [OPERAND, MESSAGE] {
            add(ipa, DataFlags::empty(), &[0; GRANULE_SIZE]);
        }
        host.rtt_init_ripas(rd, UNBACKED, UNBACKED + PAGE).ok().unwrap();
        let recs = [0, 1, 2, 3].map(|mpidr| {
            let (rec, params) =
                (host.delegated(), rec_params(mpidr, [(); 2].map(|()| host.delegated())));
            host.rec_create(rd, rec, host.holding(&params)).ok().unwrap();
            Rec(rec, host.holding(&RecRun::new_zeroed()))
        });
        host.realm_activate(rd).ok().unwrap();

        let rim = recs[0].call(host, rsi::MEASUREMENT_READ, [0]).unwrap();
        (header.tags, header.rim) = (TAGS.0.into(), rim[1..].as_bytes().try_into().unwrap());
        let operand = Operand::new(header, Some(tpm.lockbox(&SEED, &[tpm.pcr_6()])));
        let mut realm = Self { host, tpm, rd, recs, operand, response_size: 0, steps: 0 };
        realm.sign(&owner());
        tpm.flush();
        realm
    }

    /// Signs the operand, and loads it.
    pub fn sign(&mut self, signer: &SigningKey) {
        let header = &mut self.operand.header;
        header.owner = signer.verifying_key().to_bytes();
        header.signature = signer.sign(header.signed()).to_bytes();
        self.load();
    }

    pub fn load(&self) {
        self.with_page(OPERAND, |page| page.copy_from_slice(self.operand.as_bytes()));
    }

    /// Uses a page as the realm itself could.
    pub fn with_page<R>(&self, ipa: Ipa, access: impl FnOnce(&mut Bytes) -> R) -> R {
        let (_, _, data, _) = self.host.rtt_read_entry(self.rd, ipa, 3).ok().unwrap();
        self.host.inside(Pa(data), state::DATA, access)
    }

    pub fn descriptor(&self) -> Bytes {
        self.host.inside(self.rd, state::RD, |bytes| *bytes)
    }

    /// How many of the encrypted pages are in the clear.
    pub fn open_pages(&self) -> usize {
        let is_open = |&(ipa, index): &(Ipa, u8)| self.with_page(ipa, |page| *page == [index; _]);
        encrypted().zip(0..).filter(is_open).count()
    }

    /// Makes one call, each time from another REC, and asks the TPM if that is due.
    pub fn step(&mut self) -> Status {
        self.steps += 1;
        let rec = self.recs[self.steps % self.recs.len()];
        let (status, size) = rec.esm(self.host, MESSAGE, self.response_size).unwrap();
        self.response_size = 0;
        if status == ASK_TPM {
            self.response_size = self.with_page(MESSAGE, |page| {
                let response = self.tpm.chip.ask(&page[..size as usize]);
                page[..response.len()].copy_from_slice(&response);
                response.len() as u64
            });
        }
        status
    }

    /// Goes on until the monitor has the key, and has decrypted nothing yet.
    pub fn unlock(&mut self) {
        assert_eq!(self.step(), INCOMPLETE);
        (0..7).for_each(|_| assert_eq!(self.step(), ASK_TPM));
        assert_eq!(self.step(), INCOMPLETE);
    }

    pub fn finish(&mut self) -> Status {
        (0..20).map(|_| self.step()).find(|status| ![INCOMPLETE, ASK_TPM].contains(status)).unwrap()
    }
}

fn encrypted() -> impl Iterator<Item = Ipa> {
    EXTENTS
        .into_iter()
        .flat_map(|(base, pages)| (0..pages as u64).map(move |page| base + page * PAGE))
}
