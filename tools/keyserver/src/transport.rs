//! A connection for one request, with or without TLS, that ends at a fixed time.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use openssl::{
    hash::MessageDigest,
    ssl::{HandshakeError, SslAcceptor, SslConnector, SslFiletype, SslMethod, SslVersion},
    x509::{X509Ref, X509VerifyResult, store::X509StoreBuilder},
};

use crate::{Url, url::is_loopback};

const WRITE_PATIENCE: Duration = Duration::from_secs(10);

pub trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    /// What both ends know the server by: its certificate's digest, or else its socket's address.
    pub audience: String,
}

/// A time-out for each read would let a peer hold the connection by sending a byte now and then.
#[derive(Debug)]
pub struct Timed {
    socket: TcpStream,
    deadline: Instant,
}

impl Timed {
    pub fn new(socket: TcpStream, patience: Duration) -> Self {
        Self { socket, deadline: Instant::now() + patience }
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.time_left()?)?;
        self.socket.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })
    }
}

impl Write for Timed {
    /// A peer that was too slow is still told so, and the server's own time does not count.
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(Some(WRITE_PATIENCE))?;
        let written = self.socket.write(buffer)?;
        if written < buffer.len() { Err(ErrorKind::TimedOut.into()) } else { Ok(written) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The server's side of TLS 1.3. Both files are in PEM.
pub fn acceptor(certificate: &Path, key: &Path) -> Result<SslAcceptor> {
    let mut tls = SslAcceptor::mozilla_modern_v5(SslMethod::tls_server())?;
    tls.set_certificate_chain_file(certificate)
        .with_context(|| format!("cannot use {} as a TLS certificate", certificate.display()))?;
    tls.set_private_key_file(key, SslFiletype::PEM)
        .and_then(|()| tls.check_private_key())
        .with_context(|| format!("cannot use {} as that certificate's key", key.display()))?;
    Ok(tls.build())
}

pub fn accept(socket: Timed, tls: Option<&SslAcceptor>) -> Result<Connection> {
    let Some(tls) = tls else { return Ok(plain(socket.socket.local_addr()?, socket)) };
    let stream = tls.accept(socket).map_err(handshake_error)?;
    let audience = fingerprint(stream.ssl().certificate())?;
    Ok(Connection { stream: Box::new(stream), audience })
}

/// With `authorities`, a PEM file, the server's certificate must come from one of those alone.
pub fn connect(url: &Url, authorities: Option<&Path>, patience: Duration) -> Result<Connection> {
    ensure!(url.tls || authorities.is_none(), "--keyserver-ca needs an https:// URL");
    let tls = url.tls.then(|| connector(authorities)).transpose()?;
    let mut socket = Err(anyhow!("its name has no address that may be used"));
    for address in (url.host.as_str(), url.port).to_socket_addrs()? {
        if socket.is_err() && (url.tls || is_loopback(address.ip())) {
            socket = TcpStream::connect_timeout(&address, patience).map_err(Into::into);
        }
    }
    let socket = Timed::new(socket?, patience);
    let Some(tls) = tls else { return Ok(plain(socket.socket.peer_addr()?, socket)) };
    let stream = tls.connect(&url.host, socket).map_err(handshake_error)?;
    let audience = fingerprint(stream.ssl().peer_certificate().as_deref())?;
    Ok(Connection { stream: Box::new(stream), audience })
}

fn connector(authorities: Option<&Path>) -> Result<SslConnector> {
    let mut tls = SslConnector::builder(SslMethod::tls_client())?;
    tls.set_min_proto_version(Some(SslVersion::TLS1_3))?;
    if let Some(path) = authorities {
        // An empty store takes the place of the system's.
        tls.set_cert_store(X509StoreBuilder::new()?.build());
        tls.set_ca_file(path)
            .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    }
    Ok(tls.build())
}

fn plain(server: SocketAddr, socket: Timed) -> Connection {
    let audience = SocketAddr::new(server.ip().to_canonical(), server.port()).to_string();
    Connection { stream: Box::new(socket), audience }
}

fn fingerprint(certificate: Option<&X509Ref>) -> Result<String> {
    let certificate = certificate.context("the server has no certificate")?;
    Ok(hex::encode(certificate.digest(MessageDigest::sha256())?))
}

fn handshake_error(error: HandshakeError<Timed>) -> anyhow::Error {
    match &error {
        HandshakeError::Failure(stream) if stream.ssl().verify_result() != X509VerifyResult::OK => {
            anyhow!("its TLS certificate is not trusted: {}", stream.ssl().verify_result())
        }
        _ => anyhow!("TLS failed: {error}"),
    }
}
