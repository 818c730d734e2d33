//! The TPM's replies, to the firmware's boot and to the opening of a lockbox. The seeds are swtpm's.

use std::cell::RefCell;

use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::Lockbox;
use redoubt_tpm::{Bus, Error, EventType, MeasuredBoot, Opening, Tpm};
use redoubt_tpm::{make_storage_key, take_hierarchies};
use zerocopy::IntoBytes;

use crate::input::{Input, padded, sized};
use crate::swtpm::chip::Chip;
use crate::swtpm::machine::{Machine, secret};

const BOOT: u8 = 0;
const OPENING: u8 = 1;

/// Gives a command's response.
type Ask<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;

pub fn seeds() -> Vec<Vec<u8>> {
    let record = |start: &[u8], chip: &Chip, work: &dyn Fn(Ask) -> bool| {
        let replies = RefCell::new(start.to_vec());
        assert!(work(&|command| {
            let reply = chip.ask(command);
            replies.borrow_mut().extend(sized(&reply));
            reply
        }));
        replies.into_inner()
    };
    let mut seeds = vec![record(&[BOOT], &Chip::new(), &|ask| boot(ask).is_ok())];
    let machine = Machine::new();
    for values in [&[machine.pcr_6()][..], &[[1; 32], machine.pcr_6()]] {
        let lockbox = machine.lockbox(&[3; 32], values);
        let start = [&[OPENING], machine.access.as_bytes(), lockbox.as_bytes()].concat();
        seeds.push(record(&start, &machine.chip, &|ask| open(&lockbox, &machine.access, ask)));
        machine.flush();
    }
    seeds
}

pub fn run(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    let opening = (input.take::<u8>() != BOOT).then(|| (input.take(), input.take()));
    let replies = RefCell::new(input);
    let ask = |_: &[u8]| replies.borrow_mut().sized().to_vec();
    match opening {
        Some((access, lockbox)) => open(&lockbox, &access, &ask),
        None => boot(&ask).map_err(|error| error.to_string()).is_ok(),
    }
}

fn tpm(ask: Ask<'_>) -> Tpm<impl Bus> {
    Tpm::new(|command: &[u8], response: &mut [u8]| {
        let reply = ask(command);
        response.get_mut(..reply.len()).ok_or("says too much")?.copy_from_slice(&reply);
        Ok(reply.len())
    })
}

fn boot(ask: Ask) -> Result<(), Error> {
    let mut log = [0; 1024];
    let mut measured = MeasuredBoot::start(tpm(ask), &mut log)?;
    measured.extend(0, EventType::Separator, &[1; 32], "an image")?;
    measured.finish()?;
    take_hierarchies(&mut tpm(ask), &secret(), true)?;
    make_storage_key(&mut tpm(ask), &secret(), [2; 32]).map(drop)
}

fn open(lockbox: &Lockbox, access: &StorageAccess, ask: Ask) -> bool {
    let Ok(mut opening) = Opening::new(lockbox, access) else { return false };
    for step in 1..=8 {
        let command = opening.command(access, padded(&[step]));
        match opening.respond(access, &ask(command.bytes())) {
            Ok(None) => {}
            ended => return ended.is_ok(),
        }
    }
    panic!("no lockbox takes more than eight commands");
}
