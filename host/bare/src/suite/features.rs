//! A realm's ID registers show exactly what it has, and the rest is undefined.

use redoubt_abi::rmi::RealmFlags;

use crate::fault::{Fault, class};
use crate::realm::{Realm, params};
use crate::rec::Rec;

/// A feature of the CPU.
struct Feature {
    name: &'static str,
    /// Its field of an ID register.
    shown: fn() -> u64,
    /// An instruction that exists only with it.
    used: fn() -> Result<u64, Fault>,
}

macro_rules! feature {
    ($name:literal, $register:literal >> $shift:literal, $instruction:literal) => {
        Feature {
            name: $name,
            shown: || mrs!($register) >> $shift & 0xf,
            used: || attempt!($instruction),
        }
    };
}

const SVE: Feature = feature!("SVE", "id_aa64pfr0_el1" >> 32, ".arch_extension sve\n rdvl x0, #1");
const SVE2: Feature =
    feature!("SVE2", "s3_0_c0_c4_4" >> 0, ".arch_extension sve2\n mul z0.b, z0.b, z1.b");
const MOPS: Feature =
    feature!("MOPS", "s3_0_c0_c6_2" >> 16, ".arch_extension mops\n setp [x0]!, x1!, xzr");
const PMU: Feature = feature!("the PMU", "id_aa64dfr0_el1" >> 8, "mrs x0, pmccntr_el0");
const PAUTH: Feature = feature!("PAuth", "id_aa64isar1_el1" >> 8, "mrs x0, s3_0_c2_c1_0");
const WFXT: Feature = feature!("WFxT", "s3_0_c0_c6_2" >> 0, ".arch_extension wfxt\n wfit x0");

/// The CPU has these, and no realm does.
const WITHHELD: [Feature; 5] = [
    feature!("RAS", "id_aa64pfr0_el1" >> 28, "mrs x0, s3_0_c5_c3_0"),
    feature!("LORegions", "id_aa64mmfr1_el1" >> 16, "mrs x0, s3_0_c10_c4_3"),
    feature!("nested virtualization", "id_aa64mmfr2_el1" >> 24, "mrs x0, vttbr_el2"),
    feature!("fine-grained traps", "id_aa64mmfr0_el1" >> 56, "mrs x0, s3_4_c1_c1_4"),
    // CSV2 is 2 or more with them.
    Feature {
        name: "context numbers",
        shown: || mrs!("id_aa64pfr0_el1") >> 57 & 7,
        used: || attempt!("mrs x0, s3_0_c13_c0_7"),
    },
];

fn rec_with(flags: RealmFlags) -> Rec {
    let mut params = params();
    params.flags = flags;
    let mut rec = Realm::create(params).boot();
    // The realm's own traps would come first.
    rec.call(|| msr!("cpacr_el1", 3 << 20 | 3 << 16));
    rec
}

#[track_caller]
fn assert_has(rec: &mut Rec, feature: &Feature, expected: bool) {
    let Feature { name, shown, used } = *feature;
    assert!(shown() != 0 && used().is_ok(), "the host lacks {name}");
    assert_eq!(rec.call(shown) != 0, expected, "{name} in the ID register");
    let outcome = if expected { Ok(()) } else { Err(class::UNKNOWN) };
    assert_eq!(rec.call(used).map(drop).map_err(Fault::class), outcome, "using {name}");
}

pub fn a_realm_has_exactly_the_features_that_its_host_chose() {
    for flags in (0..8).map(RealmFlags::from_bits_retain) {
        let mut rec = rec_with(flags);
        assert_has(&mut rec, &SVE, flags.contains(RealmFlags::SVE));
        assert_has(&mut rec, &SVE2, flags.contains(RealmFlags::SVE));
        assert_has(&mut rec, &PMU, flags.contains(RealmFlags::PMU));
        assert_has(&mut rec, &MOPS, true);
        assert_has(&mut rec, &PAUTH, true);
        assert_has(&mut rec, &WFXT, true);
        WITHHELD.iter().for_each(|feature| assert_has(&mut rec, feature, false));

        // The width of physical addresses, and what 4 KiB granules can do.
        let addresses = rec.call(|| [0, 28].map(|shift| mrs!("id_aa64mmfr0_el1") >> shift & 0xf));
        assert_eq!(addresses, if flags.contains(RealmFlags::LPA2) { [6, 1] } else { [5, 0] });
    }
}

pub fn sve_stays_undefined_in_a_run_that_has_used_simd() {
    let mut rec = rec_with(RealmFlags::empty());
    let outcome = rec.call(|| {
        attempt!(".arch_extension fp\n fmov d0, x0").unwrap();
        [(SVE.used)(), attempt!("mrs x0, s3_0_c1_c2_0")].map(|used| used.map_err(Fault::class))
    });
    assert_eq!(outcome, [Err(class::UNKNOWN); 2]);
}
