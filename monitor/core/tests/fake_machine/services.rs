//! A realm's versions, measurements, configuration and tokens.

use redoubt_abi::call::Status;
use redoubt_abi::measurement::{HashAlgorithm::Sha256, Measurement};
use redoubt_abi::rmi::{self, Client as _, DataFlags};
use redoubt_abi::rsi::{self, ERROR_INPUT, ERROR_STATE, INCOMPLETE};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa, psci, smccc, ultra};
use redoubt_hal::granule::Bytes;
use zerocopy::IntoBytes;

use crate::guest::{EMPTY, Guest, UNBACKED};
use crate::harness::{Host, PAGE, realm_params, rec_params};

#[test]
fn each_interface_tells_its_version_and_knows_only_its_own_calls() {
    let host = Host::new();
    let guest = Guest::running(&host);
    assert_eq!(host.version(rmi::REVISION).ok(), Ok((rmi::REVISION, rmi::REVISION)));
    assert_eq!(guest.call(rsi::VERSION, &[rsi::REVISION]).unwrap()[..2], [rsi::REVISION; 2]);
    assert_eq!(guest.call(rsi::FEATURES, &[0]).unwrap()[0], 0);
    assert_eq!(guest.reply(psci::VERSION, &[]).0, psci::REVISION);
    assert_eq!(guest.reply(smccc::VERSION, &[]).0, Status(smccc::REVISION));
    assert_eq!(guest.reply(ultra::host::SLAUNCH, &[]).0, Status::NOT_SUPPORTED);

    let [signature, revision, present, ..] =
        guest.call(ultra::realm::DISCOVER, &[ultra::realm::ESM.into()]).unwrap();
    assert_eq!((signature, revision, present), (ultra::SIGNATURE, ultra::REVISION, 1));
    assert_eq!(host.discover(ultra::realm::ESM.into()).ok(), Ok((signature, revision, 0)));
}

#[test]
fn the_rim_has_every_step_of_building_a_realm() {
    let host = Host::new();
    let mut rim = Measurement::of_realm(Sha256, &realm_params(Pa(0), 0));
    rim.extend_rec(Sha256, &rec_params(0, []));
    for page in 0..UNBACKED.0 / PAGE {
        rim.extend_data(Sha256, Ipa(page * PAGE), DataFlags::empty(), &[0; _]);
    }
    rim.extend_ripas(Sha256, UNBACKED, EMPTY);
    assert_eq!(Guest::running(&host).measurement(0), rim);
}

#[test]
fn a_realm_extends_each_of_four_rems_and_never_the_rim() {
    let host = Host::new();
    let guest = Guest::running(&host);
    let extend = |index, size| guest.call(rsi::MEASUREMENT_EXTEND, &[index, size, 0x0201]).err();
    for index in 1..=4 {
        let mut rem = guest.measurement(index);
        assert_eq!((rem, extend(index, 2)), (Measurement::default(), None));
        rem.extend_rem(Sha256, &[1, 2]);
        assert_eq!(guest.measurement(index), rem);
    }
    assert_eq!([extend(0, 2), extend(5, 2), extend(1, 65)], [Some(ERROR_INPUT); 3]);
}

/// The status, and how many bytes the monitor has written to the first page.
fn fetch(guest: &Guest, offset: u64, size: u64) -> (Status, u64) {
    let (status, [written, ..]) = guest.reply(rsi::ATTESTATION_TOKEN_CONTINUE, &[0, offset, size]);
    (status, written)
}

#[test]
fn a_token_is_signed_between_interrupts_and_comes_in_any_pieces() {
    let host = Host::new();
    let guest = Guest::running_with(&host, |params| params.rpv = [b'P'; 64]);
    let begin = || guest.call(rsi::ATTESTATION_TOKEN_INIT, &[0x4343_4343_4343_4343; 8]).unwrap()[0];
    assert_eq!(fetch(&guest, 0, PAGE), (ERROR_STATE, 0));

    let size = begin();
    host.cpu.interruptions.set(1);
    assert_eq!(fetch(&guest, 0, PAGE), (INCOMPLETE, 0));
    assert_eq!(fetch(&guest, 0, 100), (INCOMPLETE, 100));
    host.cpu.interruptions.set(1);
    assert_eq!(fetch(&guest, 100, 7), (INCOMPLETE, 7), "it is signed only once");
    host.cpu.interruptions.set(0);
    assert_eq!(fetch(&guest, 107, 2000), (Status::SUCCESS, size - 107));
    assert_eq!(fetch(&guest, 0, PAGE), (ERROR_STATE, 0));

    let page: Bytes = guest.load(Ipa(0));
    let (token, rim) = (&page[..size as usize], guest.measurement(0));
    for claim in [&[b'C'; 64][..], &[b'P'; 64], &[b'K'; 107], &rim.as_bytes()[..32]] {
        assert!(token.windows(claim.len()).any(|bytes| bytes == claim), "{claim:x?}");
    }
    // The fake machine's signature is the digest, twice.
    let (first, second) = token.last_chunk::<96>().unwrap().split_at(48);
    assert!(first == second && first != [0; 48]);

    guest.store(Ipa(0), &[0_u8; 4096]);
    assert_eq!((begin(), fetch(&guest, 0, PAGE)), (size, (Status::SUCCESS, size)));
    assert_eq!(guest.load::<Bytes>(Ipa(0)), page);
}

#[test]
fn a_piece_of_a_token_stays_within_its_page() {
    let host = Host::new();
    let guest = Guest::running(&host);
    guest.call(rsi::ATTESTATION_TOKEN_INIT, &[]).unwrap();
    for (offset, size) in [(PAGE, 0), (0, PAGE + 1), (PAGE - 1, 3), (1, u64::MAX)] {
        assert_eq!(fetch(&guest, offset, size), (ERROR_INPUT, 0));
    }
    assert_eq!(fetch(&guest, PAGE - 1, 1), (INCOMPLETE, 1));
}
