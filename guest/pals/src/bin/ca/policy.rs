//! What a CA may sign. It is sealed with the key, so it never changes.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use redoubt_pal::{Context, Result, ensure};

const DEFAULT_DAYS: u64 = 90;
/// For how long a root is valid.
pub const ROOT_DAYS: u64 = 3650;

pub struct Policy {
    /// For how long a certificate is valid.
    pub days: u64,
    /// It may name these, and all below them. They are in lower case.
    pub domains: Vec<String>,
}

impl Policy {
    /// Reads `[days=N] DOMAIN...`.
    pub fn parse(words: &[&str]) -> Result<Self> {
        let mut policy = Self { days: DEFAULT_DAYS, domains: Vec::new() };
        for word in words {
            match word.strip_prefix("days=") {
                Some(days) => {
                    let days = days.parse().ok().filter(|days| (1..=ROOT_DAYS).contains(days));
                    policy.days = days.with_context(|| format!("days is from 1 to {ROOT_DAYS}"))?;
                }
                None => policy.domains.push(host_name(word)?),
            }
        }
        ensure!(!policy.domains.is_empty(), "name the domains that the CA may sign for");
        Ok(policy)
    }

    /// What [`Self::parse`] reads, with a space between the words.
    pub fn text(&self) -> String {
        format!("days={} {}", self.days, self.domains.join(" "))
    }

    pub fn check(&self, name: &str) -> Result<()> {
        let covers = |domain: &String| {
            name.strip_suffix(&**domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        ensure!(self.domains.iter().any(covers), "the policy does not allow {name}");
        Ok(())
    }
}

/// `text` in lower case, if it is a host's name. A wildcard is none.
pub fn host_name(text: &str) -> Result<String> {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    ensure!(text.len() <= 253 && text.split('.').all(is_label), "\"{text}\" is no host's name");
    Ok(text.to_ascii_lowercase())
}
