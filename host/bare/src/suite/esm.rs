//! `ESM` with hostile arguments. These tests get a machine with a root of trust and a TPM.
//!
//! Images that open are the machine suite's business.

use redoubt_abi::Ipa;
use redoubt_abi::call::Status;
use redoubt_abi::esm::{Extent, Failure, Header, MAX_PAGES, Operand};
use redoubt_abi::rmi::DataFlags;
use redoubt_abi::ultra::ERROR_INPUT;
use redoubt_abi::ultra::realm::Client;
use zerocopy::IntoBytes;

use crate::arch::Smc;
use crate::check::{assert_missing_page, is_wiped};
use crate::memory::{PAGE, page_with};
use crate::realm::{FREE, READ_WRITE, Realm, UNPROTECTED};
use crate::rec::Rec;

const MESSAGE: Ipa = Ipa(FREE.0 + PAGE);

/// It is well formed, and nobody has signed it.
fn operand() -> Operand {
    Operand::new(Header::new([1; 32], [2; 32]), None)
}

fn esm(rec: &mut Rec, operand: Ipa, response_size: u64) -> Status {
    let reply = rec.call(move || Smc.esm(operand, MESSAGE, response_size));
    assert_eq!(reply.results, 0);
    reply.status
}

pub fn a_bad_argument_is_refused_and_has_no_effect() {
    let mut realm = Realm::new();
    realm.add_data(FREE, page_with(&operand()), DataFlags::empty());
    realm.share(UNPROTECTED, page_with(&operand()), READ_WRITE);
    let mut rec = realm.boot();
    for (condition, operand, response_size) in [
        ("addr_align", FREE + 8, 0),
        ("addr_align", FREE + PAGE / 2, 0),
        ("addr_bound", UNPROTECTED, 0),
        ("addr_bound", Ipa(PAGE.wrapping_neg()), 0),
        ("addr_empty", FREE + 2 * PAGE, 0),
        ("response_size", FREE, 1),
        ("response_size", FREE, u64::MAX),
    ] {
        assert_eq!(esm(&mut rec, operand, response_size), ERROR_INPUT, "{condition}");
    }
    assert!(!rec.call(|| is_wiped(FREE.0)));
    assert_eq!(esm(&mut rec, FREE, 0), Failure::Signature.status());
    assert!(rec.call(|| is_wiped(FREE.0)));
}

pub fn a_missing_operand_is_asked_of_the_host_and_a_refusal_is_final() {
    let mut realm = Realm::new();
    realm.declare_ram(FREE, 1);
    realm.add_data(MESSAGE, page_with(&operand()), DataFlags::empty());
    let mut rec = realm.boot();
    let (job, exit) = rec.until_exit(|| Smc.esm(FREE, MESSAGE, 0).status);
    assert_missing_page(&exit, FREE);
    realm.back(FREE);
    assert_eq!(rec.finish(job), Failure::MalformedOperand.status());
    assert_eq!(esm(&mut rec, MESSAGE, 0), Failure::MalformedOperand.status());
}

pub fn a_hostile_operand_is_refused_with_its_cause() {
    fn extent(address: u64, pages: u64) -> Extent {
        Extent { address: address.into(), pages: pages.into() }
    }
    let malformed = Failure::MalformedOperand;
    let cases: [(fn(&mut Header), _); _] = [
        (|header| header.as_mut_bytes().fill(0xff), malformed),
        (|header| header.format += 1, Failure::Unsupported),
        (|header| header.requires += 2, Failure::Unsupported),
        (|header| header.extents[0] = extent(1 << 30, MAX_PAGES + 1), malformed),
        (|header| header.extents = [extent(1 << 30, 1 << 62); _], malformed),
        (|header| header.extents[3] = extent(PAGE.wrapping_neg(), 1), malformed),
        (|header| header.extents = [extent(1 << 30, 1); _], malformed),
        (|header| header.extents[0] = extent(1 << 30, MAX_PAGES), Failure::Signature),
        // A key of low order, for which a lax verifier takes this as a signature of anything.
        (|header| (header.owner, header.signature[0]) = (identity_point(), 1), Failure::Signature),
    ];
    for (number, (change, failure)) in cases.into_iter().enumerate() {
        let mut operand = operand();
        change(&mut operand.header);
        let mut realm = Realm::new();
        realm.add_data(FREE, page_with(&operand), DataFlags::empty());
        assert_eq!(esm(&mut realm.boot(), FREE, 0), failure.status(), "case {number}");
    }
}

fn identity_point() -> [u8; 32] {
    core::array::from_fn(|index| (index == 0).into())
}
