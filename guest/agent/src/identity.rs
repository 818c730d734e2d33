//! Who the agent is, and whom it obeys.

use std::fs;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc;
use redoubt_abi::ultra::{self, OwnerKey};
use redoubt_channel::agent::{Identity, KeyPair};
use redoubt_channel::{Challenge, KEY_REM, challenge_after_move, key_statement};
use redoubt_protocol::guest::is_movable;

use crate::driver::{self, Driver};
use crate::{sealed, token};

pub struct Agent {
    key: KeyPair,
    obeys: Obeys,
    pub is_movable: bool,
}

/// The agent for as long as one link lasts, and so on one machine.
pub struct Stay {
    agent: Arc<Agent>,
    has_moved: bool,
    token: OnceLock<Result<Vec<u8>, String>>,
}

enum Obeys {
    /// The key that has this personalization value.
    Owner([u8; 64]),
    /// An ordinary VM is its host's anyway.
    Anyone,
    /// A realm that cannot tell its owner from its host, or is not what was measured, for this reason.
    Nobody(String),
}

impl Agent {
    /// Makes the agent's key and binds it to the realm. No other program may have run yet.
    pub fn establish() -> Result<Self> {
        let key = KeyPair::generate().context("cannot make the channel's key")?;
        let is_movable = is_movable(&fs::read_to_string("/proc/cmdline")?);
        let bind = || {
            let driver = Driver::open()?;
            check_files()?;
            if is_movable {
                driver.consent().context("cannot become movable")?;
            }
            driver.extend(KEY_REM, key_statement(&key.public))?;
            driver.personalization()
        };
        let obeys = match driver::is_ordinary_vm() {
            true => Obeys::Anyone,
            false => bind().map_or_else(|error| Obeys::Nobody(format!("{error:#}")), Obeys::Owner),
        };
        Ok(Self { key, obeys, is_movable })
    }
}

impl Stay {
    pub fn new(agent: Arc<Agent>, has_moved: bool) -> Self {
        Self { agent, has_moved, token: OnceLock::new() }
    }
}

impl Identity for Stay {
    fn key(&self) -> &KeyPair {
        &self.agent.key
    }

    /// Only a link's first challenge is answered, and only the first link's as it is, before any
    /// command has run. So a realm that has been used cannot pass for a new one, and no command can
    /// spoil the token for `exec`.
    fn token(&self, challenge: &Challenge) -> Result<Vec<u8>, String> {
        if let Obeys::Nobody(reason) = &self.agent.obeys {
            return Err(reason.clone());
        }
        let request = || match self.has_moved {
            true => {
                token::remount().and_then(|()| token::request(&challenge_after_move(challenge)))
            }
            false => token::request(challenge),
        };
        self.token.get_or_init(|| request().map_err(|error| format!("{error:#}"))).clone()
    }

    fn admit(&self, key: Option<&OwnerKey>, attested: bool) -> Result<(), String> {
        let unattestable = || Driver::open().is_ok_and(|driver| driver.lacks_root_of_trust());
        match &self.agent.obeys {
            Obeys::Anyone => Ok(()),
            Obeys::Nobody(reason) => Err(format!("the realm obeys nobody: {reason}")),
            Obeys::Owner(value) if Some(*value) != key.map(ultra::personalization) => {
                Err("this key is not the realm's owner's".to_owned())
            }
            // An owner who checks nothing may have meant another guest, and been led here.
            Obeys::Owner(_) if !attested && !unattestable() => {
                Err("the realm takes only a channel that its owner has attested".to_owned())
            }
            Obeys::Owner(_) => Ok(()),
        }
    }

    fn admit_visitor(&self) -> Result<(), String> {
        match &self.agent.obeys {
            Obeys::Owner(_) => sealed::admit_visitor(),
            Obeys::Anyone => Err("an ordinary VM takes no visitor".to_owned()),
            Obeys::Nobody(reason) => Err(format!("the realm obeys nobody: {reason}")),
        }
    }
}

/// Linux boots on with files missing or cut short, and the host can hide its console's warning.
fn check_files() -> Result<()> {
    const READ_ALL: libc::c_int = 3;
    const FAILURE: &str = "Initramfs unpacking failed";
    let mut log = vec![0_u8; 1 << 20];
    // SAFETY: the call writes no more than the given length.
    let length = unsafe { libc::klogctl(READ_ALL, log.as_mut_ptr().cast(), log.len() as _) };
    log.truncate(Errno::result(length).context("cannot read the kernel's log")? as usize);
    ensure!(!String::from_utf8_lossy(&log).contains(FAILURE), "not all its files were unpacked");
    Ok(())
}
