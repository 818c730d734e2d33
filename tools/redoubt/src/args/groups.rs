//! The options that several verbs share. The doc comments are the help.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{
    Args,
    builder::{OsStringValueParser, TypedValueParser},
};
use redoubt_identity::{Owner, Vendor, VendorKey};
use redoubt_launcher::{
    Addition, CpuFeatures, Dram, DramFile, Forward, GuestOptions, HashAlgorithm, Images, LogStore,
    MachineFolder, MachineOptions, PreparedGuest, Probes, Root, Size, TraceFile,
};
use redoubt_layout::SealedPlan;

use crate::{image::ImageArgs, keyserver::LaunchArgs};

/// What to boot, on what, and for whom.
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct BootArgs {
    #[command(flatten)]
    pub guest: GuestArgs,
    #[command(flatten)]
    pub sealed: ImageArgs,
    #[command(flatten)]
    pub launch: LaunchArgs,
    #[command(flatten)]
    hardware: HardwareArgs,
    #[command(flatten)]
    pub identity: IdentityArgs,
}

/// Every verb on a machine takes both, so that a script can give them all the same options.
#[derive(Debug, Args)]
#[command(next_help_heading = "Identity", about = None, long_about = None)]
pub struct IdentityArgs {
    /// The vendor, who makes machines and signs firmware [default: $XDG_DATA_HOME/redoubt/vendor]
    #[arg(long, value_name = "DIR")]
    vendor: Option<PathBuf>,
    /// The key of the realm's owner [default: $XDG_DATA_HOME/redoubt/owner.key]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl IdentityArgs {
    pub fn vendor(&self) -> Result<Vendor> {
        Vendor::open(self.vendor.as_deref())
    }

    pub fn vendor_key(&self) -> Result<VendorKey> {
        VendorKey::open(self.vendor.as_deref())
    }

    pub fn vendor_path(&self) -> Option<PathBuf> {
        self.vendor.clone()
    }

    pub fn owner(&self) -> Result<Owner> {
        Owner::open(self.key.as_deref())
    }

    pub fn key_path(&self) -> Result<PathBuf> {
        self.key.clone().map_or_else(Owner::default_path, Ok)
    }
}

#[derive(Debug, Args)]
pub struct MachineChoice {
    /// The machine's folder [default: $XDG_DATA_HOME/redoubt/machine]
    #[arg(long, value_name = "DIR")]
    machine: Option<PathBuf>,
}

impl MachineChoice {
    pub fn path(&self) -> Result<PathBuf> {
        self.machine.clone().map_or_else(MachineFolder::default_path, Ok)
    }
}

#[derive(Debug, Args)]
pub struct IgnoredMachine {
    /// Ignored, so that a script can give every verb the same options
    #[arg(long = "machine", value_name = "DIR")]
    _machine: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Guest")]
pub struct GuestArgs {
    /// Run the same guest as an ordinary VM, whose memory the host can read
    #[arg(long)]
    normal: bool,
    /// Let the realm be swapped, suspended, migrated and dumped, and share memory with others
    #[arg(long, conflicts_with = "normal")]
    movable: bool,
    /// The algorithm of the realm's measurements [default: sha256]
    #[arg(long, value_name = "sha256|sha512", value_parser = hash, conflicts_with = "normal")]
    hash: Option<HashAlgorithm>,
    /// The guest's CPUs, 1 to 8 [default: 1]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cpus: Option<u32>,
    /// Give the guest SVE, with vectors of up to this length: 128, 256, 384 and so on to 2048
    #[arg(long, value_name = "BITS", allow_hyphen_values = true)]
    sve: Option<u32>,
    /// Give the guest performance counters, for perf events
    #[arg(long)]
    pmu: bool,
    /// The guest's memory, such as 512M or 1.5G [default: 256M, or what --rootfs needs]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    pub memory: Option<Size>,
    /// Copy a file or folder in, by default to /. Repeatable
    #[arg(long, value_name = "SRC[:DEST]")]
    #[arg(value_parser = OsStringValueParser::new().map(|text| Addition::parse(&text)))]
    pub add: Vec<Addition>,
    /// Run commands in this root file system: a folder, a tar file or an OCI image archive
    #[arg(long, value_name = "PATH", conflicts_with = "initrd")]
    rootfs: Option<PathBuf>,
    /// Attach a raw disk image as /dev/vda, then /dev/vdb and so on. Repeatable
    #[arg(long, value_name = "FILE")]
    disk: Vec<PathBuf>,
    /// Forward a TCP port on 127.0.0.1 to the guest. Repeatable
    #[arg(long, value_name = "PORT[:GUESTPORT]")]
    forward: Vec<Forward>,
    /// Boot this arm64 Linux kernel, which may be compressed
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Boot this initrd. The guest then takes no command, and its console is stdin and stdout
    #[arg(long, value_name = "FILE")]
    initrd: Option<PathBuf>,
    /// Add to the guest kernel's command line. Repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append: Vec<String>,
}

impl GuestArgs {
    pub fn options(&self) -> GuestOptions {
        let default = GuestOptions::default();
        GuestOptions {
            realm: !self.normal,
            movable: self.movable,
            hash: self.hash.unwrap_or(default.hash),
            cpus: self.cpus.unwrap_or(default.cpus),
            features: CpuFeatures { sve: self.sve, pmu: self.pmu },
            memory: self.memory.unwrap_or(default.memory),
            memory_grows: self.memory.is_none() && self.rootfs.is_some(),
            root: self.rootfs.clone().map(Root::Files),
            kernel: self.kernel.clone(),
            initrd: self.initrd.clone(),
            append: self.append.clone(),
            additions: self.add.clone(),
            disks: self.disk.clone(),
            forwards: self.forward.clone(),
        }
    }

    /// Refuses an option that says something else than a sealed image's `plan`.
    pub fn check_against(&self, plan: &SealedPlan) -> Result<()> {
        for (option, differs) in [
            ("movable", self.movable && !plan.is_movable()),
            ("hash", self.hash.is_some_and(|hash| hash != plan.hash())),
            ("cpus", self.cpus.is_some_and(|cpus| cpus != plan.cpus())),
            ("sve", self.sve.is_some() && self.sve != plan.features().sve),
            ("pmu", self.pmu && !plan.features().pmu),
            ("memory", self.memory.is_some_and(|size| size.bytes() >> 20 != plan.memory() >> 20)),
        ] {
            ensure!(!differs, "--{option} contradicts the image: `redoubt inspect` shows its own");
        }
        Ok(())
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Machine", about = None, long_about = None)]
pub struct HardwareArgs {
    /// The machine's CPUs, 1 to 8 [default: what suits the guest]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    host_cpus: Option<u32>,
    /// The machine's memory [default: 2G, or more if the guest needs it]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    host_memory: Option<Size>,
    /// Give the host this much swap, so that --movable realms can have more memory than it has
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    host_swap: Option<Size>,
    /// Keep realms and the monitor encrypted in the machine's DRAM, and catch any change there
    #[arg(long)]
    encrypt_memory: bool,
    /// Keep the machine's DRAM in this file, which is zeroed at power-on and stays afterwards
    #[arg(long, value_name = "FILE")]
    #[arg(value_parser = OsStringValueParser::new().try_map(DramFile::new))]
    dram_file: Option<DramFile>,
    /// Boot this flash image in place of Redoubt's monitor, with no root of trust
    #[arg(long, value_name = "FILE")]
    firmware: Option<PathBuf>,
    /// Use this qemu-system-aarch64
    #[arg(long, value_name = "FILE")]
    qemu: Option<PathBuf>,
    /// Count time in instructions, one per nanosecond
    #[arg(long)]
    icount: bool,
    /// Stop at reset, and print the command that attaches gdb with every layer's symbols
    #[arg(long)]
    gdb: bool,
    /// Record every call to the monitor, and every exit of a realm, for `redoubt trace`
    #[arg(long, value_name = "FILE", conflicts_with = "firmware")]
    #[arg(value_parser = OsStringValueParser::new().try_map(TraceFile::new))]
    trace: Option<TraceFile>,
}

impl HardwareArgs {
    pub fn options(&self, identity: &IdentityArgs) -> MachineOptions {
        MachineOptions {
            qemu: self.qemu.clone(),
            firmware: self.firmware.clone(),
            vendor: identity.vendor.clone(),
            cpus: self.host_cpus,
            memory: self.host_memory,
            swap: self.host_swap,
            dram: Dram { encrypted: self.encrypt_memory, file: self.dram_file.clone() },
            icount: self.icount,
            probes: Probes {
                gdb: self.gdb,
                logs: LogStore::of_user().ok(),
                trace: self.trace.clone(),
            },
        }
    }
}

impl BootArgs {
    pub fn prepare(&self, images: &Images) -> Result<PreparedGuest> {
        match &self.sealed.image {
            Some(path) => self.sealed.prepare(path, &self.guest),
            None => PreparedGuest::new(&self.guest.options(), images),
        }
    }

    pub fn machine_options(&self) -> MachineOptions {
        self.hardware.options(&self.identity)
    }

    /// With no guest to size, `--cpus` and `--memory` size the machine.
    pub fn guestless_options(&self) -> Result<MachineOptions> {
        let options = self.machine_options();
        Ok(MachineOptions {
            cpus: either("cpus", self.guest.cpus, options.cpus)?,
            memory: either("memory", self.guest.memory, options.memory)?,
            ..options
        })
    }
}

fn either<T: PartialEq>(option: &str, plain: Option<T>, host: Option<T>) -> Result<Option<T>> {
    ensure!(
        plain.is_none() || host.is_none() || plain == host,
        "with no guest, --{option} and --host-{option} are the same option: give one"
    );
    Ok(host.or(plain))
}

fn hash(text: &str) -> Result<HashAlgorithm> {
    match text.to_ascii_lowercase().as_str() {
        "sha256" | "sha-256" => Ok(HashAlgorithm::Sha256),
        "sha512" | "sha-512" => Ok(HashAlgorithm::Sha512),
        _ => bail!("it takes sha256 or sha512"),
    }
}
