//! The RIM and the REMs, against values worked out here from the specification's byte offsets.

use alloc::vec;

use redoubt_abi::rmi::{Client as _, DataFlags, RealmParams, RecFlags, RecParams};
use redoubt_abi::rsi::Client as _;
use redoubt_abi::{Ipa, Pa};
use sha2::{Digest, Sha256, Sha512};
use zerocopy::IntoBytes;

use crate::arch::Smc;
use crate::check::{OK, pattern, patterned_page};
use crate::guest;
use crate::memory::{self, BLOCK, GIB, PAGE, Page, delegated, page_with};
use crate::realm::{self, FREE, READ_WRITE, Realm, UNPROTECTED};
use crate::rec::Rec;

/// A digest, padded with zeros.
type Measurement = [u64; 8];

/// A hash algorithm's number, and the size of its digests.
#[derive(Clone, Copy)]
struct Hash(u8, usize);

const SHA_256: Hash = Hash(0, 32);
const SHA_512: Hash = Hash(1, 64);

impl Hash {
    /// The hash of `size` bytes that are zero but for the `fields`.
    fn of(self, size: usize, fields: &[(usize, &[u8])]) -> Measurement {
        let (mut bytes, mut digest) = (vec![0; size], Measurement::default());
        for &(offset, field) in fields {
            bytes[offset..][..field.len()].copy_from_slice(field);
        }
        match self.0 {
            0 => digest[..4].as_mut_bytes().copy_from_slice(&Sha256::digest(bytes)),
            _ => digest.as_mut_bytes().copy_from_slice(&Sha512::digest(bytes)),
        }
        digest
    }
}

/// What a realm's RIM should be.
struct Rim {
    hash: Hash,
    value: Measurement,
}

impl Rim {
    /// B4.3.9.4.
    fn new(hash: Hash, params: &RealmParams) -> Self {
        let RealmParams { s2sz, num_bps, num_wps, .. } = *params;
        let fields: [(_, &[u8]); _] =
            [(0x8, &[s2sz]), (0x18, &[num_bps]), (0x20, &[num_wps]), (0x30, &[hash.0])];
        Self { hash, value: hash.of(0x1000, &fields) }
    }

    fn extend(&mut self, kind: u8, details: &[u64]) {
        let (length, rim) = (0x100_u64.to_le_bytes(), self.value.as_bytes());
        let fields = [(0, &[kind][..]), (0x8, &length), (0x10, rim), (0x50, details.as_bytes())];
        self.value = self.hash.of(0x100, &fields);
    }

    /// B4.3.1.4.
    fn data(&mut self, ipa: Ipa, measured: Option<Pa>) {
        let content =
            |page: Pa| self.hash.of(0x1000, &[(0, memory::read::<Page>(page.0).as_bytes())]);
        let content = measured.map(content).unwrap_or_default();
        self.extend(0, &[&[ipa.0, measured.is_some().into()][..], &content].concat());
    }

    /// B4.3.12.4.
    fn runnable_rec(&mut self, params: &RecParams) {
        let fields =
            [(0, &[1][..]), (0x200, params.pc.as_bytes()), (0x300, params.gprs.as_bytes())];
        self.extend(1, &self.hash.of(0x1000, &fields));
    }

    /// B4.3.18.4.
    fn ripas(&mut self, base: u64, entry_size: u64, entries: u64) {
        for start in (0..entries).map(|index| base + index * entry_size) {
            self.extend(2, &[start, start + entry_size]);
        }
    }
}

fn read(rec: &mut Rec, index: u64) -> Measurement {
    rec.call(move || Smc.measurement_read(index)).ok().unwrap()
}

fn check_rim(hash: Hash) {
    let mut params = realm::params();
    (params.hash_algo, params.num_bps, params.num_wps, params.rpv) = (hash.0, 3, 2, [7; 64]);
    let mut rim = Rim::new(hash, &params);
    // Padding is not measured.
    params.as_mut_bytes()[0x31..0x400].fill(0xff);
    let mut realm = Realm::create(params);
    let (rd, source) = (realm.rd, patterned_page(1));

    realm.add_data(FREE, source, DataFlags::MEASURE_CONTENT);
    rim.data(FREE, Some(source));
    realm.add_data(FREE + PAGE, source, DataFlags::empty());
    rim.data(FREE + PAGE, None);
    // The last call reaches less far than it asks.
    for (base, size, entries, excess) in
        [(4 * PAGE, PAGE, 3, 0), (2 * GIB, GIB, 1, 0), (BLOCK, BLOCK, 2, PAGE)]
    {
        let top = Ipa(base + size * entries);
        assert_eq!(Smc.rtt_init_ripas(rd, Ipa(base), top + excess).ok(), Ok(top));
        rim.ripas(base, size, entries);
    }
    let mut recs = [RecFlags::RUNNABLE, RecFlags::empty(), RecFlags::RUNNABLE].map(|flags| {
        let mut params = realm.rec_params(flags);
        params.gprs = pattern(params.mpidr);
        params.as_mut_bytes()[0x340..0x800].fill(0xff);
        if flags == RecFlags::RUNNABLE {
            rim.runnable_rec(&params);
        }
        realm.create_rec(&params)
    });

    // These leave no trace: unknown data, shared memory, destruction, and commands that fail.
    realm.back(FREE + 4 * PAGE);
    realm.share(UNPROTECTED, source, READ_WRITE);
    assert_eq!(Smc.data_destroy(rd, FREE + PAGE).status, OK);
    let mut bad_rec = realm.rec_params(RecFlags::RUNNABLE);
    bad_rec.mpidr = 0;
    let failures = [
        Smc.data_create(rd, delegated(1), FREE, source, DataFlags::MEASURE_CONTENT).status,
        Smc.data_create(rd, delegated(1), FREE + PAGE, delegated(1), DataFlags::empty()).status,
        Smc.rtt_init_ripas(rd, Ipa(8 * BLOCK), Ipa(8 * BLOCK + PAGE)).status,
        Smc.rec_create(rd, delegated(1), page_with(&bad_rec)).status,
    ];
    assert!(!failures.contains(&OK));

    realm.load_and_activate();
    guest::program().for_each(|page| rim.data(Ipa(page.0), None));
    realm.back(FREE + 5 * PAGE);
    for index in [0, 2] {
        recs[index].boot();
        assert_eq!(read(&mut recs[index], 0), rim.value);
    }
}

fn check_rems(hash: Hash) {
    let mut params = realm::params();
    params.hash_algo = hash.0;
    let mut realm = Realm::create(params);
    let mut reader = realm.add_rec(RecFlags::RUNNABLE);
    let mut writer = realm.boot();
    reader.boot();
    let mut expected = [read(&mut reader, 0), [0; 8], [0; 8], [0; 8], [0; 8]];
    for (index, size) in [(1, 64), (1, 32), (2, 0), (3, 1), (4, 63), (4, 9), (1, 33)] {
        let value: Measurement = pattern(size as u64);
        let reply = writer.call(move || Smc.measurement_extend(index as u64, size as u64, value));
        assert_eq!(reply.status, OK);
        let old = expected[index].as_bytes();
        let fields = [(0, &old[..hash.1]), (hash.1, &value.as_bytes()[..size])];
        expected[index] = hash.of(hash.1 + size, &fields);
        assert_eq!([0, 1, 2, 3, 4].map(|index| read(&mut reader, index)), expected);
    }
}

pub fn the_rim_is_as_specified_with_sha_256() {
    check_rim(SHA_256);
}

pub fn the_rim_is_as_specified_with_sha_512() {
    check_rim(SHA_512);
}

pub fn rems_start_at_zero_and_extend_with_sha_256() {
    check_rems(SHA_256);
}

pub fn rems_start_at_zero_and_extend_with_sha_512() {
    check_rems(SHA_512);
}
