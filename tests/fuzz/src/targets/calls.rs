//! Any calls of the host and of its realms, ultracalls included, on the fake machine. One realm has
//! a secret page that it never names, and that must never reach the host.

use std::sync::Arc;

use redoubt_abi::call::{Conduit, Registers};
use redoubt_abi::catalog::{self, Call, Side};
use redoubt_abi::movable::transfer::{ExportParams, Purpose};
use redoubt_abi::pal::ControlBlock;
use redoubt_abi::rmi::{self, Client as _, DataFlags, RecEnter};
use redoubt_abi::ultra::{self, host::Client as _};
use redoubt_abi::{Ipa, Pa, movable, rsi};
use redoubt_hal::fake::Machine;
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::{FaultAddress, Trap};
use zerocopy::{FromZeros, IntoBytes, transmute};

use crate::harness::{Host, PAGE, UNPROTECTED, granule, realm_params, rec_params, smc};
use crate::input::Input;
use crate::loaded_pal::HEADER;

const GRANULES: u64 = 64;
/// The host keeps this one and those after it for its parameters.
const FIRST_PAGE: u64 = 52;
const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;
const SECRET_PAGE: Ipa = Ipa(9 * PAGE);
const MOST_STEPS: usize = 200;

/// Short runs of random calls. Half of each argument's values are granules.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let random =
        std::iter::repeat_with(|| std::iter::repeat_with(|| rng.u8(..)).take(300).collect());
    random.filter(|bytes: &Vec<u8>| run(bytes)).take(8).collect()
}

/// Accepted if some call of the host's succeeds.
pub fn run(bytes: &[u8]) -> bool {
    let host = Host::on(Machine::new(GRANULES as usize), Arc::default());
    let (names, mut input) = (build(&host), Input(bytes));
    let mut has_succeeded = false;
    for _ in 0..MOST_STEPS {
        match input.take::<u8>() % 8 {
            _ if input.is_empty() => break,
            0 => write_page(&host, &mut input),
            1 | 2 => script_realm(&host, &mut input, &names),
            _ => has_succeeded |= call(&host, &mut input),
        }
    }

    assert_hidden(&host);
    let _ = host.data_destroy(granule(0), SECRET_PAGE);
    (0..GRANULES).for_each(|index| _ = host.granule_undelegate(granule(index)));
    assert_hidden(&host);
    has_succeeded
}

fn assert_hidden(host: &Host) {
    for pa in (0..GRANULES).map(granule) {
        // Most pages are zeros, and comparing them whole spares the fuzzer's counters.
        let shows = |bytes: &mut Bytes| {
            *bytes != [0; _] && bytes.as_chunks().0.contains(&SECRET.to_le_bytes())
        };
        assert_ne!(host.machine.host_access(pa, shows), Some(true), "{pa:?} shows the secret");
    }
}

/// Two realms that run and consent, and a new one. Returns the names of the two.
fn build(host: &Host) -> Vec<[u64; 4]> {
    let (page, mut names) = (granule(FIRST_PAGE), Vec::new());
    host.granule_delegate_range(granule(0), 42).ok().unwrap();
    for (vmid, first) in [(0, 0), (1, 13), (2, 26)] {
        let (at, rd) = (|index| granule(first + index), granule(first));
        host.write(page, &realm_params(at(1), vmid));
        host.realm_create(rd, page).ok().unwrap();
        for index in 0..2 {
            let rec = 2 + 3 * index;
            host.write(page, &rec_params(index, [at(rec + 1), at(rec + 2)]));
            host.rec_create(rd, at(rec), page).ok().unwrap();
        }
        if vmid == 2 {
            break;
        }
        host.rtt_create(rd, at(8), Ipa(0), 2).ok().unwrap();
        host.rtt_create(rd, at(9), Ipa(0), 3).ok().unwrap();
        host.rtt_init_ripas(rd, Ipa(0), Ipa(3 * PAGE)).ok().unwrap();
        host.data_create_unknown_range(rd, at(10), Ipa(0), 2).ok().unwrap();
        host.write(page, &[SECRET; 512]);
        host.data_create(rd, at(12), SECRET_PAGE, page, DataFlags::empty()).ok().unwrap();
        host.write(page, &[0_u64; 512]);
        host.realm_activate(rd).ok().unwrap();

        let (sender, receiver) = std::sync::mpsc::channel::<[u64; 4]>();
        host.script(|realm| smc(realm, ultra::realm::CONSENT, &[]));
        host.script(|realm| smc(realm, rsi::MEASUREMENT_READ, &[0]));
        host.script(move |realm| {
            sender.send(realm.context.x[1..5].try_into().unwrap()).unwrap();
            Trap::Irq
        });
        host.rec_enter(at(2), page).ok().unwrap();
        let name = movable::name(receiver.recv().unwrap().as_bytes(), &[0; 64], &[0; 32]);
        names.push(transmute!(name));
    }
    names
}

/// Mostly a granule, an address in a realm or a small number.
fn argument(input: &mut Input) -> u64 {
    match input.take::<u8>() {
        choice @ ..128 => granule(u64::from(choice) % GRANULES).0,
        choice @ ..176 => u64::from(choice % 6) * PAGE,
        choice @ ..224 => u64::from(choice % 6),
        choice @ ..232 => UNPROTECTED.0 + u64::from(choice % 2) * PAGE,
        choice @ ..240 => granule(FIRST_PAGE + u64::from(choice % 8)).0 | 0xd8,
        ..248 => 1 << (input.take::<u8>() % 64),
        _ => input.take(),
    }
}

fn choose_call(input: &mut Input, side: Side) -> &'static Call {
    let interfaces = catalog::INTERFACES.iter().filter(|it| it.sides.contains(&side));
    input.one_of(&interfaces.flat_map(|interface| interface.calls).collect::<Vec<_>>())
}

fn call(host: &Host, input: &mut Input) -> bool {
    let (call, mut registers) = (choose_call(input, Side::Host), Registers::default());
    registers[0] = call.number.into();
    registers[1..=catalog::words(call.arguments)].fill_with(|| argument(input));
    host.call(&mut registers);
    registers[0] == 0 && call.number != rmi::FEATURES
}

/// Writes good parameters of some call, or changes a word of a page.
fn write_page(host: &Host, input: &mut Input) {
    let page = granule(input.take::<u8>() as u64 % GRANULES);
    let mut next = || argument(input);
    match next() % 6 {
        0 => _ = host.write(page, &realm_params(Pa(next()), next() as u16)),
        1 => _ = host.write(page, &rec_params(next(), [Pa(next()), Pa(next())])),
        2 => _ = host.write(page, &RecEnter::new_zeroed()),
        3 => {
            let (purpose, ticket) = (Purpose::Suspend as u64, 1 << 16);
            host.write(page, &ExportParams { purpose, ticket, ..ExportParams::new_zeroed() });
        }
        4 if page < granule(GRANULES - ControlBlock::OWN_PAGES) => {
            host.write(page, &ControlBlock::new(&HEADER, next() as u16));
            host.write(page + ControlBlock::FILE_OFFSET, &HEADER);
        }
        _ => {
            let (value, index) = (next(), usize::from(input.take::<u16>()) % 512);
            let put = |bytes: &mut Bytes| bytes.as_chunks_mut().0[index] = value.to_le_bytes();
            host.machine.host_access(page, |bytes| (value != SECRET).then(|| put(bytes)));
        }
    }
}

/// Adds a call or another trap to what the next realm or PAL does, and perhaps runs a REC.
fn script_realm(host: &Host, input: &mut Input, names: &[[u64; 4]]) {
    let (kind, call) = (input.take::<u8>(), choose_call(input, Side::Realm));
    let mut arguments: Vec<u64> =
        (0..catalog::words(call.arguments)).map(|_| argument(input)).collect();
    if let (ultra::realm::GRANT_OFFER | ultra::realm::GRANT_ACCEPT, [.., a, b, c, d]) =
        (call.number, &mut arguments[..])
    {
        [*a, *b, *c, *d] = input.one_of(names);
    }
    if kind.is_multiple_of(4) {
        let (esr, address) = (u64::from(input.take::<u32>()), argument(input));
        // A class that says "call" would have its arguments from old registers.
        let trap = if esr >> 26 == 0x17 { Trap::SError(esr) } else { Trap::Sync(esr) };
        host.script(move |realm| {
            realm.fault = FaultAddress { far: address, hpfar: address / PAGE * 16 };
            trap
        });
    } else if arguments.iter().all(|&word| word / PAGE != SECRET_PAGE.0 / PAGE && word != SECRET) {
        host.script(move |realm| smc(realm, call.number, &arguments));
    }
    if kind >= 128 {
        let _ = host.rec_enter(granule(input.one_of(&[2, 5, 15, 18])), granule(FIRST_PAGE));
    }
}
