//! Files that the launcher sends.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use redoubt_init::process::Process;
use redoubt_protocol::host::GuestId;
use redoubt_protocol::mux::{Stream, WINDOW};

const GUESTS: &str = "/run/guests";

/// A guest's files and sockets. Dropping it removes them.
pub struct GuestFolder(PathBuf);

impl GuestFolder {
    /// Makes the folder, and fills it with the `files` that `client` sends: names and sizes.
    pub fn receive(id: GuestId, client: &Stream, files: &[(&str, u64)]) -> Result<Self> {
        let folder = Self(format!("{GUESTS}/{}", id.0).into());
        fs::create_dir_all(&folder.0).context("cannot make the guest's folder on the host")?;
        for &(name, size) in files {
            File::create(folder.path(name))
                .and_then(|mut file| copy(client, size, &mut file))
                .with_context(|| format!("cannot store the {name} on the host"))?;
        }
        Ok(folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl Drop for GuestFolder {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}

/// Unpacks the cpio archive that `client` sends in the root folder, over what is there.
pub fn unpack(client: &Stream, size: u64) -> Result<()> {
    let (stdin, mut archive) = io::pipe()?;
    let (mut errors, stderr) = io::pipe()?;
    let mut command = Command::new("busybox");
    command.args(["cpio", "-idmu"]).current_dir("/");
    command.stdin(stdin).stdout(Stdio::null()).stderr(stderr);
    let cpio = Process::spawn(command).context("cannot start cpio on the host")?;

    let mut complaints = Vec::new();
    let copied = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, || errors.read_to_end(&mut complaints))?;
        let copied = copy(client, size, &mut archive);
        drop(archive);
        copied
    });
    let complaints = String::from_utf8_lossy(&complaints);
    ensure!(cpio.wait().success(), "cannot unpack the files on the host: {}", complaints.trim());
    copied.context("cannot unpack the files on the host")
}

fn copy(client: &Stream, size: u64, to: &mut impl Write) -> io::Result<()> {
    // System calls are dear under emulation, so each takes all that has arrived.
    let copied = io::copy(&mut BufReader::with_capacity(WINDOW, client.take(size)), to)?;
    if copied < size {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}
