//! What watches a machine from outside.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{BootLogs, Debugger, LogStore, MachineFolder, TraceFile, log::Log};

/// As good as no limit, and yet a time that every system call takes.
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// How to watch a machine that is yet to boot. By default nothing does.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probes {
    /// Whether it stops at reset, and waits for a [`Debugger`].
    pub gdb: bool,
    /// Where to keep what its consoles print.
    pub logs: Option<LogStore>,
    /// Where to record its calls. That takes a root of trust and the traced firmware, which
    /// [`MachineOptions::hardware`](crate::MachineOptions::hardware) then chooses.
    pub trace: Option<TraceFile>,
}

impl Probes {
    /// The same for the machine in `folder`, under which its logs are then filed.
    pub fn for_machine(&self, folder: &MachineFolder) -> Self {
        Self { logs: self.logs.as_ref().map(|logs| logs.of_machine(folder.path())), ..self.clone() }
    }
}

/// What has become of the [`Probes`] in one boot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Attached {
    pub debugger: Option<Debugger>,
    pub logs: Option<BootLogs>,
    pub trace: Option<TraceFile>,
}

impl Attached {
    /// The log of one of the machine's own layers, as [`Log::new`] makes it, with its file.
    pub fn log(&self, layer: &'static str, alarm: &'static str) -> Log {
        Log::new(layer, alarm).copied_to(self.logs.as_ref().and_then(|logs| logs.open(layer).ok()))
    }

    /// How long to wait for an answer: `usual`, unless a debugger may hold the machine.
    pub fn patience(&self, usual: Duration) -> Duration {
        if self.debugger.is_some() { YEAR } else { usual }
    }
}
