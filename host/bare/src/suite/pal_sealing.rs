//! A PAL's sealed data. These tests get a machine with a root of trust and a TPM.

use redoubt_abi::Pa;
use redoubt_abi::call::Status;
use redoubt_abi::pal::{Client as _, ERROR_NOT_SEALED_HERE, ERROR_STALE, SealFlags, Sealed};
use redoubt_abi::rsi::ERROR_STATE;
use redoubt_abi::ultra::ERROR_INPUT;
use redoubt_abi::ultra::host::Client as _;
use zerocopy::{IntoBytes, transmute};

use crate::arch::Smc;
use crate::check::{OK, is_wiped};
use crate::memory::{PAGE, granules, read, write};
use crate::pal::{Pal, TRAY, WORK};
use crate::platform::{self, LASTING_RAM};

const PLAIN: SealFlags = SealFlags::empty();
const FRESH: SealFlags = SealFlags::FRESH;

/// A sealed word, after its header.
type Blob = [u64; 9];

fn seal(pal: &Pal, secret: u64, flags: SealFlags) -> Blob {
    pal.put(WORK + 64, &secret);
    pal.seal(WORK, 8, flags).ok().unwrap();
    pal.get(WORK)
}

fn unseal(pal: &Pal, blob: &Blob, flags: SealFlags) -> Result<u64, Status> {
    pal.put(WORK, blob);
    let (size, page) = (pal.unseal(WORK, flags).ok(), pal.get::<Blob>(WORK));
    assert!(size == Ok(8) || page == *blob, "the refusal has changed the page");
    size.map(|_| page[8])
}

/// What another run of the same PAL makes of `blob`.
fn unseal_anew(blob: &Blob, flags: SealFlags) -> Result<u64, Status> {
    let pal = Pal::running();
    let secret = unseal(&pal, blob, flags);
    pal.discard();
    secret
}

pub fn sealed_data_opens_with_any_sepcr_but_not_after_one_changed_byte() {
    let pal = Pal::running();
    let blob = seal(&pal, 7, PLAIN);
    assert!(blob[8] != 7 && blob[8] != seal(&pal, 7, PLAIN)[8]);
    assert_eq!(unseal_anew(&blob, PLAIN), Ok(7));

    let changes: [fn(&mut Pal); 2] = [
        |pal| *pal.body.last_mut().unwrap() ^= 1,
        |pal| (pal.header.work_pages, pal.header.stack_pages) = (1, 2),
    ];
    for change in changes {
        let mut changed = Pal::new();
        change(&mut changed);
        assert_eq!(unseal(&changed.start(), &blob, PLAIN), Err(ERROR_NOT_SEALED_HERE));
    }
    for index in 0..size_of::<Blob>() {
        let mut changed = blob;
        changed.as_mut_bytes()[index] ^= 0x80;
        assert_eq!(unseal(&pal, &changed, PLAIN), Err(ERROR_NOT_SEALED_HERE), "byte {index}");
    }

    let most = Sealed::MAX_SIZE as u64;
    for size in [0, most] {
        pal.seal(WORK, size, PLAIN).ok().unwrap();
        assert_eq!(pal.unseal(WORK, PLAIN).ok(), Ok(size));
    }
    let unknown = SealFlags::from_bits_retain(2);
    for (page, size, flags) in
        [(WORK, most + 1, PLAIN), (WORK, u64::MAX, PLAIN), (WORK, 8, unknown), (TRAY, 8, PLAIN)]
    {
        assert_eq!(pal.seal(page, size, flags).status, ERROR_INPUT);
    }
}

pub fn a_replayed_or_forked_state_is_refused_and_no_crash_loses_the_latest() {
    let pal = Pal::running();
    assert_eq!(pal.commit().status, ERROR_STATE);
    let (plain, first) = (seal(&pal, 0, PLAIN), seal(&pal, 1, FRESH));
    pal.commit().ok().unwrap();
    assert_eq!(unseal_anew(&plain, FRESH), Err(ERROR_NOT_SEALED_HERE));
    assert_eq!(unseal_anew(&first, PLAIN), Err(ERROR_NOT_SEALED_HERE));

    // A crash before the host has stored the next state, and then one after that.
    let lost = seal(&pal, 2, FRESH);
    assert_eq!(unseal_anew(&first, FRESH), Ok(1));
    let stored = seal(&pal, 3, FRESH);
    pal.discard();
    assert_eq!(unseal_anew(&stored, FRESH), Ok(3));
    assert_eq!([first, lost].map(|blob| unseal_anew(&blob, FRESH)), [Err(ERROR_STALE); 2]);

    let twins = [Pal::running(), Pal::running()];
    twins.iter().for_each(|twin| assert_eq!(unseal(twin, &stored, FRESH), Ok(3)));
    let forks = [seal(&twins[0], 4, FRESH), seal(&twins[1], 5, FRESH)];
    assert_eq!(twins.each_ref().map(|twin| twin.commit().status), [OK, ERROR_STALE]);
    assert_eq!(forks.map(|blob| unseal_anew(&blob, FRESH)), [Ok(4), Err(ERROR_STALE)]);

    // Having the slot forgotten, and a new one made, brings none of them back.
    let identity = transmute!(pal.identity());
    assert_eq!(Smc.pal_state_owner(0).ok(), Ok(identity));
    Smc.pal_state_forget(identity).ok().unwrap();
    assert_eq!(Smc.pal_state_owner(0).ok(), Ok([0; 4]));
    let anew = seal(&Pal::running(), 6, FRESH);
    assert_eq!([first, forks[0]].map(|blob| unseal_anew(&blob, FRESH)), [Err(ERROR_STALE); 2]);
    assert_eq!(unseal_anew(&anew, FRESH), Ok(6));
    // The control: what is not fresh can be replayed.
    assert_eq!(unseal_anew(&plain, PLAIN), Ok(0));
}

pub fn a_reset_wipes_a_pal_and_keeps_its_sealed_data_and_its_latest_state() {
    const KEPT: u64 = LASTING_RAM + PAGE;
    if !platform::was_reset() {
        let pal = Pal::running();
        let commit = |secret| (seal(&pal, secret, FRESH), pal.commit().ok().unwrap()).0;
        write(KEPT, &[seal(&pal, 1, PLAIN), commit(2), commit(3)]);
        write(KEPT + PAGE, &[pal.base.0, pal.block.pages]);
        platform::reset();
    }
    let [base, pages]: [u64; 2] = read(KEPT + PAGE);
    assert!(granules(Pa(base), pages).all(|page| is_wiped(page.0)));
    let [plain, old, latest]: [Blob; 3] = read(KEPT);
    assert_eq!(unseal_anew(&plain, PLAIN), Ok(1));
    assert_eq!([old, latest].map(|blob| unseal_anew(&blob, FRESH)), [Err(ERROR_STALE), Ok(3)]);
}

pub mod slow {
    use super::*;
    use crate::pal::Routine;
    use crate::tpm::sealing::StorageKey;

    /// The most that a TPM seals.
    const SIZE: usize = 128;

    /// Prints the time of one of the `count` seals that `work` makes, after a run to warm up.
    fn time(way: &str, count: u64, work: impl Fn(u64)) {
        work(count / 10);
        let start = mrs!("cntpct_el0");
        work(count);
        let nanoseconds = (mrs!("cntpct_el0") - start) * 1_000_000_000 / mrs!("cntfrq_el0");
        println!("nanoseconds to seal {way}: {}", nanoseconds / count);
    }

    /// `cargo xtask bench` reads what this prints.
    pub fn the_monitor_and_the_tpm_seal_128_bytes() {
        let pal = Pal::running();
        time("in the monitor", 10_000, |count| {
            pal.order(Routine::Call, &[redoubt_abi::pal::SEAL.into(), WORK.0, SIZE as u64], count);
            assert_eq!(pal.finish()[0], OK.0);
        });
        let key = StorageKey::new();
        time("in a session with the TPM", 200, |count| {
            (0..count).for_each(|_| assert!(key.seal_in_a_session(&[7; SIZE]).len() > SIZE));
        });
        time("in the clear with the TPM", 200, |count| {
            (0..count).for_each(|_| assert!(key.seal_in_the_clear(&[7; SIZE]).len() > SIZE));
        });
    }
}
