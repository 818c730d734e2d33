//! PALs: what a host cannot see, and what needs an exact clock or many identities.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use fastrand::Rng;
use redoubt_abi::call::{Status, Stop};
use redoubt_abi::movable::AGAIN;
use redoubt_abi::pal::{self, ControlBlock, Event, Header, IMAGE_BASE, Malformed, SealFlags};
use redoubt_abi::pal::{ERROR_NO_SLOT, SEPCRS, STATE_SLOTS};
use redoubt_abi::rmi::{Client as _, ERROR_INPUT};
use redoubt_abi::ultra::host::{Client as _, Handler};
use redoubt_abi::{GRANULE_SIZE, Pa};
use redoubt_hal::vcpu::Trap;
use zerocopy::{IntoBytes, transmute};

use crate::harness::{Host, PAGE, granule, smc};

const HEADER: Header = Header {
    magic: Header::MAGIC,
    format: Header::FORMAT,
    size: 40,
    entry: 32,
    work_pages: 1,
    stack_pages: 1,
    reserved: 0,
};
const VMID: u16 = 9;

fn block() -> ControlBlock {
    ControlBlock::new(&HEADER, VMID)
}

fn file(header: &Header, code: u64) -> [u8; 40] {
    [header.as_bytes(), code.as_bytes()].concat().try_into().unwrap()
}

fn load(host: &Host, base: Pa, block: &ControlBlock, file: &[u8; 40]) {
    host.write(base, block);
    host.write(base + ControlBlock::FILE_OFFSET, file);
}

/// Launches or resumes the PAL in the first granules.
fn run(host: &Host) -> (Event, u64) {
    let (event, _, sepcr) = host.slaunch(granule(0)).ok().unwrap();
    (Event::from_number(event).unwrap(), sepcr)
}

/// The status that the PAL with this `code` gets for sealing a fresh state.
fn seal_fresh(host: &Host, code: u64) -> Status {
    load(host, granule(0), &block(), &file(&HEADER, code));
    let status = Rc::new(Cell::new(u64::MAX));
    let seen = Rc::clone(&status);
    host.script(|pal| smc(pal, pal::SEAL, &[IMAGE_BASE.0 + PAGE, 8, SealFlags::FRESH.bits()]));
    host.script(move |pal| {
        seen.set(pal.context.x[0]);
        smc(pal, pal::SFREE, &[0])
    });
    host.sepcr_free(run(host).1).ok().unwrap();
    Status(status.get())
}

#[test]
fn a_time_slice_goes_on_after_an_interrupt_and_starts_anew_after_a_yield() {
    let host = Host::new();
    load(&host, granule(0), &ControlBlock { time_slice: 100, ..block() }, &file(&HEADER, 0));
    let spend = |ticks| {
        host.script(move |pal| pal.spend(ticks));
        (run(&host).0, host.cpu.counter())
    };
    assert_eq!(spend(60), (Event::Interrupted, 60));
    assert_eq!(spend(60), (Event::Preempted, 100));
    assert_eq!(spend(60), (Event::Interrupted, 160));
    host.script(|pal| smc(pal, pal::SYIELD, &[0]));
    assert_eq!(run(&host).0, Event::Yielded);
    assert_eq!(spend(1000), (Event::Preempted, 260));
}

#[test]
fn every_end_of_a_pal_takes_its_vmid_out_of_the_tlbs() {
    let host = Host::new();
    let ends: [&dyn Fn(); 3] = [
        &|| host.script(|pal| smc(pal, pal::SFREE, &[0])),
        &|| host.script(|_| Trap::SError(0x2f << 26)),
        &|| (),
    ];
    for end in ends {
        load(&host, granule(0), &block(), &file(&HEADER, 0));
        end();
        if run(&host).0 == Event::Interrupted {
            assert_eq!(host.cpu.invalidations.take(), []);
            host.skill(granule(0)).ok().unwrap();
        }
        assert_eq!(host.cpu.invalidations.take(), [(VMID, None)]);
    }
}

#[test]
fn a_quote_that_is_interrupted_keeps_its_sepcr() {
    let (host, dst) = (Host::new(), granule(100));
    load(&host, granule(0), &block(), &file(&HEADER, 0));
    host.script(|pal| smc(pal, pal::SFREE, &[0]));
    let (_, sepcr) = run(&host);
    host.cpu.interruptions.set(2);
    let statuses = [(); 4].map(|()| host.sepcr_quote(sepcr, dst, [0; 4]).status);
    assert_eq!(statuses, [AGAIN, AGAIN, Status::SUCCESS, pal::ERROR_SEPCR_STATE]);
}

#[test]
fn a_malformed_file_is_refused_with_the_same_cause_by_the_monitor_and_by_its_reader() {
    let host = Host::new();
    for (header, cause) in [
        (Header { magic: [0; 8], ..HEADER }, Malformed::Magic),
        (Header { format: 2, ..HEADER }, Malformed::Format),
        (Header { size: Header::MAX_SIZE + 1, ..HEADER }, Malformed::Size),
        (Header { entry: 40, ..HEADER }, Malformed::Entry),
        (Header { work_pages: 129, ..HEADER }, Malformed::WorkPages),
        (Header { stack_pages: 129, ..HEADER }, Malformed::StackPages),
    ] {
        load(&host, granule(0), &block(), &file(&header, 0));
        let refusal = pal::ERROR_PAL_FILE.because(cause.condition());
        let outcome = Handler::slaunch(&mut host.rmm(), granule(0));
        assert_eq!(outcome, Err(Stop::Refused(refusal, (0, 0, 0))));
        assert_eq!(Header::of_file(&file(&header, 0)), Err(cause));
    }
    let whole = file(&HEADER, 0);
    let cut = [40, 39, 31].map(|size| Header::of_file(&whole[..size]));
    assert_eq!(cut, [Ok(HEADER), Err(Malformed::Length), Err(Malformed::Magic)]);
}

#[test]
fn with_all_slots_taken_a_new_pal_has_no_fresh_state_until_one_is_forgotten() {
    let host = Host::new();
    (0..STATE_SLOTS).for_each(|code| assert_eq!(seal_fresh(&host, code), Status::SUCCESS));
    assert_eq!([seal_fresh(&host, 1000), seal_fresh(&host, 5)], [ERROR_NO_SLOT, Status::SUCCESS]);

    let identity = |code| transmute!(pal::identity(&file(&HEADER, code)));
    assert_eq!(host.pal_state_owner(STATE_SLOTS).status, ERROR_INPUT);
    assert_eq!(host.pal_state_forget(identity(1000)).status, ERROR_INPUT);
    host.pal_state_forget(identity(5)).ok().unwrap();
    assert_eq!(host.pal_state_forget([0; 4]).status, ERROR_INPUT);
    assert_eq!(seal_fresh(&host, 1000), Status::SUCCESS);
    assert_eq!(host.pal_state_owner(5).ok(), Ok(identity(1000)));
}

/// Makes one random call on the first `granules`. Returns whether a PAL ran.
fn meddle(host: &Host, rng: &mut Rng, granules: u64) -> bool {
    let base = granule(rng.u64(..granules - block().pages));
    let function = rng.u32(pal::SYIELD..=pal::READ_HOST);
    let arguments = [IMAGE_BASE.0 + rng.u64(..3) * PAGE, rng.u64(..5000), rng.u64(..2)];
    match rng.u8(..8) {
        0 => _ = host.granule_delegate(base),
        1 | 2 => _ = host.granule_undelegate(base),
        3 => _ = host.skill(base),
        _ => {
            load(host, base, &ControlBlock { vmid: rng.u16(..4), ..block() }, &file(&HEADER, 0));
            host.cpu.script.borrow_mut().clear();
            host.script(move |pal| smc(pal, function, &arguments));
            return host.slaunch(base).ok().is_ok();
        }
    }
    false
}

#[test]
fn after_racing_launches_on_overlapping_pages_everything_comes_back() {
    const GRANULES: u64 = 24;
    let (host, mut runs) = (Host::new(), 0);
    let (machine, shared) = (&host.machine, &host.shared);
    // Each handle is the next of its sePCR, so the host knows all that can be out.
    let free_sepcrs = |host: &Host| (0..1 << 14).for_each(|handle| _ = host.sepcr_free(handle));
    for round in 0..10 {
        runs += thread::scope(|scope| {
            let cpus = [0, 1, 2, 3].map(|cpu| {
                scope.spawn(move || {
                    let host = Host::on(Arc::clone(machine), Arc::clone(shared));
                    let mut rng = Rng::with_seed(4 * round + cpu);
                    (0..100).filter(|_| meddle(&host, &mut rng, GRANULES)).count()
                })
            });
            cpus.into_iter().map(|cpu| cpu.join().unwrap()).sum::<usize>()
        });
        for pa in (0..GRANULES).map(granule) {
            let _ = (host.skill(pa), host.granule_undelegate(pa));
            assert!(host.write(pa, &[0_u8; GRANULE_SIZE]), "{pa:?} did not come back");
        }
        free_sepcrs(&host);
    }
    assert!(runs > 50, "only {runs} launches succeeded");
    for index in 0..SEPCRS as u16 {
        let base = granule(u64::from(index) * block().pages);
        load(&host, base, &ControlBlock { vmid: index, ..block() }, &file(&HEADER, 0));
        host.slaunch(base).ok().unwrap();
    }
}
