//! A user who is not root, with a home of their own and nothing of Redoubt's in the environment.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rustix::process::geteuid;

use crate::tooling::success;

/// Who the user is when the tests run as root. Otherwise it is whoever runs them.
const NOBODY: u32 = 65534;

/// How the variables start that the user must not inherit. Proxies and certificates are kept.
const PRIVATE: &[&str] = &["CARGO", "GIT_", "LD_", "OUT_DIR", "REDOUBT_", "RUST", "XDG_"];

pub struct User {
    /// What the tests hand over. The user finds it in `$GIVEN`, and can only read it.
    pub given: PathBuf,
    pub home: PathBuf,
}

impl User {
    /// A user in `folder`, which is the test's own.
    pub fn new(folder: &Path) -> Self {
        let this = Self { given: folder.join("given"), home: folder.join("home") };
        let _ = fs::remove_dir_all(&this.given);
        for folder in [folder, &this.given, &this.home] {
            fs::create_dir_all(folder).unwrap();
            fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
        }
        if geteuid().is_root() {
            chown(&this.home, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        assert_ne!(this.run("id -u"), "0\n");
        this
    }

    /// Puts a file or folder in `$GIVEN`, by hard links where the file system allows.
    pub fn give(&self, from: &Path, name: &str) {
        let script = r#"umask 022; mkdir -p "${2%/*}"
            cp -al "$1" "$2" || { rm -rf "$2"; cp -a "$1" "$2"; }"#;
        success(
            Command::new("sh").args(["-ec", script, "sh"]).arg(from).arg(self.given.join(name)),
        );
    }

    /// A shell script in the user's home. Its time limit is only there to end a hang.
    pub fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("timeout");
        shell.args(["7200", "sh", "-ec", script]).current_dir(&self.home);
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            let names_source = name.ends_with("_SOURCE") || name.ends_with("_MIRROR");
            if PRIVATE.iter().any(|start| name.starts_with(start)) && !names_source {
                shell.env_remove(name);
            }
        }
        let path = [self.home.join(".cargo/bin"), self.given.join("rust/bin")];
        let path = path.into_iter().chain(["/usr/bin", "/bin"].map(PathBuf::from));
        shell.env("PATH", env::join_paths(path).unwrap()).env("RUSTUP_AUTO_INSTALL", "0");
        shell.env("HOME", &self.home).env("GIVEN", &self.given);
        if geteuid().is_root() {
            shell.uid(NOBODY).gid(NOBODY);
        }
        shell
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        success(&mut self.shell(script))
    }
}
