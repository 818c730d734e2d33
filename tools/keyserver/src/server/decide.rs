//! Deciding on one request: who asks, whether they may, and the log's entry.
//!
//! A request's effect, its nonce and its entry are one transaction, which is on the disk before the
//! reply leaves. Requests take turns, so none gets a lockbox after a revocation has been confirmed.

use std::{io::Write, net::IpAddr};

use redoubt_identity::{Enrolment, FirmwareKeys};
use rusqlite::{Connection, params};

use super::{database::exists, hsm::Hsm, images, log, machines};
use crate::{
    api::{self, Decision, Key, ReadLog, Request},
    http::{self, Refusal},
    signature::{Authorization, Signed, now},
};

/// How far a request's time may be from the server's, in seconds.
const CLOCK_TOLERANCE: i64 = 300;
/// How long a nonce is remembered. It is more than that, in case the server's clock is set back.
const NONCE_LIFE: i64 = 12 * CLOCK_TOLERANCE;

/// A reply and the words for the log, or a refusal.
pub type Verdict<T> = Result<(T, String), Refusal>;

/// All that decisions depend on.
pub struct Judge {
    pub database: Connection,
    pub hsm: Hsm,
    pub administrator: Key,
}

/// What a route works with.
pub struct Case<'a> {
    pub database: &'a Connection,
    pub hsm: &'a Hsm,
    /// Who asks.
    pub client: Key,
    is_administrator: bool,
}

/// Who may use a route. The administrator may use all, but owns only its own images.
#[derive(Clone, Copy)]
enum Role {
    Administrator,
    Owner,
    /// Anyone whom the server knows. The route checks the rest.
    Launcher,
}

type Route = fn(&Case, &[u8]) -> Verdict<Vec<u8>>;

macro_rules! routes {
    ($($request:ty: $role:ident, $handler:path;)*) => {
        &[$((<$request>::PATH, Role::$role, |case, body| call::<$request>(case, body, $handler))),*]
    };
}

const ROUTES: &[(&str, Role, Route)] = routes! {
    FirmwareKeys: Administrator, machines::trust;
    api::Distrust: Administrator, machines::distrust;
    Enrolment: Administrator, machines::challenge;
    api::Enrol: Administrator, machines::enrol;
    api::Revoke: Administrator, machines::revoke;
    api::ListMachines: Administrator, machines::list;
    api::ReadLog: Administrator, read_log;
    api::Allow: Administrator, images::allow;
    api::Deposit: Owner, images::deposit;
    api::Withdraw: Owner, images::withdraw;
    api::MakeLockbox: Launcher, images::make_lockbox;
};

impl Judge {
    /// Returns the reply's body. A request that could not be read is only logged.
    pub fn decide(
        &mut self,
        peer: IpAddr,
        audience: &str,
        request: Result<http::Request, Refusal>,
    ) -> Result<Vec<u8>, Refusal> {
        let Self { database, hsm, administrator } = self;
        let mut transaction = database.transaction()?;
        let (mut client, mut path) = (None, None);
        let verdict = request.and_then(|request| {
            let route = ROUTES.iter().find(|route| route.0 == request.path);
            path = route.map(|route| route.0);
            let key = authenticate(&transaction, *administrator, audience, &request)?;
            client = Some(key);
            let &(_, role, route) = route.ok_or(Refusal::new(404, "there is no such route"))?;
            require(request.method == "POST", 405, "every request is a POST")?;

            // A refusal undoes what the route has changed.
            let changes = transaction.savepoint()?;
            let is_administrator = key == *administrator;
            let case = Case { database: &changes, hsm, client: key, is_administrator };
            case.check(role)?;
            let verdict = route(&case, &request.body)?;
            changes.commit()?;
            Ok(verdict)
        });
        let (status, outcome) = match &verdict {
            Ok((_, done)) => (200, done),
            Err(Refusal(status, cause)) => (*status, cause),
        };
        let entry = log::add(&transaction, peer, client, path, status, outcome)?;
        transaction.commit()?;
        let _ = writeln!(std::io::stderr(), "{entry}");
        verdict.map(|(reply, _)| reply)
    }
}

impl Case<'_> {
    fn check(&self, role: Role) -> Result<(), Refusal> {
        match role {
            _ if self.is_administrator => Ok(()),
            Role::Administrator => Err(Refusal::new(403, "only the administrator may do that")),
            Role::Owner => require(
                exists(self.database, "SELECT 1 FROM owners WHERE owner = ?", [self.client.0])?,
                403,
                "only an owner whom the administrator has allowed may do that",
            ),
            Role::Launcher => Ok(()),
        }
    }
}

fn authenticate(
    database: &Connection,
    administrator: Key,
    audience: &str,
    request: &http::Request,
) -> Result<Key, Refusal> {
    let header = request.authorization.as_deref().and_then(Authorization::parse);
    let header = header.ok_or(Refusal::new(401, "the request is not signed"))?;
    let Authorization { key, time, nonce, .. } = header;
    let signed = Signed { audience, path: &request.path, body: &request.body };
    require(header.covers(&signed), 401, "the signature is wrong, or for another server")?;
    let known = "SELECT 1 FROM owners WHERE owner = ?1 UNION ALL SELECT 1 FROM launchers WHERE launcher = ?1";
    let is_known = key == administrator || exists(database, known, [key.0])?;
    require(is_known, 401, format!("the key {key} is unknown here"))?;

    let now = now();
    let is_recent = (now - CLOCK_TOLERANCE..=now + CLOCK_TOLERANCE).contains(&time);
    require(
        is_recent,
        401,
        format!("the request's time is over {CLOCK_TOLERANCE} s from the server's"),
    )?;
    database.execute("DELETE FROM nonces WHERE time < ?", [now - NONCE_LIFE])?;
    let added =
        database.execute("INSERT OR IGNORE INTO nonces VALUES (?, ?)", params![nonce.0, time])?;
    require(added == 1, 401, "the request is a replay")?;
    Ok(key)
}

fn call<R: Request>(
    case: &Case,
    body: &[u8],
    handler: fn(&Case, &R) -> Verdict<R::Reply>,
) -> Verdict<Vec<u8>> {
    // The parser's own message may quote the body, and so a seed.
    let request = serde_json::from_slice(body).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        Refusal::new(400, format!("the body is malformed, at line {line} and column {column}"))
    })?;
    let (reply, outcome) = handler(case, &request)?;
    Ok((serde_json::to_vec(&reply)?, outcome))
}

fn read_log(case: &Case, request: &ReadLog) -> Verdict<Vec<Decision>> {
    Ok((log::read(case.database, request.after)?, "read the log".into()))
}

/// Refuses with `status` unless `condition` holds.
pub fn require(condition: bool, status: u16, cause: impl Into<String>) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(Refusal::new(status, cause)) }
}

macro_rules! own_failures {
    ($($error:ty),*) => {
        $(impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                Self(500, format!("the server failed: {error:#}"))
            }
        })*
    };
}

own_failures!(anyhow::Error, rusqlite::Error, serde_json::Error);
