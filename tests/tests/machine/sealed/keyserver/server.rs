//! A key server of a test's own, on loopback, and a client that follows `docs/keyserver.md`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::UNIX_EPOCH;

use redoubt_abi::boot::digest;
use redoubt_identity::{Owner, random_secret};

use crate::sandbox::{Outcome, Sandbox};

/// The server's folder. Its name has what a configuration file or a URI minds.
pub const FOLDER: &str = "keys#1=?%";
/// The file that gets all that servers print on stderr.
pub const MESSAGES: &str = "server.log";

/// Dropping it is `kill -9`. The sandbox's default key is its administrator.
pub struct Server<'a> {
    sandbox: &'a Sandbox,
    process: Child,
    pub url: String,
}

impl<'a> Server<'a> {
    /// The words that start a server on a free port.
    pub fn line(options: &str) -> String {
        format!("keyserver --folder {FOLDER} --listen 127.0.0.1:0 {options}")
    }

    pub fn start(sandbox: &'a Sandbox, options: &str) -> Self {
        Self::start_as(sandbox, sandbox.command(&Self::line(options), &[]))
    }

    pub fn start_as(sandbox: &'a Sandbox, mut command: Command) -> Self {
        let messages = File::options().append(true).create(true).open(sandbox.path(MESSAGES));
        let mut process = command.stdout(Stdio::piped()).stderr(messages.unwrap()).spawn().unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let messages = || fs::read_to_string(sandbox.path(MESSAGES)).unwrap();
        let url = url.unwrap_or_else(|| panic!("the server has ended: {}", messages())).unwrap();
        Self { sandbox, process, url }
    }

    /// The option that names it.
    pub fn option(&self) -> String {
        format!("--keyserver {}", self.url)
    }

    /// Runs `redoubt keyserver LINE` against it.
    pub fn ask(&self, line: &str) -> Outcome {
        self.sandbox.redoubt(&format!("keyserver {line} {}", self.option()), &[])
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// The bytes of a request that the sandbox's default key has signed.
    pub fn request(&self, path: &str, body: &str) -> String {
        signed(self.sandbox, self.address(), now(), path, body)
    }

    /// Requires this status, and these words in the reply.
    #[track_caller]
    pub fn assert_answers(&self, request: &str, status: u16, words: &str) {
        let reply = send(self.address(), request).unwrap();
        assert!(has_status(&reply, status) && reply.contains(words), "{reply}");
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

pub fn signed(sandbox: &Sandbox, audience: &str, time: u64, path: &str, body: &str) -> String {
    let client = Owner::open(Some(&sandbox.path("redoubt/owner.key"))).unwrap();
    let (nonce, hash) =
        (hex::encode(*random_secret().unwrap()), hex::encode(digest(body.as_bytes())));
    let message =
        format!("redoubt key server request 1\n{audience}\n{path}\n{time}\n{nonce}\n{hash}\n");
    let (key, signature) =
        (hex::encode(client.public_key()), hex::encode(client.sign(message.as_bytes())));
    format!(
        "POST {path} HTTP/1.1\r\nAuthorization: Redoubt {key} {time} {nonce} {signature}\r\n\
        Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Returns the whole reply.
pub fn send(address: &str, request: &str) -> io::Result<String> {
    let (mut socket, mut reply) = (TcpStream::connect(address)?, String::new());
    socket.write_all(request.as_bytes())?;
    socket.read_to_string(&mut reply).map(|_| reply)
}

pub fn has_status(reply: &str, status: u16) -> bool {
    reply.starts_with(&format!("HTTP/1.1 {status} "))
}

/// The public half of the key in `file`.
pub fn key(sandbox: &Sandbox, file: &str) -> String {
    sandbox.redoubt("keyserver key --key", &[file]).success().trim().to_owned()
}
