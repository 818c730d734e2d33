//! The projects' own release tarballs, verified by their maintainers' signatures.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cache::{Cache, Key};
use crate::step::Step;
use crate::{files, system};

/// Gives the key whose fingerprint follows. It needs no trust: the fingerprints are pinned.
pub const KEY_SERVER: &str = "https://keyserver.ubuntu.com/pks/lookup?op=get&search=0x";

/// A signed tarball.
pub struct Release<'a> {
    /// What the cache and the progress lines call it.
    pub name: &'a str,
    /// The tarball's address.
    pub tarball: &'a str,
    /// The address of its detached signature.
    pub signature: &'a str,
    /// Whether the signature is over the tarball with its xz compression taken off.
    pub signed_uncompressed: bool,
    /// The fingerprint of the primary key that signs it.
    pub signer: &'a str,
    /// Where to get that key.
    pub key_server: &'a str,
}

impl Release<'_> {
    /// Identifies the release.
    pub fn key(&self) -> Key {
        Key::default().with(self.tarball).with(self.signer)
    }

    /// The verified tarball.
    pub fn fetch(&self, cache: &Cache) -> Result<PathBuf> {
        let name = format!("release-{}", self.name);
        let title = format!("fetching {}", self.tarball);
        let folder = cache.result(&name, &self.key(), &title, |step, out| {
            system::require(cache, &[system::UPSTREAM])?;
            let work = cache.work(&name);
            files::make_empty_folder(&work)?;
            let tarball = out.join("tarball");
            download(step, self.tarball, &tarball)?;
            self.verify(step, &work, &tarball)?;
            files::remove(&work)
        })?;
        Ok(folder.join("tarball"))
    }

    fn verify(&self, step: &Step, work: &Path, tarball: &Path) -> Result<()> {
        let (key, signature) = (work.join("key"), work.join("signature"));
        download(step, &format!("{}{}", self.key_server, self.signer), &key)?;
        download(step, self.signature, &signature)?;
        let mut signed = tarball.to_owned();
        if self.signed_uncompressed {
            signed = work.join("signed");
            files::copy(tarball, &signed.with_extension("xz"))?;
            step.run(Command::new("xz").arg("--decompress").arg(signed.with_extension("xz")))?;
        }
        let gpg = || {
            let mut command = Command::new("gpg");
            command.args(["--batch", "--no-autostart", "--homedir"]).arg(work);
            command
        };
        step.run(gpg().arg("--import").arg(key))?;
        let report =
            step.read(gpg().args(["--status-fd=1", "--verify"]).args([signature, signed]))?;
        // The last field of this line is the primary key's fingerprint.
        let is_signed = report.lines().any(|line| {
            line.starts_with("[GNUPG:] VALIDSIG ") && line.rsplit(' ').next() == Some(self.signer)
        });
        ensure!(is_signed, "{} is not signed by the key {}", self.tarball, self.signer);
        Ok(())
    }
}

fn download(step: &Step, address: &str, to: &Path) -> Result<()> {
    step.run(
        Command::new("curl")
            .args(["--fail", "--location", "--no-progress-meter", "--retry", "3"])
            .args(["--speed-time", "60", "--output"])
            .arg(to)
            .arg(address),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_accepted_only_unchanged_and_from_the_pinned_signer() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(&folder.path().join("cache"));
        system::require(&cache, &[system::UPSTREAM]).unwrap();
        let script = r#"set -e
            export GNUPGHOME="$PWD"
            trap 'gpgconf --kill all' EXIT
            echo source > good
            for signer in maintainer stranger; do
                gpg --batch --passphrase '' --quick-generate-key $signer ed25519 >&2
                gpg --local-user $signer --output $signer.sig --detach-sign good
            done
            cp good same; xz --keep good; echo sauce > changed
            pinned=$(gpg --with-colons --list-keys maintainer | grep ^fpr | cut -d: -f10)
            gpg --export > "key-$pinned"
            printf %s "$pinned""#;
        let step = cache.step("signing", "signing").unwrap();
        let signer =
            step.read(Command::new("sh").args(["-c", script]).current_dir(&folder)).unwrap();
        let address = |name| format!("file://{}/{name}", folder.path().display());
        let fetch = |tarball: &'static str, signature| {
            let release = Release {
                name: "test",
                tarball: &address(tarball),
                signature: &address(signature),
                signed_uncompressed: tarball.ends_with(".xz"),
                signer: &signer,
                key_server: &address("key-"),
            };
            release.fetch(&cache).map_err(|error| error.to_string())
        };
        assert!(files::holds(&fetch("good", "maintainer.sig").unwrap(), "source\n"));
        assert!(fetch("good.xz", "maintainer.sig").unwrap().exists());
        assert!(fetch("same", "stranger.sig").unwrap_err().contains("is not signed by"));
        assert!(fetch("changed", "maintainer.sig").unwrap_err().contains("BAD signature"));
    }
}
