//! From the launch to the PAL's function, and from there to `SFREE`. Only [`pal!`](crate::pal) uses it.

use alloc::vec::Vec;
use core::fmt::{self, Write};
use core::panic::PanicInfo;

use anyhow::{Context, Result, ensure};
use redoubt_abi::GRANULE_SIZE;
use redoubt_abi::pal::{self, Client};
use redoubt_pal_io::window::{Header, INPUT, OUTPUT, SIZE};
use redoubt_pal_io::{Input, Status, digest};
use sha2::{Digest, Sha256};
use zerocopy::transmute;

use crate::monitor::Monitor;
use crate::{Pal, heap, window};

/// How a PAL's file starts.
pub const MAGIC: u64 = u64::from_le_bytes(pal::Header::MAGIC);
/// The version of its layout.
pub const FORMAT: u32 = pal::Header::FORMAT;
/// Where it is linked.
pub const BASE: u64 = pal::IMAGE_BASE.0;

/// How many pages a stack of `size` bytes takes.
pub const fn stack_pages(size: usize) -> usize {
    let pages = size.div_ceil(GRANULE_SIZE);
    assert!(pages <= pal::Header::MAX_STACK_PAGES as usize, "a stack may have at most 512 KiB");
    pages
}

/// Runs `main`. The last three are what the monitor starts a PAL with.
///
/// # Safety
///
/// Nothing else may ever use `heap`, and this must be the only call.
pub unsafe fn start(
    main: fn(&mut Pal) -> Result<Status>,
    heap: *mut [u8],
    window_size: usize,
    readable: u64,
    readable_size: u64,
) -> ! {
    if window_size < SIZE || window::header().format != Header::FORMAT {
        // There is no way to tell this host anything, and no input for a quote to match.
        free(Status::Failure);
    }
    // SAFETY: the caller promises just what it asks for.
    unsafe { heap::init(heap) };
    let run = || {
        let (arguments, data) = Input::decode(take_input()?).context("the input is malformed")?;
        let (arguments, readable) = (arguments.leak(), readable..readable + readable_size);
        let mut pal = Pal { arguments, data, output: Vec::new(), readable };
        anyhow::Ok((main(&mut pal)?, pal.output))
    };
    match run() {
        Ok((status, output)) => end(status, &output),
        Err(error) => fail(format_args!("{error:#}")),
    }
}

/// Measures even an input that does not fit, so that the failure too has a good quote.
fn take_input() -> Result<&'static [u8]> {
    let size = INPUT.len().min(window::header().input_size as usize);
    let (mut input, mut hash) = (Vec::new(), Sha256::new());
    let fits = input.try_reserve_exact(size).is_ok();
    for offset in INPUT.take(size) {
        let mut byte = [0];
        window::read(offset, &mut byte);
        hash.update(byte);
        if fits {
            input.extend(byte);
        }
    }
    extend(hash.finalize().into());
    ensure!(fits, "the input does not fit in this PAL's heap");
    Ok(input.leak())
}

/// Any other message than a literal may hold a secret.
#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    let message = info.message().as_str().unwrap_or("(its message is withheld)");
    match info.location() {
        Some(place) => fail(format_args!("it panicked at {place}: {message}")),
        None => fail(format_args!("it panicked: {message}")),
    }
}

/// The heap may be full.
fn fail(reason: fmt::Arguments) -> ! {
    let mut line = Line { bytes: [0; _], size: 0 };
    let _ = line.write_fmt(reason);
    end(Status::Failure, &line.bytes[..line.size])
}

fn end(status: Status, output: &[u8]) -> ! {
    extend(digest(output));
    window::write(OUTPUT.start, output);
    window::set_header(Header { output_size: output.len() as u32, ..window::header() });
    free(status)
}

fn extend(digest: [u8; 32]) {
    let _ = Monitor.extend(transmute!(digest));
}

fn free(status: Status) -> ! {
    loop {
        let _ = Monitor.sfree(status as u64);
    }
}

/// Text that is cut when it gets too long.
struct Line {
    bytes: [u8; 512],
    size: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = &mut self.bytes[self.size..];
        let size = text.floor_char_boundary(room.len());
        room[..size].copy_from_slice(&text.as_bytes()[..size]);
        self.size += size;
        if size == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
