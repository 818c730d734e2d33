//! The root file systems of the host and the guest, as reproducible cpio archives.

use std::io::Write;

use anyhow::Result;
use cpio::newc::{self, Builder, ModeFileType};

use crate::busybox;

const FOLDERS: &[&str] =
    &["bin", "dev", "etc", "mnt", "proc", "root", "run", "sys", "tmp", "usr", "usr/bin"];

const FILES: &[(&str, &str)] = &[
    ("etc/group", "root:x:0:\n"),
    ("etc/hosts", "127.0.0.1 localhost\n"),
    ("etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"),
];

/// A root file system with BusyBox and `programs` in `/bin`. The first of those is `/init`.
pub fn archive(busybox: &[u8], programs: &[(&str, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut archive = Vec::new();
    let mut add = |entry: Builder, content: &[u8]| -> Result<()> {
        let mut writer = entry.write(&mut archive, content.len().try_into()?);
        writer.write_all(content)?;
        writer.finish()?;
        Ok(())
    };
    let entry = |path: &str, mode, kind| Builder::new(path).mode(mode).set_mode_file_type(kind);
    let link = |path: &str| entry(path, 0o777, ModeFileType::Symlink);
    let program = |name: &str| entry(&format!("bin/{name}"), 0o755, ModeFileType::Regular);

    for folder in FOLDERS {
        add(entry(folder, 0o755, ModeFileType::Directory), b"")?;
    }
    for (path, text) in FILES {
        add(entry(path, 0o644, ModeFileType::Regular), text.as_bytes())?;
    }
    // The kernel opens the console for init before anything can mount /dev.
    add(entry("dev/console", 0o600, ModeFileType::Char).rdev_major(5).rdev_minor(1), b"")?;
    add(program("busybox"), busybox)?;
    for applet in busybox::applets(busybox)? {
        add(link(&format!("bin/{applet}")), b"busybox")?;
    }
    add(link("usr/bin/env"), b"/bin/busybox")?;
    for (name, content) in programs {
        add(program(name), content)?;
    }
    if let Some((init, _)) = programs.first() {
        add(link("init"), format!("bin/{init}").as_bytes())?;
    }
    Ok(newc::trailer(archive)?)
}
