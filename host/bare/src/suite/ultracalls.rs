//! Discovery, and the sealing key's refusals. Real keys are the machine suite's business.

use redoubt_abi::Ipa;
use redoubt_abi::call::Status;
use redoubt_abi::rmi::DataFlags;
use redoubt_abi::ultra::{self, ERROR_INPUT, ERROR_NOT_APPROVED, SealingFlags, host, realm};

use crate::arch::{Smc, status};
use crate::memory::{self, PAGE};
use crate::realm::{FREE, Realm, UNPROTECTED};

pub fn each_side_discovers_its_own_ultracalls() {
    let (_realm, mut rec) = Realm::running();
    let unused = *ultra::FUNCTIONS.end();
    let ranges = (host::GRANULE_DELEGATE_RANGE..=host::DATA_DESTROY_RANGE).map(|call| (call, 1, 0));
    for (function, for_host, for_realm) in ranges.chain([
        (host::DISCOVER, 1, 1),
        (realm::SEALING_KEY, 0, 1),
        (realm::ESM, 0, 1),
        (unused, 0, 0),
    ]) {
        let answer = |present| Ok((ultra::SIGNATURE, ultra::REVISION, present));
        assert_eq!(host::Client::discover(&Smc, function.into()).ok(), answer(for_host));
        let found = rec.call(move || realm::Client::discover(&Smc, function.into()));
        assert_eq!(found.ok(), answer(for_realm));
    }
    assert_eq!(status(realm::SEALING_KEY, [1]), Status::NOT_SUPPORTED);
    for function in (host::GRANULE_DELEGATE_RANGE..=host::DATA_DESTROY_RANGE).chain([unused]) {
        assert_eq!(rec.call(move || status(function, [])), Status::NOT_SUPPORTED);
    }
}

pub fn sealing_key_failure_conditions() {
    let mut realm = Realm::new();
    let approvals = memory::pages(1);
    // The second approval has a reserved bit set.
    memory::write64(approvals.0 + 128 + 96, 1);
    realm.add_data(FREE, approvals, DataFlags::empty());
    let mut rec = realm.boot();
    for (condition, flags, approval, expected) in [
        ("flags_valid", 2, FREE, ERROR_INPUT),
        ("flags_valid", 1 << 63 | 1, FREE, ERROR_INPUT),
        ("addr_align", 0, FREE + 64, ERROR_INPUT),
        ("addr_bound", 0, UNPROTECTED, ERROR_INPUT),
        ("addr_bound", 0, Ipa(PAGE.wrapping_neg()), ERROR_INPUT),
        ("approval_valid", 0, FREE + 128, ERROR_INPUT),
        ("owner", 0, FREE, ERROR_NOT_APPROVED),
    ] {
        let flags = SealingFlags::from_bits_retain(flags);
        let reply = rec.call(move || realm::Client::sealing_key(&Smc, flags, approval, [0; 4]));
        assert_eq!((reply.status, reply.results), (expected, [0; 4]), "{condition}");
    }
}

pub fn esm_opens_nothing_without_a_root_of_trust() {
    let mut realm = Realm::new();
    realm.add_data(FREE, memory::pages(1), DataFlags::empty());
    let reply = realm.boot().call(|| realm::Client::esm(&Smc, FREE, FREE, 0));
    assert_eq!(reply.status, ultra::ERROR_NO_ROOT_OF_TRUST);
}
