//! A PAL's control block, its file, its calls, its sealed data and its input.

use std::sync::Arc;

use redoubt_abi::Pa;
use redoubt_abi::pal::{self, ControlBlock, Event, Header, Sealed};
use redoubt_abi::ultra::host::Client as _;
use redoubt_hal::fake::Machine;
use redoubt_hal::granule::Bytes;
use zerocopy::IntoBytes;

use crate::harness::{Host, granule, smc};
use crate::input::{Input, padded, sized};
use crate::loaded_pal::{HEADER, WORK_PAGE, file};

const GRANULES: u64 = 32;
/// The host's page that holds what the PAL may take for sealed data.
const STORED: u64 = GRANULES - 1;
const MOST_CALLS: usize = 32;

pub fn seeds() -> Vec<Vec<u8>> {
    let mut block = ControlBlock::new(&HEADER, 1);
    (block.window, block.window_pages) = (granule(STORED - 1), 1);
    (block.readable, block.readable_pages) = (granule(STORED), 1);
    let stored = [Sealed::MAGIC.as_bytes(), Sealed::FORMAT.as_bytes(), &[8]].concat();
    let mut seed = [block.as_bytes(), &sized(&file(&HEADER, 0)), &sized(&stored)].concat();
    let work = WORK_PAGE.0;
    for (function, arguments) in [
        (pal::SEAL, [work, 8, 1]),
        (pal::COMMIT, [0; 3]),
        (pal::SYIELD, [0; 3]),
        (pal::UNSEAL, [work, 1, 0]),
        (pal::READ_HOST, [work, granule(STORED).0, 0]),
        (pal::UNSEAL, [work, 0, 0]),
        (pal::SFREE, [0; 3]),
    ] {
        seed.push(pal::CALLS.iter().position(|&call| call == function).unwrap() as u8);
        seed.extend(arguments.as_bytes());
    }
    vec![seed]
}

/// Accepted if it is launched.
pub fn run(bytes: &[u8]) -> bool {
    let _ = redoubt_pal_io::Input::decode(bytes);
    let (host, mut input) =
        (Host::on(Machine::new(GRANULES as usize), Arc::default()), Input(bytes));
    let (block, file, base) = (input.take::<ControlBlock>(), input.sized(), granule(0));
    host.write(base, &block);
    host.write(base + ControlBlock::FILE_OFFSET, &padded::<Bytes>(file));
    host.write(granule(STORED), &padded::<Bytes>(input.sized()));
    for _ in 0..MOST_CALLS {
        let (function, arguments) = (input.one_of(pal::CALLS), input.take::<[u64; 3]>());
        host.script(move |pal| smc(pal, function, &arguments));
    }

    let first = host.slaunch(base).ok();
    if let Ok((mut event, _, sepcr)) = first {
        let header: Header = padded(file);
        assert!(header.check().is_ok());
        while event == Event::Yielded as u64 {
            event = host.slaunch(base).ok().unwrap().0;
        }
        let _ = host.skill(base);
        let is_wiped =
            |pa: Pa| host.machine.host_access(pa, |bytes| *bytes == [0; _]) == Some(true);
        assert!((0..header.pages()).map(granule).all(is_wiped));
        host.sepcr_quote(sepcr, base, [0; 4]).ok().unwrap();
    } else {
        let _ = Header::of_file(file).map_err(|malformed| malformed.to_string());
    }
    assert!((0..GRANULES).all(|index| host.write(granule(index), &0_u8)), "a page is not back");
    first.is_ok()
}
