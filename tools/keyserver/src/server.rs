//! The server: its set-up, and a thread for each connection.

mod database;
mod decide;
mod hsm;
mod images;
mod limits;
mod log;
mod machines;

use std::{
    fs::{File, TryLockError},
    io::{self, Read},
    net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use openssl::ssl::SslAcceptor;
use redoubt_identity::Folder;
use redoubt_protocol::sync::lock;

pub use self::hsm::{Token, use_own_softhsm};
use self::{decide::Judge, hsm::Hsm, limits::Limits};
use crate::{
    Url,
    api::{Failure, Key},
    http::{self, Refusal},
    transport::{self, Timed},
    url::is_loopback,
};

/// The longest body.
pub(crate) const MAX_REQUEST: usize = 16 << 10;
/// How long a client has to send its whole request, the TLS handshake included.
const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
/// How long, and for how many bytes, the server waits for a client to stop sending.
const LINGER: (Duration, u64) = (Duration::from_secs(1), 1 << 20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// How to run a server.
pub struct Config {
    /// Its own folder. A missing or empty one is set up.
    pub folder: PathBuf,
    /// Where it listens.
    pub address: SocketAddr,
    /// The PEM files of its TLS certificate and of that certificate's key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The token that keeps its key. `None` is a SoftHSM2 in its folder: see [`use_own_softhsm`].
    pub token: Option<Token>,
    /// The administrator's public key.
    pub administrator: Key,
    /// How many requests one address may make in a minute.
    pub rate: u32,
}

/// A server that listens.
pub struct Server {
    listener: TcpListener,
    tls: Option<SslAcceptor>,
    limits: Limits,
    judge: Mutex<Judge>,
    _claim: File,
}

impl Server {
    /// Opens the server's folder and its token, and listens.
    pub fn new(config: &Config) -> Result<Self> {
        let address = config.address;
        check_exposure(address.ip(), config.tls.is_some())?;
        let tls =
            config.tls.as_ref().map(|(certificate, key)| transport::acceptor(certificate, key));
        let tls = tls.transpose()?;
        let open = || {
            let claim = claim(&config.folder)?;
            let database = database::open(&config.folder)?;
            let hsm = Hsm::open(&config.folder, config.token.as_ref(), &database)?;
            anyhow::Ok((claim, Judge { database, hsm, administrator: config.administrator }))
        };
        let (_claim, judge) = open().with_context(|| {
            format!("cannot use {} as a key server's folder", config.folder.display())
        })?;
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self {
            listener,
            tls,
            limits: Limits::new(config.rate),
            judge: Mutex::new(judge),
            _claim,
        })
    }

    /// Where it listens.
    pub fn url(&self) -> Result<Url> {
        let address = self.listener.local_addr()?;
        Ok(Url { tls: self.tls.is_some(), host: address.ip().to_string(), port: address.port() })
    }

    /// Serves until the process is killed, which is safe at any moment.
    pub fn run(&self) -> ! {
        thread::scope(|scope| {
            loop {
                let Ok((socket, peer)) = self.listener.accept() else {
                    thread::sleep(PAUSE_AFTER_FAILURE);
                    continue;
                };
                // Without a place, or a thread, the connection is closed unanswered.
                let Some(place) = self.limits.enter(peer.ip()) else { continue };
                let _ = thread::Builder::new().spawn_scoped(scope, move || {
                    let _ = self.serve(socket, peer.ip().to_canonical());
                    drop(place);
                });
            }
        })
    }

    /// An error means that the client has gone, or speaks no TLS.
    fn serve(&self, socket: TcpStream, peer: IpAddr) -> Result<()> {
        let timed = Timed::new(socket.try_clone()?, REQUEST_PATIENCE);
        let admitted = self.limits.count(peer);
        let mut connection = transport::accept(timed, self.tls.as_ref())?;
        let reply = match admitted {
            Ok(()) => {
                let request = http::read_request(&mut connection.stream, MAX_REQUEST);
                lock(&self.judge).decide(peer, &connection.audience, request)
            }
            // Logging each one would let a flood keep the database busy.
            Err(excess) if excess.is_first => {
                lock(&self.judge).decide(peer, "", Err(excess.refusal))
            }
            Err(excess) => Err(excess.refusal),
        };
        let (status, body) = match reply {
            Ok(body) => (200, body),
            Err(Refusal(status, error)) => (status, serde_json::to_vec(&Failure { error })?),
        };
        http::write_reply(&mut connection.stream, status, &body)?;

        // Closing with unread data would reset the connection, and the client could lose the reply.
        socket.shutdown(Shutdown::Write)?;
        io::copy(&mut Timed::new(socket, LINGER.0).take(LINGER.1), &mut io::sink())?;
        Ok(())
    }
}

fn check_exposure(address: IpAddr, has_tls: bool) -> Result<()> {
    ensure!(
        has_tls || is_loopback(address),
        "{address} is not a loopback address, so it needs TLS: give --tls-certificate and --tls-key"
    );
    Ok(())
}

/// Takes the sole right to the folder, which lasts while the result is open.
fn claim(path: &Path) -> Result<File> {
    let folder = Folder::create(path)?;
    let claim = File::open(path)?;
    match claim.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another key server is using it"),
        locked => locked?,
    }
    ensure!(
        path.join(database::FILE).exists() || path.read_dir()?.next().is_none(),
        "it is not empty, and holds no key server's records"
    );
    folder.make_private(&[])?;
    Ok(claim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_address_but_loopback_needs_tls() {
        let is_allowed = |address: &str, tls| check_exposure(address.parse().unwrap(), tls).is_ok();
        for address in ["0.0.0.0", "::", "192.0.2.1", "::ffff:192.0.2.1"] {
            assert!(!is_allowed(address, false) && is_allowed(address, true), "{address}");
        }
        assert!(is_allowed("127.0.0.1", false) && is_allowed("::1", false));
    }
}
