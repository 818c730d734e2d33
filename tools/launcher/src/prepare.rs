//! Checking and gathering all that a guest is made of, before any machine boots.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use redoubt_layout::{
    self as layout, BootPlan, CpuFeatures, Devices, HashAlgorithm, Kernel, MAX_KERNEL_SIZE, Rim,
};
use redoubt_protocol::{
    guest::MOVABLE,
    host::{self, CpuSpec, GuestSpec, RealmSpec},
};

use crate::{
    Addition, Forward, Images, Needs, Root, Size,
    boot::Boot,
    disk::Disk,
    forward::Port,
    initrd::{LARGEST_INITRD, add_files},
    input,
    options::whole_mebibytes,
};

/// Linux spells the name of each driver that is built in somewhere in its image.
const DRIVER_NAME: &[u8] = b"redoubt-guest\0";

/// What the user said about a guest.
#[derive(Clone, Debug)]
pub struct GuestOptions {
    /// Whether it is a realm, and not an ordinary VM.
    pub realm: bool,
    /// Whether the realm consents to being paged, suspended, migrated, dumped and given grants.
    pub movable: bool,
    /// The algorithm of a realm's measurements.
    pub hash: HashAlgorithm,
    /// How many CPUs it has.
    pub cpus: u32,
    /// The optional parts of those.
    pub features: CpuFeatures,
    /// The size of its RAM.
    pub memory: Size,
    /// Whether it gets more than that if its files need it.
    pub memory_grows: bool,
    /// Another root file system in place of BusyBox's.
    pub root: Option<Root>,
    /// Another kernel in place of ours.
    pub kernel: Option<PathBuf>,
    /// Another initrd in place of ours. The guest then has no agent.
    pub initrd: Option<PathBuf>,
    /// More arguments for its kernel.
    pub append: Vec<String>,
    /// Files to append to its initrd.
    pub additions: Vec<Addition>,
    /// The files behind `vda`, `vdb` and so on.
    pub disks: Vec<PathBuf>,
    /// Ports that lead to it.
    pub forwards: Vec<Forward>,
}

impl Default for GuestOptions {
    /// A realm with one CPU and 256 MiB.
    fn default() -> Self {
        Self {
            realm: true,
            movable: false,
            hash: HashAlgorithm::Sha256,
            cpus: 1,
            features: CpuFeatures::default(),
            memory: Size::from_mib(256),
            memory_grows: false,
            root: None,
            kernel: None,
            initrd: None,
            append: Vec::new(),
            additions: Vec::new(),
            disks: Vec::new(),
            forwards: Vec::new(),
        }
    }
}

impl GuestOptions {
    /// What [`PreparedGuest::rim`] would be. The disks and ports are left alone, so they may be in
    /// use.
    pub fn rim(&self, images: &Images) -> Result<Option<Rim>> {
        Ok(Ingredients::gather(self, images)?.plan(self)?.rim())
    }
}

/// A guest whose files are read and checked, whose disks are locked and whose ports are bound.
pub struct PreparedGuest {
    pub(crate) boot: Boot,
    pub(crate) rim: Option<Rim>,
    pub(crate) disks: Vec<Disk>,
    pub(crate) forwards: Vec<Forward>,
    pub(crate) ports: Vec<Arc<Port>>,
}

impl PreparedGuest {
    /// Refuses whatever can be known to fail without booting.
    pub fn new(options: &GuestOptions, images: &Images) -> Result<Self> {
        let has_root_disk = matches!(options.root, Some(Root::Disk(_)));
        ensure!(!has_root_disk, "only a sealed image can have a root disk");
        let ingredients = Ingredients::gather(options, images)?;
        ingredients.check_driver(options)?;
        let rim = ingredients.plan(options)?.rim();
        Self::with(rim, Boot::Plain(Box::new(ingredients)))
            .attach(&options.disks, &options.forwards)
    }

    pub(crate) fn with(rim: Option<Rim>, boot: Boot) -> Self {
        Self { boot, rim, disks: Vec::new(), forwards: Vec::new(), ports: Vec::new() }
    }

    pub(crate) fn attach(mut self, disks: &[PathBuf], forwards: &[Forward]) -> Result<Self> {
        for path in disks {
            self.disks.push(Disk::open(path)?);
        }
        let ports = forwards.iter().copied().map(Port::bind).collect::<Result<_>>()?;
        Ok(Self { forwards: forwards.to_vec(), ports, ..self })
    }

    /// The initial measurement that the realm will have, or `None` for an ordinary VM.
    pub fn rim(&self) -> Option<Rim> {
        self.rim
    }

    /// Whether it takes commands. With an initrd of its own, it has only a console.
    pub fn has_agent(&self) -> bool {
        self.boot.has_agent()
    }

    /// Whether it will consent to being paged, moved and dumped.
    pub fn is_movable(&self) -> bool {
        self.boot.is_movable()
    }

    /// What the guest asks of its host.
    pub fn needs(&self) -> Needs {
        Needs::of_guest(self.boot.cpus(), self.boot.memory(), self.boot.size())
    }
}

/// What a guest is made of, before it is laid out.
pub(crate) struct Ingredients {
    pub spec: GuestSpec,
    pub cpu: CpuSpec,
    pub kernel: Kernel,
    pub initrd: Vec<u8>,
    pub has_agent: bool,
}

impl Ingredients {
    pub fn gather(options: &GuestOptions, images: &Images) -> Result<Self> {
        let path = options.kernel.clone().unwrap_or_else(|| images.kernel());
        let kernel = input::read("kernel", &path, Size::from_bytes(MAX_KERNEL_SIZE))?;
        let kernel = Kernel::unpack(kernel)
            .with_context(|| format!("cannot boot the kernel {}", path.display()))?;
        let path = options.initrd.clone().unwrap_or_else(|| images.guest_initrd());
        let initrd = input::read("initrd", &path, LARGEST_INITRD)?;

        let has_agent = options.initrd.is_none();
        // Beside an agent the console only explains failures, and each line costs time.
        let quiet = has_agent.then(|| "quiet".to_owned());
        // A hostile device may make a driver fail, and the kernel is not to run on after that.
        let strict = (has_agent && options.realm).then(|| "oops=panic".to_owned());
        ensure!(options.realm || !options.movable, "only a realm can be movable");
        let movable = options.movable.then(|| MOVABLE.to_owned());
        let ours = [quiet, strict, movable].into_iter().flatten();
        let append: Vec<_> = ours.chain(options.append.clone()).collect();
        let spec = GuestSpec {
            cpus: options.cpus,
            memory: whole_mebibytes(options.memory).bytes(),
            append: append.join(" "),
            // Another kernel may lack the driver, and the driver drops input that comes early.
            virtio_console: has_agent && options.kernel.is_none(),
            disks: Vec::new(),
            realm: options.realm.then_some(RealmSpec {
                hash: match options.hash {
                    HashAlgorithm::Sha256 => host::HashAlgorithm::Sha256,
                    HashAlgorithm::Sha512 => host::HashAlgorithm::Sha512,
                },
                // It is not measured, and comes from the owner when the guest starts.
                personalization: [0; 64],
            }),
        };

        let cpu = CpuSpec { sve: options.features.sve, pmu: options.features.pmu };
        let mut this = Self { spec, cpu, kernel, initrd, has_agent };
        this.plan(options)?;
        add_files(options, this.kernel.image(), &mut this.initrd, &mut this.spec.memory)?;
        Ok(this)
    }

    /// Refuses a user's kernel under which the agent could not attest its realm.
    pub fn check_driver(&self, options: &GuestOptions) -> Result<()> {
        if let Some(path) = options.kernel.as_ref().filter(|_| options.realm && self.has_agent) {
            ensure!(
                self.kernel.image().windows(DRIVER_NAME.len()).any(|name| name == DRIVER_NAME),
                "the kernel {} lacks Redoubt's guest driver, so the agent could not attest the realm.\n\
                Give it an --initrd of your own, run it with --normal, or build it with \
                guest-kernel-patches and CONFIG_REDOUBT_GUEST=y",
                path.display()
            );
        }
        Ok(())
    }

    /// The plan that the VMM will make of this guest.
    fn plan(&self, options: &GuestOptions) -> Result<BootPlan<'_>> {
        Ok(BootPlan::with_features(&self.guest(options), options.features)?)
    }

    pub fn guest(&self, options: &GuestOptions) -> layout::Guest<'_> {
        let spec = &self.spec;
        layout::Guest {
            kernel: &self.kernel,
            initrd: Some(&self.initrd),
            append: &spec.append,
            cpus: spec.cpus,
            memory: spec.memory,
            devices: Devices {
                virtio_console: spec.virtio_console,
                vsock: true,
                network: true,
                disks: options.disks.len()
                    + usize::from(matches!(options.root, Some(Root::Disk(_)))),
            },
            realm: spec.realm.as_ref().map(|realm| layout::Realm {
                hash: options.hash,
                personalization: realm.personalization,
            }),
        }
    }

    /// How much more the initrd may hold.
    pub fn room_for_files(&self) -> Size {
        LARGEST_INITRD.min(crate::initrd::room(self.kernel.image(), &self.initrd, self.spec.memory))
    }
}
