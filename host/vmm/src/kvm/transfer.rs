//! The ioctls that export and import a realm, as `docs/kvm.md` defines them.

use std::io;

use anyhow::{Context, Result, anyhow, ensure};
use kvm_bindings::KVMIO;
use redoubt_abi::movable::transfer::{self as abi, ExportParams, ImportParams};
use redoubt_protocol::transfer::import::Arrival;
use redoubt_protocol::transfer::{Closing, Label, Purpose, RECORD_SIZE, Records, Signed, Tag};
use serde::{Deserialize, Serialize};
use vmm_sys_util::ioctl::ioctl_with_mut_ref;
use vmm_sys_util::ioctl_iowr_nr;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{CORRUPTED, NO_MEMORY, Vm};

ioctl_iowr_nr!(KVM_ARM_REALM_TRANSFER, KVMIO, 0xe9, Transfer);

/// Few enough that the destination works on one part while the source makes the next.
const RECORDS_IN_A_PART: usize = 64;

#[repr(C)]
struct Transfer {
    step: u32,
    count: u32,
    records: *mut Record,
    data: *mut u8,
}

#[derive(Clone, Copy)]
enum Step {
    ExportBegin,
    ExportPages,
    ExportRecs,
    ExportMap,
    ExportVcpus,
    ExportFinish,
    ExportAbort,
    ImportBegin,
    ImportRecords,
    ImportVcpus,
    ImportCommit,
}

/// Records that are exported together.
#[derive(Clone, Copy)]
pub enum Batch {
    /// One pass over the pages that have changed.
    Pages,
    /// Those of the vCPUs, none of which may be running.
    Recs,
    Map,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Record {
    kind: u32,
    level: u32,
    address: u64,
    tag: Tag,
}

impl Record {
    const PAGE: u32 = 1;
    const REC: u32 = 2;
    const MAP: u32 = 3;
    const CLOSING: u32 = 4;

    fn new(label: Label, tag: Tag) -> Self {
        let (kind, address, level) = match label {
            Label::Page(address) => (Self::PAGE, address, 0),
            Label::Rec(part) => (Self::REC, part, 0),
            Label::Map { base, level } => (Self::MAP, base, level.into()),
        };
        Self { kind, level, address, tag }
    }

    fn label(&self, batch: Batch) -> Label {
        match batch {
            Batch::Pages => Label::Page(self.address),
            Batch::Recs => Label::Rec(self.address),
            Batch::Map => Label::Map { base: self.address, level: self.level as u8 },
        }
    }
}

/// Whether a vCPU is on, and what KVM still has to tell the monitor about its last exit.
#[derive(Clone, Default, Serialize, Deserialize, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct VcpuState {
    flags: u64,
    results: [u64; 31],
}

impl Vm {
    /// Returns the monitor's header.
    pub fn begin_export(&self, purpose: &Purpose) -> Result<Vec<u8>> {
        let mut page = page_with(&export_params(purpose));
        self.transfer(Step::ExportBegin, 1, &mut [], &mut page)?;
        page.truncate(size_of::<abi::Header>());
        Ok(page)
    }

    pub fn export_records(
        &self,
        batch: Batch,
        mut send: impl FnMut(Records) -> Result<()>,
    ) -> Result<()> {
        let step = match batch {
            Batch::Pages => Step::ExportPages,
            Batch::Recs => Step::ExportRecs,
            Batch::Map => Step::ExportMap,
        };
        loop {
            let mut records = [Record::default(); RECORDS_IN_A_PART];
            let mut ciphertext = vec![0; RECORDS_IN_A_PART * RECORD_SIZE];
            let count = self.transfer(step, RECORDS_IN_A_PART, &mut records, &mut ciphertext)?;
            ciphertext.truncate(count * RECORD_SIZE);
            let labels = records[..count].iter().map(|record| (record.label(batch), record.tag));
            if count > 0 {
                send(Records { labels: labels.collect(), ciphertext })?;
            }
            if count < RECORDS_IN_A_PART {
                return Ok(());
            }
        }
    }

    pub fn export_vcpus(&self, count: usize) -> Result<Vec<VcpuState>> {
        let mut vcpus = vec![VcpuState::default(); count];
        self.transfer(Step::ExportVcpus, count, &mut [], vcpus.as_mut_bytes())?;
        Ok(vcpus)
    }

    /// The hand-over.
    pub fn finish_export(&self) -> Result<Closing> {
        let (mut record, mut ciphertext) = ([Record::default()], vec![0; RECORD_SIZE]);
        self.transfer(Step::ExportFinish, 1, &mut record, &mut ciphertext)?;
        Ok(Closing { tag: record[0].tag, ciphertext })
    }

    pub fn abort_export(&self) -> Result<()> {
        self.transfer(Step::ExportAbort, 0, &mut [], &mut []).map(drop)
    }

    /// The realm has been created, and is empty.
    pub(super) fn begin_import(&self, arrival: &Arrival) -> Result<()> {
        let header = abi::Header::read_from_bytes(&arrival.header.monitor).ok();
        let header = header.context("the monitor's header in the stream has the wrong size")?;
        let mut params = ImportParams { header, ..FromZeros::new_zeroed() };
        if let Some(papers) = &arrival.papers {
            params.certificate = signed(&papers.certificate);
            params.permit = signed(&papers.permit);
        }
        self.transfer(Step::ImportBegin, 1, &mut [], &mut page_with(&params)).map(drop)
    }

    pub fn import_records(&self, mut part: Records) -> Result<()> {
        let mut records: Vec<_> =
            part.each()?.map(|(label, tag, _)| Record::new(label, tag)).collect();
        self.transfer(Step::ImportRecords, records.len(), &mut records, &mut part.ciphertext)?;
        Ok(())
    }

    pub fn import_vcpus(&self, mut vcpus: Vec<VcpuState>) -> Result<()> {
        self.transfer(Step::ImportVcpus, vcpus.len(), &mut [], vcpus.as_mut_bytes()).map(drop)
    }

    /// The commit point.
    pub fn commit_import(&self, Closing { tag, mut ciphertext }: Closing) -> Result<()> {
        ensure!(ciphertext.len() == RECORD_SIZE, "the stream's last record has the wrong size");
        let mut record = [Record { kind: Record::CLOSING, tag, ..Record::default() }];
        self.transfer(Step::ImportCommit, 1, &mut record, &mut ciphertext).map(drop)
    }

    /// Returns how many records an export has made.
    fn transfer(
        &self,
        step: Step,
        count: usize,
        records: &mut [Record],
        data: &mut [u8],
    ) -> Result<usize> {
        let (labels, size) = match step {
            Step::ExportBegin | Step::ImportBegin => (0, RECORD_SIZE),
            Step::ExportVcpus | Step::ImportVcpus => (0, size_of::<VcpuState>()),
            _ => (count, RECORD_SIZE),
        };
        assert!(records.len() == labels && data.len() == count * size);
        let mut request = Transfer {
            step: step as u32,
            count: count.try_into()?,
            records: records.as_mut_ptr(),
            data: data.as_mut_ptr(),
        };
        // SAFETY: the request has this ioctl's type. Its buffers have the sizes that this step
        // uses, any bytes are valid in them, and the kernel keeps neither.
        if unsafe { ioctl_with_mut_ref(&self.fd, KVM_ARM_REALM_TRANSFER(), &mut request) } < 0 {
            return Err(explain(step, io::Error::last_os_error()));
        }
        Ok(request.count as usize)
    }
}

fn export_params(purpose: &Purpose) -> ExportParams {
    let mut params = ExportParams::new_zeroed();
    params.purpose = match purpose {
        Purpose::Suspend { ticket } => {
            params.ticket = *ticket;
            abi::Purpose::Suspend
        }
        Purpose::Migrate { ticket, destination, papers } => {
            (params.ticket, params.destination) = (*ticket, *destination);
            params.certificate = signed(&papers.certificate);
            params.permit = signed(&papers.permit);
            abi::Purpose::Migrate
        }
        Purpose::Dump { owner, challenge } => {
            (params.permit.signer, params.ticket) = (*owner, *challenge);
            abi::Purpose::Dump
        }
    } as u64;
    params
}

fn signed(&Signed { signer, signature }: &Signed) -> abi::Signed {
    abi::Signed { signer, signature }
}

fn page_with(params: &(impl IntoBytes + Immutable)) -> Vec<u8> {
    let mut page = params.as_bytes().to_vec();
    page.resize(RECORD_SIZE, 0);
    page
}

fn explain(step: Step, error: io::Error) -> anyhow::Error {
    let is_import = step as u32 >= Step::ImportBegin as u32;
    anyhow!(match error.raw_os_error().unwrap_or_default() {
        libc::EPERM => "the realm has not consented to this: start it with --movable",
        libc::EACCES => "the realm's owner has not authorized this",
        libc::EKEYREJECTED => {
            "the other machine is from another vendor, or has not booted securely"
        }
        libc::EREMOTE => "the realm was sent to another machine",
        libc::ESTALE if is_import => {
            "the realm's ticket is spent: it has been resumed already, or given up"
        }
        libc::ESTALE => "the ticket is spent",
        libc::EROFS => "the machine cannot store that the ticket is spent",
        libc::ENODEV => "the machine has no root of trust",
        libc::EOPNOTSUPP => "the machine's monitor cannot move realms",
        libc::EBADMSG => "the stream has been changed: the monitor refuses it",
        libc::EINVAL if is_import => "the stream has been changed: it does not fit the realm",
        libc::ENOMEM => NO_MEMORY,
        libc::EHWPOISON => CORRUPTED,
        _ if is_import => return anyhow!(error).context("cannot import the realm"),
        _ => return anyhow!(error).context("cannot export the realm"),
    })
}
