//! Packages from Debian's archive, through an apt that shares no state with the system's.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::{Cache, Key};
use crate::files;
use crate::step::Step;

/// Names a mirror, where the system's sources have none.
pub const MIRROR_VARIABLE: &str = "REDOUBT_DEBIAN_MIRROR";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A package, pinned by its suite and name. Point releases leave the archive, so the version is
/// the newest at the time of the download.
pub struct Package {
    /// What the cache and the progress lines call it.
    pub name: &'static str,
    /// Debian's suite.
    pub suite: &'static str,
    /// Which package of that suite.
    pub kind: Kind,
}

/// How a package is found.
#[derive(Debug)]
pub enum Kind {
    /// The source package of this name.
    Source(&'static str),
    /// The last by name of the arm64 binary packages that this regular expression matches.
    Binary(&'static str),
    /// These arm64 binary packages, and all that they depend on.
    WithDependencies(&'static [&'static str]),
}

/// Whether this machine is Debian, or its user has named a mirror.
pub fn is_available() -> bool {
    let release = files::read_text(Path::new("/etc/os-release")).unwrap_or_default();
    env::var_os(MIRROR_VARIABLE).is_some() || release.lines().any(|line| line == "ID=debian")
}

impl Package {
    /// Identifies the package.
    pub fn key(&self) -> Key {
        Key::default().with(self.suite).with(format!("{:?}", self.kind))
    }

    /// A folder with the files of binary packages, or the archives of a source package.
    pub fn fetch(&self, cache: &Cache) -> Result<PathBuf> {
        let name = format!("debian-{}", self.name);
        let title = format!("fetching {} from Debian {}", self.name, self.suite);
        cache.result(&name, &self.key(), &title, |step, out| {
            let apt = Apt::update(step, cache.work(&name), self)?;
            match self.kind {
                Kind::Source(name) => {
                    let mut get = apt.command("apt-get");
                    step.run(get.args(["source", "--download-only", name]).current_dir(out))?;
                }
                Kind::Binary(pattern) => apt.extract(step, pattern, out)?,
                Kind::WithDependencies(names) => apt.extract_all(step, names, out)?,
            }
            files::remove(&apt.0)
        })
    }

    /// Puts the source that this package holds in the new folder `to`.
    pub fn unpack_source(&self, cache: &Cache, step: &Step, to: &Path) -> Result<()> {
        let fetched = self.fetch(cache)?;
        match self.kind {
            // This applies Debian's own patches, without which its trimmed source does not build.
            Kind::Source(_) => step.run(
                Command::new("dpkg-source")
                    .args(["--no-copy", "--extract"])
                    .arg(files::find(&fetched, ".dsc")?)
                    .arg(to),
            ),
            Kind::Binary(_) | Kind::WithDependencies(_) => {
                super::untar(step, &files::find(&fetched.join("usr/src"), ".tar.xz")?, to)
            }
        }
    }
}

/// The folder of a private apt. It verifies all that it fetches against Debian's keyring.
struct Apt(PathBuf);

impl Apt {
    fn update(step: &Step, folder: PathBuf, package: &Package) -> Result<Self> {
        files::make_empty_folder(&folder)?;
        for part in ["lists/partial", "cache/archives/partial", "empty"] {
            files::make_folder(&folder.join(part))?;
        }
        let kind = match package.kind {
            Kind::Source(_) => "deb-src",
            Kind::Binary(_) | Kind::WithDependencies(_) => "deb",
        };
        let (mirror, suite) = (mirror(step)?, package.suite);
        let list =
            format!("{kind} [target=Packages,Sources signed-by={KEYRING}] {mirror} {suite} main\n");
        files::write(&folder.join("sources.list"), list)?;
        files::write(&folder.join("status"), "")?;
        // The system's settings, such as a proxy, still count. Its hooks must not run, and only
        // the main file is read late enough to clear them.
        let hooks = "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n\
                     #clear APT::Update::Post-Invoke-Success;\n#clear APT::Default-Release;\n";
        let path = folder.display();
        let settings = format!(
            r#"{hooks}#clear APT::Architectures;
            APT::Architecture "arm64";
            APT::Architectures {{ "arm64"; }};
            Acquire::Retries "3";
            Dir::Cache "{path}/cache";
            Dir::Etc::Preferences "{path}/status";
            Dir::Etc::PreferencesParts "{path}/empty";
            Dir::Etc::SourceList "{path}/sources.list";
            Dir::Etc::SourceParts "{path}/empty";
            Dir::State::Lists "{path}/lists";
            Dir::State::Status "{path}/status";
            "#
        );
        files::write(&folder.join("apt.conf"), settings)?;
        let apt = Self(folder);
        step.run(apt.command("apt-get").args(["update", "--error-on=any"]))?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("--config-file").arg(self.0.join("apt.conf"));
        command.current_dir(&self.0);
        command
    }

    fn extract(&self, step: &Step, pattern: &str, to: &Path) -> Result<()> {
        let names =
            step.read(self.command("apt-cache").args(["search", "--names-only", pattern]))?;
        let name = names.lines().filter_map(|line| line.split(' ').next()).max();
        let name = name.with_context(|| format!("Debian has no package that matches {pattern}"))?;
        step.run(self.command("apt-get").args(["download", name]))?;
        unpack_binary(step, &files::find(&self.0, ".deb")?, to)
    }

    fn extract_all(&self, step: &Step, names: &[&str], to: &Path) -> Result<()> {
        let options = ["install", "--download-only", "--no-install-recommends", "--yes"];
        step.run(self.command("apt-get").args(options).args(names))?;
        let packages = files::list(&self.0.join("cache/archives"), ".deb")?;
        packages.iter().try_for_each(|package| unpack_binary(step, package, to))
    }
}

fn unpack_binary(step: &Step, package: &Path, to: &Path) -> Result<()> {
    step.run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(to))
}

fn mirror(step: &Step) -> Result<String> {
    if let Ok(mirror) = env::var(MIRROR_VARIABLE) {
        return Ok(mirror);
    }
    let release = files::read_text(Path::new("/etc/os-release"))?;
    let codename = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    // This form works before the first `apt-get update`.
    let sources = step.read(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format=$(RELEASE) $(COMPONENT) $(REPO_URI)",
    ]))?;
    choose_mirror(&sources, codename.unwrap_or("stable"))
        .with_context(|| format!("apt's sources name no Debian mirror: set {MIRROR_VARIABLE}"))
}

/// Third parties' repositories use Debian's codenames too, but have no `-updates` suite.
fn choose_mirror(sources: &str, codename: &str) -> Option<String> {
    let updates = format!("{codename}-updates");
    let suites = [&updates, "stable-updates", codename, "stable", "testing", "unstable", "sid"];
    suites.iter().find_map(|suite| {
        let start = format!("{suite} main ");
        let mut mirrors = sources.lines().filter_map(|line| line.strip_prefix(&start));
        mirrors.find(|uri| !uri.starts_with("cdrom:")).map(str::to_owned)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_debians_own_and_not_a_third_partys() {
        let sources = "bookworm main https://vendor.example/apt/\n\
                       bookworm-security main http://mirror.example/security/\n\
                       bookworm main http://mirror.example/debian/\n\
                       bookworm-updates main http://mirror.example/debian/\n";
        let mirror = choose_mirror(sources, "bookworm");
        assert_eq!(mirror.as_deref(), Some("http://mirror.example/debian/"));
        assert_eq!(choose_mirror("bookworm main cdrom://disc/\n", "bookworm"), None);
    }
}
