//! `redoubt doctor`: what this computer lacks, and how to get it.

use std::{fs, process::Command};

use anyhow::Result;
use clap::Args;
use redoubt_launcher::Images;
use redoubt_setup::{
    carried, find_program,
    packages::{self, Package},
};
use serde_json::json;

use crate::{scope::FAILURE, stdio};

/// The first with `pidfd_open`.
const OLDEST_LINUX: [u32; 2] = [5, 3];

const GET_IMAGES: &str =
    "in a checkout, run `cargo xtask build`; otherwise correct or unset REDOUBT_IMAGES";

#[derive(Debug, Args)]
#[command(after_help = "Exit status: 0 if a realm can be run, and otherwise 125.")]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One line of the report.
struct Check {
    name: &'static str,
    /// Whether no realm runs without it.
    required: bool,
    /// What was found, or what is missing.
    detail: String,
    /// `None` if all is well.
    remedy: Option<String>,
}

pub fn doctor(args: &Doctor) -> Result<u8> {
    let mut checks = vec![kernel()];
    checks.push(Check::packages("running", true, &[packages::RUN, packages::LIBRARIES]));
    checks.extend(images()?);
    checks.push(Check::packages("seal --root", false, &[packages::ROOT_DISKS]));
    checks.push(Check::packages("keyserver", false, &[packages::KEY_SERVER]));
    checks.push(Check::packages("--gdb", false, &[packages::DEBUGGER]));

    let ready = checks.iter().all(|check| check.remedy.is_none() || !check.required);
    if args.json {
        let checks: Vec<_> = checks.iter().map(Check::json).collect();
        stdio::print_json(json!({ "ready": ready, "checks": checks }))?;
    } else {
        checks.iter().try_for_each(Check::print)?;
    }
    Ok(if ready { 0 } else { FAILURE })
}

fn kernel() -> Check {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|n| n.parse().ok()).collect();
    let [major, minor] = OLDEST_LINUX;
    let remedy = format!("use Linux {major}.{minor} or later, with /proc mounted");
    let is_old = version[..] < OLDEST_LINUX[..];
    Check::required("Linux", release.trim(), is_old.then_some(&remedy))
}

/// The images if they are there, and otherwise all that it takes to build them.
fn images() -> Result<Vec<Check>> {
    let first = match (Images::from_env(), carried::images_folder()?) {
        (Err(_), Some(folder)) if !folder.exists() => {
            Check::required("images", "will be built on first use, or by `redoubt images`", None)
        }
        (Err(_), None) => Check::required("images", "REDOUBT_IMAGES is not set", Some(GET_IMAGES)),
        _ => {
            let images = Images::get()?;
            let found = image_files(&images);
            if found.remedy.is_none() {
                return Ok(vec![found, emulator(&images)]);
            }
            found
        }
    };
    let cargo = match find_program("cargo") {
        Some(path) => Check::required("Rust", &path.to_string_lossy(), None),
        None => Check::required("Rust", "no `cargo` in PATH", Some("see https://rustup.rs")),
    };
    Ok(vec![first, cargo, Check::packages("building", true, &[packages::PROGRAM, packages::BUILD])])
}

fn image_files(images: &Images) -> Check {
    let (host, guest) = (images.host_initrd(), images.guest_initrd());
    let files = [images.qemu(), images.firmware(), images.kernel(), images.loader(), host, guest];
    let missing = files.iter().filter(|file| fs::File::open(file).is_err());
    let missing: Vec<_> = missing.filter_map(|file| file.file_name()?.to_str()).collect();
    let folder = images.folder().to_string_lossy();
    if missing.is_empty() {
        return Check::required("images", &folder, None);
    }
    Check::required("images", &format!("{folder} lacks {}", missing.join(" ")), Some(GET_IMAGES))
}

fn emulator(images: &Images) -> Check {
    let first_line =
        |text: &[u8]| String::from_utf8_lossy(text).lines().next().unwrap_or_default().to_owned();
    let cause = match Command::new(images.qemu()).arg("--version").output() {
        Ok(run) if run.status.success() => {
            return Check::required("QEMU", &first_line(&run.stdout), None);
        }
        Ok(run) => first_line(&run.stderr),
        Err(error) => error.to_string(),
    };
    let remedy = "install the library that it names, or use images built for this computer";
    Check::required("QEMU", &format!("does not start: {cause}"), Some(remedy))
}

impl Check {
    fn required(name: &'static str, detail: &str, remedy: Option<&str>) -> Self {
        Self { name, required: true, detail: detail.to_owned(), remedy: remedy.map(str::to_owned) }
    }

    fn packages(name: &'static str, required: bool, lists: &[&[Package]]) -> Self {
        let (detail, remedy) = match &packages::missing(lists)[..] {
            [] => ("its packages are installed".to_owned(), None),
            names => (format!("needs {}", names.join(" ")), Some(packages::how_to_install(names))),
        };
        Self { name, required, detail, remedy }
    }

    fn state(&self) -> &'static str {
        match self.remedy {
            None => "ok",
            Some(_) if self.required => "missing",
            Some(_) => "optional",
        }
    }

    fn print(&self) -> Result<()> {
        stdio::print(format_args!("{:10}{:13}{}", self.state(), self.name, self.detail))?;
        self.remedy.iter().try_for_each(|remedy| stdio::print(format_args!("{:23}{remedy}", "")))
    }

    fn json(&self) -> serde_json::Value {
        let Self { name, detail, remedy, .. } = self;
        json!({ "name": name, "state": self.state(), "detail": detail, "remedy": remedy })
    }
}
