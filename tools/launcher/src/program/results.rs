//! A program's results: the output, which only its owner can read, and the bill, which anyone can check.

use std::{
    io::{self, BufReader, ErrorKind, Read},
    time::Duration,
};

use aes_gcm::{Aes256Gcm, KeyInit};
use anyhow::{Context, Result, anyhow, bail, ensure};
use redoubt_abi::ultra::OwnerKey;
use redoubt_identity::{Anchor, Hex, Owner, VendorKey};
use redoubt_program::{
    Block, Digest,
    package::Header,
    results::{self, END, Ending, Receipt, Record, Salt},
};
use redoubt_protocol::command::Pipe;
use redoubt_verifier::{Anchors, Expected, MAX_TOKEN_SIZE, Token};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};
use zeroize::Zeroizing;

use super::{package, sha256};

const MAGIC: [u8; 8] = *b"RDBTRSLT";
const FORMAT: u32 = 1;
const LONGEST_CERTIFICATE: u32 = 4096;
const CUT_OFF: &str = "they are cut off";

/// What the provider writes before the runtime's own words. The machine's certificate follows it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Preface {
    magic: [u8; 8],
    format: u32,
    certificate_size: u32,
    header: Header,
}

pub(super) fn preface(header: &Header, certificate: &str) -> Vec<u8> {
    let (certificate_size, header) = (certificate.len() as u32, header.clone());
    let preface = Preface { magic: MAGIC, format: FORMAT, certificate_size, header };
    [preface.as_bytes(), certificate.as_bytes()].concat()
}

/// What a machine has signed about one run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bill {
    /// Who has ordered the run, by signing its package.
    pub owner: OwnerKey,
    /// The machine's serial number.
    pub machine: Hex<16>,
    /// The session's ticket. A machine runs each once.
    pub ticket: u64,
    /// The SHA-256 of the package's header.
    pub package: Digest,
    /// The size of the realm's RAM.
    pub memory: u64,
    /// How many cycles the processor has spent in the realm.
    pub cycles: u64,
}

impl Bill {
    /// The processor runs at 1 GHz.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.cycles)
    }
}

/// Results that are being read. They may be of any size.
pub struct Results<R> {
    source: BufReader<R>,
    header: Header,
    certificate: String,
    salt: Salt,
}

impl<R: Read> Results<R> {
    /// Reads as far as the first block.
    pub fn new(source: R) -> Result<Self> {
        let mut source = BufReader::new(source);
        let mut preface = Preface::new_zeroed();
        let read = fill(&mut source, preface.as_mut_bytes());
        if preface.magic != MAGIC && read.as_ref().err().is_none_or(|it| !it.is::<io::Error>()) {
            bail!("they are not from `redoubt program run`");
        }
        read?;
        let Preface { format, certificate_size, header, .. } = preface;
        ensure!(format == FORMAT, "they have the format {format}, and only {FORMAT} is known");
        package::check(&header).context("their package's header is bad")?;
        ensure!(certificate_size <= LONGEST_CERTIFICATE, "they are damaged");
        let (mut certificate, mut salt) = (vec![0; certificate_size as usize], Salt::default());
        fill(&mut source, &mut certificate)?;
        fill(&mut source, &mut salt)?;
        Ok(Self { source, header, certificate: String::from_utf8_lossy(&certificate).into(), salt })
    }

    /// The SHA-256 of the header of the package that they claim to come from.
    pub fn package(&self) -> Digest {
        package::id(&self.header)
    }

    fn next_block(&mut self) -> Result<Option<Block>> {
        let mut block = Block::new_zeroed();
        fill(&mut self.source, block.address.as_mut_bytes())?;
        if block.address == END {
            return Ok(None);
        }
        fill(&mut self.source, &mut block.as_mut_bytes()[size_of::<u64>()..])?;
        Ok(Some(block))
    }

    /// Gives `take` the program's output in order, and returns how it ended. All that `take` gets
    /// is authentic, also if an error follows.
    pub fn open(
        mut self,
        owner: &Owner,
        mut take: impl FnMut(Pipe, &[u8]) -> Result<()>,
    ) -> Result<Ending> {
        ensure!(self.header.owner == owner.public_key(), "this key is not their owner's");
        let secret = super::results_secret(owner, &self.header.peer);
        let key = Zeroizing::new(results::block_key(sha256, &secret, &self.salt));
        let (cipher, mut text) = (Aes256Gcm::new((&*key).into()), Zeroizing::new(Vec::new()));
        for number in 0.. {
            let Some(mut block) = self.next_block()? else { break };
            ensure!(super::decrypt(&cipher, number, &mut block), "they have been changed");
            text.extend(block.text);
            let mut rest = &text[..];
            while let Ok((Record { kind, size }, after)) = Record::read_from_prefix(rest)
                && let Some((bytes, after)) = after.split_at_checked(size.into())
            {
                match kind {
                    Record::STDOUT => take(Pipe::Stdout, bytes)?,
                    Record::STDERR => take(Pipe::Stderr, bytes)?,
                    _ => return Ending::read_from_bytes(bytes).ok().context("they are malformed"),
                }
                rest = after;
            }
            let used = text.len() - rest.len();
            text.drain(..used);
        }
        bail!(CUT_OFF)
    }

    /// Checks that a machine of `vendor` made these very results, from the package that the owner
    /// signed and with the runtime that it names. This takes no key.
    pub fn bill(mut self, vendor: &VendorKey) -> Result<Bill> {
        let (machine, anchor) = Anchor::certified(&self.certificate, vendor)?;
        ensure!(machine.0 == self.header.machine, "the certificate is another machine's");
        let mut receipt = Receipt::new(sha256, &self.header, &self.salt);
        while let Some(block) = self.next_block()? {
            receipt.add(sha256, &block);
        }
        let mut token = Vec::new();
        self.source.by_ref().take(MAX_TOKEN_SIZE as u64 + 1).read_to_end(&mut token)?;
        let token = Token::parse(&token)?;

        let claimed: Receipt = transmute!(token.unverified_claims().realm.challenge);
        ensure!(claimed.chain == receipt.chain, "they have been changed since they were signed");
        receipt.cycles = claimed.cycles;
        let mut expected = Expected::new(receipt.challenge());
        expected.measurement = Some(self.header.rim.to_vec());
        expected.owner = Some(self.header.session().personalization());
        token.verify(&Anchors::from_json(Anchor::store(&[anchor]).as_bytes())?, &expected)?;
        let (package, Header { owner, ticket, memory, .. }) = (self.package(), self.header);
        Ok(Bill { owner, machine, ticket, package, memory, cycles: receipt.cycles })
    }
}

/// Fills as much of `bytes` as there is, and fails unless that is all.
fn fill(source: &mut impl Read, mut bytes: &mut [u8]) -> Result<()> {
    while !bytes.is_empty() {
        match source.read(bytes) {
            Ok(0) => return Err(anyhow!(CUT_OFF)),
            Ok(size) => bytes = &mut bytes[size..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
