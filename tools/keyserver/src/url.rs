//! Where a key server is.

use std::{fmt, net::IpAddr, str::FromStr};

use anyhow::{Context, Error, Result, bail, ensure};

/// `https://HOST[:PORT]`, or `http://HOST[:PORT]` where the host is a loopback address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub(crate) tls: bool,
    /// An IPv6 address has no brackets here.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Url {
    /// The host and the port, as a `Host` header has them.
    pub(crate) fn authority(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (tls, rest) = match text.split_once("://") {
            Some(("https", rest)) => (true, rest),
            Some(("http", rest)) => (false, rest),
            _ => bail!("it must start with https:// or http://"),
        };
        let authority = rest.strip_suffix('/').unwrap_or(rest);
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port.parse().ok()),
            _ => (authority, Some(if tls { 443 } else { 80 })),
        };
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let address = bracketed.unwrap_or(host).parse::<IpAddr>().ok();
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let is_host = address.is_some_and(|address| address.is_ipv6() == bracketed.is_some())
            || (!host.is_empty() && host.chars().all(is_name));
        let port = port.filter(|_| is_host).context("it takes a host and a port, and no more")?;
        ensure!(
            tls || host == "localhost" || address.is_some_and(is_loopback),
            "a key server that is not on a loopback address needs TLS: use https://"
        );
        Ok(Self { tls, host: bracketed.unwrap_or(host).to_owned(), port })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.authority())
    }
}

pub(crate) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> String {
        text.parse::<Url>().map_or_else(|error| error.to_string(), |url| url.to_string())
    }

    #[test]
    fn a_url_has_a_host_and_a_port() {
        assert_eq!(parse("HTTP://LocalHost/"), "http://localhost:80");
        assert_eq!(parse("http://[::1]:7"), "http://[::1]:7");
        assert_eq!(parse("https://[::1]"), "https://[::1]:443");
        assert_eq!(parse("https://keys.example:8"), "https://keys.example:8");
        for rest in ["", ":1", "a:", "a:65536", "a/b", "a@b", "a b", "::1", "[a]", "a\r\nb:1"] {
            assert!(parse(&format!("https://{rest}")).contains("a host and a port"), "{rest}");
        }
        assert!(parse("localhost:80").contains("must start with"));
    }

    #[test]
    fn only_loopback_goes_without_tls() {
        for host in ["keys.example", "192.0.2.1", "127.0.0.1.example", "[2001:db8::1]", "0.0.0.0"] {
            assert!(parse(&format!("http://{host}:1")).contains("needs TLS"), "{host}");
        }
    }
}
