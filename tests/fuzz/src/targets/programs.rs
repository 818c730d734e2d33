//! Encrypted programs: an ELF file, a package and its cargo from an owner who signs anything, and
//! results from a runtime that encrypts anything.

use std::sync::LazyLock;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use redoubt_abi::movable::nonce;
use redoubt_identity::Owner;
use redoubt_launcher::{Executable, Package, Results};
use redoubt_program::cargo::{ADDRESSES, Cargo, Manifest, Node, STACK, Span};
use redoubt_program::package::Header;
use redoubt_program::results::{END, Record, block_key};
use redoubt_program::{Block, Digest, PAGE};
use sha2::{Digest as _, Sha256};
use zerocopy::{FromZeros, IntoBytes};

use crate::input::{Input, padded};

/// Each input starts with the index of its reader.
const READERS: [fn(&[u8]) -> bool; 4] = [elf, package, cargo, results];

static OWNER: LazyLock<Owner> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    Owner::open(Some(&folder.path().join("key"))).unwrap()
});

pub fn seeds() -> Vec<Vec<u8>> {
    let mut elf = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\xb7\0\x01\0\0\0".to_vec();
    elf.extend([0x40_0080_u64, 64, 0, 56 << 48 | 64 << 32, 2].as_bytes());
    elf.extend([5_u64 << 32 | 1, 0, 0x40_0000, 0, 0xb0, 0xb0, 0].as_bytes());
    elf.extend([6_u64 << 32 | 1, 0xa0, 0x40_10a0, 0, 0x10, 0x1000, 0].as_bytes());

    let span = |start, length| Span { start, length };
    let node = |mode, name, content| Node { mode, parent: Node::ROOT, name, content };
    let nodes = [
        node(Node::FILE, span(0, 0), span(0, 2)),
        node(Node::FOLDER, span(0, 0), span(2, 1)),
        node(Node::FILE, span(2, 1), span(0, 2)),
    ];
    let manifest = Manifest { nodes: 3, ..Manifest::new_zeroed() };
    let cargo = [manifest.as_bytes(), nodes.as_bytes(), b"hia/./../a"].concat();

    let record =
        |kind, bytes: &[u8]| [Record { kind, size: bytes.len() as u16 }.as_bytes(), bytes].concat();
    let records = [record(Record::STDOUT, b"output"), record(Record::ENDING, &[0; 16])].concat();
    let header = header();
    let seeds = (0..).zip([&elf, header.as_bytes(), &cargo, &records]);
    seeds.map(|(index, seed)| [&[index], seed].concat()).collect()
}

pub fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    input.one_of(&READERS)(input.0)
}

fn elf(file: &[u8]) -> bool {
    let Ok(program) = Executable::parse(file) else { return false };
    let mut free = ADDRESSES.start;
    for region in program.regions() {
        assert!(free <= region.start && region.start < region.end && region.end <= STACK.start);
        free = region.end;
    }
    true
}

fn header() -> Header {
    Header { magic: Header::MAGIC, format: Header::FORMAT, ..Header::new_zeroed() }
}

fn signed(mut header: Header) -> Header {
    header.owner = OWNER.public_key();
    header.signature = OWNER.sign(header.signed());
    header
}

fn sha256(head: &[u8], tail: &[u8]) -> Digest {
    Sha256::new().chain_update(head).chain_update(tail).finalize().into()
}

fn package(bytes: &[u8]) -> bool {
    let _ = (Package::from_bytes(bytes.to_vec()), Results::new(bytes));
    let mut input = Input(bytes);
    let content = [signed(input.take()).as_bytes(), input.0].concat();
    Package::from_bytes([&content[..], &sha256(&content, &[])].concat()).is_ok()
}

fn cargo(bytes: &[u8]) -> bool {
    // The runtime has it in whole pages.
    let page: [u64; 512] = padded(bytes);
    let Some(Cargo { manifest, tree, .. }) = Cargo::parse(page.as_bytes()) else { return false };
    for index in 0..manifest.nodes as u32 {
        let _ = (tree.content(index), tree.name(tree.node(index).parent));
        for path in [tree.name(index), bytes.last_chunk::<7>().map_or(bytes, |end| end)] {
            let _ = tree.find(index, path).map(|found| tree.node(found));
        }
    }
    true
}

fn results(plaintext: &[u8]) -> bool {
    static HEADER: LazyLock<Header> = LazyLock::new(|| signed(header()));
    let (secret, salt) =
        (OWNER.derive_key(&[b"program results\0", &HEADER.peer[..]].concat()), [0; 32]);
    let cipher = Aes256Gcm::new(&block_key(sha256, &secret, &salt).into());
    let mut file = [b"RDBTRSLT", [1_u32, 0].as_bytes(), HEADER.as_bytes(), &salt].concat();
    for (number, text) in (0..).zip(plaintext.chunks(PAGE as usize)) {
        let (address, mut text) = (number * PAGE, padded::<[u8; PAGE as usize]>(text));
        let tag = cipher.encrypt_inout_detached(
            &nonce(number).into(),
            address.as_bytes(),
            (&mut text[..]).into(),
        );
        file.extend(Block { address, text, tag: tag.unwrap().into() }.as_bytes());
    }
    file.extend(END.as_bytes());
    Results::new(&file[..]).unwrap().open(&OWNER, |_, _| Ok(())).is_ok()
}
