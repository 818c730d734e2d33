//! What the memory-encryption engine is told, and what becomes of a realm with a changed page.

use redoubt_abi::pal::{self, Event, IMAGE_BASE};
use redoubt_abi::rmi::{Client as _, DataFlags, ERROR_REALM_CORRUPTED, ExitReason};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::CONSENT;
use redoubt_abi::{Ipa, Pa, rsi};
use redoubt_hal::engine::{Command, Key};
use redoubt_hal::fake::engine::COMMANDS;
use redoubt_hal::vcpu::Trap;

use crate::guest::{Guest, UNBACKED};
use crate::harness::{Host, smc};
use crate::loaded_pal::LoadedPal;
use crate::site::{Export, Site, VENDOR};

const KEY: Key = Key::of_realm(7);
const PARITY_ERROR: u64 = 0x24 << 26 | 0x18;

fn encrypting() -> Host {
    let host = Host::new();
    host.machine.engine.get_or_init(Default::default);
    host
}

fn tamper(host: &Host, pa: Pa) {
    host.machine.engine.get().unwrap().tamper(pa);
}

#[test]
fn a_granule_has_its_realms_key_only_while_it_is_that_realms_memory() {
    let host = encrypting();
    let guest @ Guest { rd, rec, .. } = Guest::new(&host, |params| params.vmid = 7);
    let (data, page) = (host.delegated(), host.holding(&0));
    let expect = |commands: &[(Command, Key)]| {
        let for_data = commands.iter().map(|&(command, key)| (command, data, 1, key));
        assert_eq!(COMMANDS.take(), Vec::from_iter(for_data));
    };
    guest.add_tables(UNBACKED);
    expect(&[]);
    host.data_create(rd, data, UNBACKED, page, DataFlags::empty()).ok().unwrap();
    expect(&[(Command::Select, KEY)]);

    host.realm_activate(rd).ok().unwrap();
    guest.call(CONSENT, &[]).unwrap();
    let (_, tag) = host.page_out(rd, UNBACKED, page).ok().unwrap();
    expect(&[(Command::Clear, Key::MONITOR)]);
    host.page_in(rd, data, UNBACKED, page, tag).ok().unwrap();
    expect(&[(Command::Select, KEY)]);

    host.data_destroy(rd, UNBACKED).ok().unwrap();
    expect(&[(Command::Clear, Key::MONITOR)]);
    host.data_create_unknown(rd, data, UNBACKED).ok().unwrap();
    expect(&[(Command::Clear, KEY)]);
    host.data_destroy(rd, UNBACKED).ok().unwrap();
    expect(&[(Command::Clear, Key::MONITOR)]);
    host.granule_undelegate(data).ok().unwrap();
    expect(&[(Command::Clear, Key::MONITOR), (Command::Release, Key::MONITOR)]);

    host.rec_destroy(rec).ok().unwrap();
    for level in [3, 2] {
        host.rtt_destroy(rd, Ipa(0), level).ok().unwrap();
    }
    host.realm_destroy(rd).ok().unwrap();
    assert_eq!(COMMANDS.take(), [(Command::Forget, Pa(0), 0, KEY)]);
}

#[test]
fn any_use_of_a_changed_page_ends_its_realm() {
    let uses: [fn(&Guest); 4] = [
        |guest| assert_eq!(guest.exit(|_| Trap::Sync(PARITY_ERROR)).esr, 0),
        |guest| _ = guest.exit_at_call(rsi::REALM_CONFIG, &[0]),
        |guest| {
            let refusal = guest.host.page_out(guest.rd, Ipa(0), guest.host.holding(&0)).status;
            assert_eq!(refusal, ERROR_REALM_CORRUPTED);
        },
        |guest| {
            Export::suspend(guest);
            let (host, dst) = (guest.host, guest.host.holding(&0));
            host.export_find(guest.rd, Ipa(0)).ok().unwrap();
            assert_eq!(host.export_page(guest.rd, Ipa(0), dst).status, ERROR_REALM_CORRUPTED);
            assert_eq!(host.export_abort(guest.rd).status, ERROR_REALM_CORRUPTED);
        },
    ];
    let site = Site::new(10, VENDOR);
    let host = &site.host;
    host.machine.engine.get_or_init(Default::default);
    let bystander = site.guest();
    for use_first_page in uses {
        let guest = site.guest();
        tamper(host, guest.granule(Ipa(0)));
        use_first_page(&guest);
        assert_eq!(host.try_enter(guest.rec, |_| {}).err(), Some(ERROR_REALM_CORRUPTED));
    }
    bystander.call(rsi::REALM_CONFIG, &[0]).unwrap();
}

#[test]
fn a_page_that_is_changed_during_a_host_call_ends_its_realm() {
    let host = encrypting();
    let guest = Guest::running(&host);
    guest.exit_at_call(rsi::HOST_CALL, &[0]);
    tamper(&host, guest.granule(Ipa(0)));
    assert_eq!(host.enter(guest.rec, |_| {}).exit_reason, ExitReason::Irq as u64);
    assert_eq!(host.try_enter(guest.rec, |_| {}).err(), Some(ERROR_REALM_CORRUPTED));
}

#[test]
fn a_pal_is_killed_when_it_or_the_monitor_uses_a_changed_page() {
    let host = encrypting();
    for by_monitor in [false, true] {
        let pal = LoadedPal::new(&host, 0);
        tamper(&host, pal.granule(IMAGE_BASE));
        host.script(move |pal| match by_monitor {
            true => smc(pal, pal::SEAL, &[IMAGE_BASE.0, 0, 0]),
            false => Trap::Sync(PARITY_ERROR),
        });
        let (event, code, _) = pal.run();
        assert_eq!((event, code), (Event::Faulted, pal::CORRUPTED));
    }
}
