//! Which tables fold into a block.

use redoubt_abi::rmi::{Client as _, Handler};
use redoubt_abi::ultra::realm::CONSENT;
use redoubt_abi::{Ipa, rsi};

use crate::guest::Guest;
use crate::harness::{Host, PAGE, condition, granule};
use crate::site::{Export, Site, VENDOR};

const BLOCK: Ipa = Ipa(512 * PAGE);
const ALIGNED: u64 = 1024;

/// A running guest whose [`BLOCK`] has the granules from the `first` on.
fn guest_with_pages(host: &Host, first: u64) -> Guest<'_> {
    let guest @ Guest { rd, .. } = Guest::new(host, |_| {});
    guest.add_tables(BLOCK);
    host.rtt_init_ripas(rd, BLOCK, BLOCK + BLOCK.0).ok().unwrap();
    for index in 0..512 {
        host.granule_delegate(granule(first + index)).ok().unwrap();
        host.data_create_unknown(rd, granule(first + index), BLOCK + index * PAGE).ok().unwrap();
    }
    guest.start()
}

fn fold(guest: &Guest) -> &'static str {
    condition(guest.host.rmm().rtt_fold(guest.rd, BLOCK, 3))
}

#[test]
fn a_call_finds_its_page_in_a_block() {
    let host = Host::new();
    let guest = guest_with_pages(&host, ALIGNED);
    assert_eq!(fold(&guest), "success");
    guest.call(rsi::REALM_CONFIG, &[BLOCK.0 + 3 * PAGE]).unwrap();
    guest.add_tables(BLOCK);
    assert_eq!([2, 3, 4].map(|index| guest.load::<u64>(BLOCK + index * PAGE)), [0, 39, 0]);
}

/// The hardware would ignore the low bits, and so map a granule that is not the realm's.
#[test]
fn pages_in_a_row_make_no_block_unless_the_first_is_aligned() {
    assert_eq!(fold(&guest_with_pages(&Host::new(), ALIGNED + 1)), "rtt_homo");
}

#[test]
fn pages_fold_whichever_of_them_an_export_has_marked() {
    let site = Site::new(10, VENDOR);
    let guest = guest_with_pages(&site.host, ALIGNED);
    guest.call(CONSENT, &[]).unwrap();
    assert!(Export::suspend(&guest).pass().contains(&(BLOCK.0 / PAGE)));
    // This write takes one mark away.
    guest.call(rsi::REALM_CONFIG, &[BLOCK.0 + 3 * PAGE]).unwrap();
    assert_eq!(fold(&guest), "success");
}

#[test]
fn shared_memory_folds_only_into_an_aligned_block_of_a_gibibyte_at_most() {
    const SHARED: Ipa = Ipa(1 << 47);
    for (level, first, expected) in
        [(3, 0, "success"), (3, 1, "rtt_homo"), (2, 0, "success"), (1, 0, "rtt_homo")]
    {
        let (host, span) = (Host::new(), PAGE << (9 * (3 - level)));
        let rd = Guest::new(&host, |params| (params.s2sz, params.rtt_level_start) = (48, 0)).rd;
        for table in 1..=level {
            host.rtt_create(rd, host.delegated(), SHARED, table).ok().unwrap();
        }
        for index in 0..512 {
            let descriptor = ((first + index) * span) | 0xd8;
            host.rtt_map_unprotected(rd, SHARED + index * span, level, descriptor).ok().unwrap();
        }
        assert_eq!(condition(host.rmm().rtt_fold(rd, SHARED, level)), expected, "{level} {first}");
    }
}
