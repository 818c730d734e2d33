//! Who the agent is, and whom it obeys.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use redoubt_abi::ultra::{self, OwnerKey};
use redoubt_channel::agent::{Identity, KeyPair};
use redoubt_channel::{Challenge, KEY_REM, key_statement};

use crate::driver::{self, Driver};
use crate::token;

pub struct Agent {
    key: KeyPair,
    obeys: Obeys,
    token: OnceLock<Result<Vec<u8>, String>>,
}

enum Obeys {
    /// The key that has this personalization value.
    Owner([u8; 64]),
    /// An ordinary VM is its host's anyway.
    Anyone,
    /// A realm that cannot tell its owner from its host, for this reason.
    Nobody(String),
}

impl Agent {
    /// Makes the agent's key and binds it to the realm. No other program may have run yet.
    pub fn establish() -> Result<Self> {
        let key = KeyPair::generate().context("cannot make the channel's key")?;
        let bind = || {
            let driver = Driver::open()?;
            driver.extend(KEY_REM, key_statement(&key.public))?;
            driver.personalization()
        };
        let obeys = match driver::is_ordinary_vm() {
            true => Obeys::Anyone,
            false => bind().map_or_else(|error| Obeys::Nobody(format!("{error:#}")), Obeys::Owner),
        };
        Ok(Self { key, obeys, token: OnceLock::new() })
    }
}

impl Identity for Agent {
    fn key(&self) -> &KeyPair {
        &self.key
    }

    /// Only the first challenge is ever answered, before any command has run. So a realm that has
    /// been used cannot pass for a new one, and no command can spoil the token for `exec`.
    fn token(&self, challenge: &Challenge) -> Result<Vec<u8>, String> {
        if let Obeys::Nobody(reason) = &self.obeys {
            return Err(reason.clone());
        }
        let request = || token::request(challenge).map_err(|error| format!("{error:#}"));
        self.token.get_or_init(request).clone()
    }

    fn check_owner(&self, key: &OwnerKey) -> Result<(), String> {
        match &self.obeys {
            Obeys::Anyone => Ok(()),
            Obeys::Owner(value) if *value == ultra::personalization(key) => Ok(()),
            Obeys::Owner(_) => Err("this key is not the realm's owner's".to_owned()),
            Obeys::Nobody(reason) => Err(format!("the realm cannot tell who owns it: {reason}")),
        }
    }
}
