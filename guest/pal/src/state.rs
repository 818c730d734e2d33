//! A PAL's sealed state, which the host keeps from one launch to the next.

use alloc::vec::Vec;

use anyhow::{Error, Result, anyhow, ensure};
use redoubt_abi::call::Status;
use redoubt_abi::movable::ERROR_NOT_STORED;
use redoubt_abi::pal::{self, Client, SealFlags, Sealed, SealedHeader};
use redoubt_abi::ultra::ERROR_NO_ROOT_OF_TRUST;
use redoubt_pal_io::STORE;
use redoubt_pal_io::window::{Header, STATE};

use crate::monitor::{Monitor, Page, patiently};
use crate::{Pal, window};

/// The size of the largest state. For more, seal a key.
pub const MAX_STATE_SIZE: usize = Sealed::MAX_SIZE;

/// Where the data is in a sealed page.
const DATA: usize = size_of::<SealedHeader>();

/// Which of the states that a PAL has sealed it takes back. Seal and unseal with the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Any of them.
    Any,
    /// Only the latest on this machine. To seal without unsealing replaces that for good.
    Latest,
}

impl Freshness {
    fn flags(self) -> SealFlags {
        match self {
            Self::Any => SealFlags::empty(),
            Self::Latest => SealFlags::FRESH,
        }
    }
}

impl Pal {
    /// The state that the host has brought, or `None` if it has brought none. It can always claim that.
    pub fn unseal(&self, freshness: Freshness) -> Result<Option<Vec<u8>>> {
        let mut page = Page::zeroed();
        let blob_size = window::header().state_size as usize;
        if blob_size == 0 {
            return Ok(None);
        }
        let damaged = || explain(pal::ERROR_NOT_SEALED_HERE);
        window::read(STATE.start, page.0.get_mut(..blob_size).ok_or_else(damaged)?);
        let size = patiently(|| Monitor.unseal(page.address(), freshness.flags()));
        let end = DATA + size.map_err(explain)? as usize;
        ensure!(end == blob_size, damaged());
        Ok(Some(page.0[DATA..end].to_vec()))
    }

    /// Encrypts `state` for this PAL on this machine, and has the host store it in place of the last.
    ///
    /// With [`Freshness::Latest`], no older state opens once this has succeeded. Of two launches from
    /// one state, it fails in the second.
    pub fn seal(&self, state: &[u8], freshness: Freshness) -> Result<()> {
        ensure!(state.len() <= MAX_STATE_SIZE, "the state is over {MAX_STATE_SIZE} bytes");
        let (mut page, end) = (Page::zeroed(), DATA + state.len());
        page.0[DATA..end].copy_from_slice(state);
        patiently(|| Monitor.seal(page.address(), state.len() as u64, freshness.flags()))
            .map_err(explain)?;
        window::write(STATE.start, &page.0[..end]);
        window::set_header(Header { state_size: end as u32, ..window::header() });
        // Until the host has the new state, the old one must still open.
        let _ = Monitor.syield(STORE);
        match freshness {
            Freshness::Any => Ok(()),
            Freshness::Latest => patiently(|| Monitor.commit()).map_err(explain),
        }
    }
}

fn explain(status: Status) -> Error {
    Error::msg(match status {
        pal::ERROR_NOT_SEALED_HERE => {
            "the sealed state is damaged, or another PAL or another machine sealed it"
        }
        pal::ERROR_STALE => "the sealed state is not the latest",
        pal::ERROR_NO_SLOT => "the machine has no free slot for a state: see `redoubt pal slots`",
        ERROR_NOT_STORED => {
            "the machine cannot record the latest state. A throwaway copy never can: give --state"
        }
        ERROR_NO_ROOT_OF_TRUST => "the machine has no root of trust, and so cannot seal",
        Status(other) => return anyhow!("the monitor refused to seal or unseal: {other:#x}"),
    })
}
