//! What a request to start a guest asks of the host, and of the VMM.

use redoubt_protocol::host::{CpuSpec, DiskId, GuestSpec, HashAlgorithm, ProgramSpec, SealedSpec};

use crate::memory::Paging;

pub struct Launch {
    pub memory: u64,
    pub disks: Vec<DiskId>,
    pub realm: bool,
    pub movable: bool,
    /// Whether it comes as a stream, and not from files.
    pub arriving: bool,
    /// The files that follow the request, with their sizes. Each has the name of its VMM option.
    pub files: Vec<(&'static str, u64)>,
    /// The VMM's options, but for its memory, files and devices.
    pub options: Vec<String>,
}

impl Launch {
    /// A guest that the VMM lays out.
    pub fn linux(spec: GuestSpec, cpu: CpuSpec, kernel_size: u64, initrd_size: u64) -> Self {
        let movable = spec.is_movable();
        let mut options =
            vec!["--cpus".into(), spec.cpus.to_string(), "--append".into(), spec.append];
        if let Some(bits) = cpu.sve {
            options.extend(["--sve".into(), bits.to_string()]);
        }
        if cpu.pmu {
            options.push("--pmu".into());
        }
        if spec.virtio_console {
            options.push("--virtio-console".into());
        }
        if let Some(realm) = &spec.realm {
            let hash = match realm.hash {
                HashAlgorithm::Sha256 => "sha256",
                HashAlgorithm::Sha512 => "sha512",
            };
            options.extend(["--realm", "--hash", hash].map(String::from));
            options.extend(personalization(&realm.personalization));
        }
        let mut files = vec![("kernel", kernel_size)];
        if initrd_size > 0 {
            files.push(("initrd", initrd_size));
        }
        let (memory, disks, realm) = (spec.memory, spec.disks, spec.realm.is_some());
        Self { memory, disks, realm, movable, arriving: false, files, options }
    }

    pub fn paging(&self) -> Paging {
        match (self.movable, self.arriving) {
            (false, _) => Paging::Never,
            (true, false) => Paging::OnceBooted,
            (true, true) => Paging::OnceArrived,
        }
    }

    /// A realm that comes with its plan.
    pub fn sealed(spec: SealedSpec, plan_size: u64) -> Self {
        Self {
            memory: spec.memory,
            disks: spec.disks,
            realm: true,
            movable: spec.movable,
            arriving: false,
            files: vec![("plan", plan_size)],
            options: personalization(&spec.personalization).into(),
        }
    }

    /// The realm of an encrypted program.
    pub fn program(spec: ProgramSpec, runtime_size: u64, package_size: u64) -> Self {
        let date = ["--date".into(), spec.date.to_string()];
        Self {
            memory: spec.memory,
            disks: Vec::new(),
            realm: true,
            movable: false,
            arriving: false,
            files: vec![("kernel", runtime_size), ("package", package_size)],
            options: [personalization(&spec.personalization), date].concat(),
        }
    }

    /// A realm that was suspended, or is migrating. Its stream says the rest.
    pub fn arriving(memory: u64, disks: Vec<DiskId>) -> Self {
        let (files, options) = Default::default();
        Self { memory, disks, realm: true, movable: true, arriving: true, files, options }
    }

    pub fn files_size(&self) -> u64 {
        self.files.iter().fold(0, |total, &(_, size)| total.saturating_add(size))
    }
}

fn personalization(value: &[u8; 64]) -> [String; 2] {
    ["--personalization".into(), value.map(|byte| format!("{byte:02x}")).concat()]
}
