//! Asking a key server.

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use redoubt_identity::Owner;
use redoubt_protocol::message::printable;
use zeroize::Zeroizing;

use crate::{
    Url,
    api::{Failure, Request},
    http::{self, Refusal},
    server::MAX_REQUEST,
    signature::{Authorization, Signed, now},
    transport,
};

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_REPLY: usize = 1 << 20;

/// Who asks, and whom.
pub struct Client {
    /// The server.
    pub url: Url,
    /// A PEM file with the only authorities to trust for TLS. Without it, they are the system's.
    pub authorities: Option<PathBuf>,
    /// The key that signs the requests.
    pub key: Owner,
}

impl Client {
    /// Sends one request on a new connection. A refusal is an error that names the server's cause.
    pub fn ask<R: Request>(&self, request: &R) -> Result<R::Reply> {
        let url = &self.url;
        let (status, reply) =
            self.exchange(request).with_context(|| format!("cannot ask the key server {url}"))?;
        match (status, serde_json::from_slice(&reply)) {
            (200, _) => serde_json::from_slice(&reply).ok(),
            (_, Ok(Failure { error })) => bail!("the key server refused: {}", printable(&error)),
            _ => None,
        }
        .with_context(|| format!("{url} does not answer as a key server does (status {status})"))
    }

    fn exchange<R: Request>(&self, request: &R) -> Result<(u16, http::Body)> {
        // It must not grow, which would leave copies of a seed behind.
        let mut body = Zeroizing::new(Vec::with_capacity(MAX_REQUEST));
        serde_json::to_writer(&mut *body, request)?;
        let mut connection = transport::connect(&self.url, self.authorities.as_deref(), PATIENCE)?;
        let signed = Signed { audience: &connection.audience, path: R::PATH, body: &body };
        let head = format!(
            "POST {} HTTP/1.1\r\nHost: {}\r\nAuthorization: {}",
            R::PATH,
            self.url.authority(),
            Authorization::new(&self.key, now(), &signed)?
        );
        // A server that refuses early says why, which is worth more than a broken pipe.
        let _ = connection.stream.write_all(&http::message(&head, &body));
        http::read_reply(&mut connection.stream, MAX_REPLY)
            .map_err(|Refusal(_, cause)| anyhow!("it gave no reply: {cause}"))
    }
}
