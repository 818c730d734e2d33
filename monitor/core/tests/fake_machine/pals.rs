//! A PAL's time, its sePCR and its end.

use std::sync::Arc;
use std::thread;

use fastrand::Rng;
use redoubt_abi::GRANULE_SIZE;
use redoubt_abi::call::{Status, Stop};
use redoubt_abi::movable::AGAIN;
use redoubt_abi::pal::quote::{KILLED, Quote, sepcr};
use redoubt_abi::pal::{self, ControlBlock, Event, Header, IMAGE_BASE, Malformed, SEPCRS};
use redoubt_abi::rmi::Client as _;
use redoubt_abi::ultra::host::{Client as _, Handler};
use redoubt_hal::vcpu::Trap;
use zerocopy::IntoBytes;

use crate::harness::{Host, PAGE, granule, smc};
use crate::loaded_pal::{HEADER, LoadedPal, VMID, block, file};

#[test]
fn a_time_slice_goes_on_after_an_interrupt_and_starts_anew_after_a_yield() {
    let host = Host::new();
    let block = ControlBlock { time_slice: 100, ..block() };
    let pal = LoadedPal::at(&host, granule(0), &block, &file(&HEADER, 0));
    let spend = |ticks| {
        host.script(move |pal| pal.spend(ticks));
        (pal.run().0, host.cpu.counter())
    };
    assert_eq!(spend(60), (Event::Interrupted, 60));
    assert_eq!(spend(60), (Event::Preempted, 100));
    assert_eq!(spend(60), (Event::Interrupted, 160));
    host.script(|pal| smc(pal, pal::SYIELD, &[0]));
    assert_eq!(pal.run().0, Event::Yielded);
    assert_eq!(spend(1000), (Event::Preempted, 260));

    // A yield counts as one even as the slice ends.
    host.script(|pal| {
        pal.spend(1000);
        smc(pal, pal::SYIELD, &[0])
    });
    assert_eq!(pal.run().0, Event::Yielded);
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
        let pal = LoadedPal::new(&host, 0);
        end();
        if pal.run().0 == Event::Interrupted {
            assert_eq!(host.cpu.invalidations.take(), []);
            host.skill(granule(0)).ok().unwrap();
        }
        assert_eq!(host.cpu.invalidations.take(), [(VMID, None)]);
    }
}

#[test]
fn a_running_pal_is_neither_resumed_nor_killed_from_another_cpu() {
    let host = Host::new();
    let other = Host::on(Arc::clone(&host.machine), Arc::clone(&host.shared));
    host.script(move |_| {
        let statuses = [other.slaunch(granule(0)).status, other.skill(granule(0)).status];
        assert_eq!(statuses, [pal::ERROR_RUNNING; 2]);
        Trap::Irq
    });
    LoadedPal::new(&host, 0).run();
    assert!(host.cpu.script.borrow().is_empty());
}

#[test]
fn a_quote_tells_what_a_pal_was_what_it_extended_and_how_it_ended() {
    let (host, dst, identity) = (Host::new(), granule(100), pal::identity(&file(&HEADER, 7)));
    let mut handles = Vec::new();
    for (killed, code, digests) in
        [(0, 42, &[[0xff; 32], [0; 32]][..]), (1, 0, &[[0xff; 32], [0; 32], KILLED])]
    {
        let pal = LoadedPal::new(&host, 7);
        assert_ne!(pal.call(pal::RANDOM, &[]), pal.call(pal::RANDOM, &[]));
        pal.call(pal::EXTEND, &[u64::MAX; 4]).unwrap();
        pal.call(pal::EXTEND, &[0; 4]).unwrap();
        let (.., handle) = pal.run();
        assert_eq!(host.sepcr_free(handle).status, pal::ERROR_SEPCR_STATE);
        if killed == 1 {
            host.skill(pal.base).ok().unwrap();
        } else {
            host.script(move |pal| smc(pal, pal::SFREE, &[code]));
            assert_eq!(pal.run(), (Event::Freed, code, handle));
        }
        handles
            .iter()
            .for_each(|&old| assert_eq!(host.sepcr_free(old).status, pal::ERROR_SEPCR_STATE));
        handles.push(handle);

        host.sepcr_quote(handle, dst, [3; 4]).ok().unwrap();
        let Quote { statement, signature, .. } = host.read(dst);
        assert_eq!((statement.identity, statement.sepcr), (identity, sepcr(&identity, digests)));
        assert_eq!((statement.killed, statement.code), (killed, code));
        assert_eq!(
            (&statement.nonce[..], &signature[..48]),
            ([3_u64; 4].as_bytes(), &statement.digest()[..])
        );
    }
    assert_eq!(handles, [64, 128]);
}

#[test]
fn each_pal_has_a_sepcr_of_its_own_until_none_is_left() {
    let host = Host::new();
    for index in 0..=SEPCRS as u64 {
        let (base, vmid) = (granule(index * block().pages), index as u16);
        LoadedPal::at(&host, base, &ControlBlock { vmid, ..block() }, &file(&HEADER, 0));
        let handle = host.slaunch(base).ok().map(|(.., handle)| handle);
        assert_eq!(handle, if index < 64 { Ok(64 + index) } else { Err(pal::ERROR_NO_SEPCR) });
    }
}

#[test]
fn a_quote_that_is_interrupted_keeps_its_sepcr() {
    let (host, dst) = (Host::new(), granule(100));
    let pal = LoadedPal::new(&host, 0);
    host.script(|pal| smc(pal, pal::SFREE, &[0]));
    let (.., sepcr) = pal.run();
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
        LoadedPal::at(&host, granule(0), &block(), &file(&header, 0));
        let refusal = pal::ERROR_PAL_FILE.because(cause.condition());
        let outcome = Handler::slaunch(&mut host.rmm(), granule(0));
        assert_eq!(outcome, Err(Stop::Refused(refusal, (0, 0, 0))));
        assert_eq!(Header::of_file(&file(&header, 0)), Err(cause));
    }
    let whole = file(&HEADER, 0);
    let cut = [40, 39, 31].map(|size| Header::of_file(&whole[..size]));
    assert_eq!(cut, [Ok(HEADER), Err(Malformed::Length), Err(Malformed::Magic)]);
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
            LoadedPal::at(
                host,
                base,
                &ControlBlock { vmid: rng.u16(..4), ..block() },
                &file(&HEADER, 0),
            );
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
        LoadedPal::at(&host, base, &ControlBlock { vmid: index, ..block() }, &file(&HEADER, 0));
        host.slaunch(base).ok().unwrap();
    }
}
