//! A timeline in Chrome's trace event format, which Perfetto reads.
//!
//! The host is a process with a thread for each CPU, and each realm one with a thread for each REC.

use std::collections::BTreeMap;

use redoubt_trace::{Caller, Event};
use serde_json::{Value, json};

use super::listing;

/// All before the list of events.
pub const START: &str = r#"{"displayTimeUnit":"ns","traceEvents":"#;

pub fn timeline(events: impl Iterator<Item = Event>) -> impl Iterator<Item = Value> {
    let mut tracks = Tracks::default();
    events.flat_map(move |event| {
        let mut items = Vec::new();
        let (process, thread) = match event.caller {
            Caller::HOST => ("host".to_owned(), format!("CPU {}", event.cpu)),
            Caller { realm, vcpu } => (format!("realm {:#x}", realm.0), format!("REC {vcpu}")),
        };
        let pid = tracks.id(None, process, &mut items);
        let tid = tracks.id(Some(pid), thread, &mut items);
        items.push(item(&event, pid, tid));
        items
    })
}

/// The numbers of the processes and threads so far, by their parents and names.
#[derive(Default)]
struct Tracks(BTreeMap<(Option<usize>, String), usize>);

impl Tracks {
    /// The number of a process, or of a thread of `process`. A new one is named in `items`.
    fn id(&mut self, process: Option<usize>, name: String, items: &mut Vec<Value>) -> usize {
        let id = self.0.len() + 1;
        *self.0.entry((process, name)).or_insert_with_key(|(_, name)| {
            let kind = if process.is_some() { "thread_name" } else { "process_name" };
            let pid = process.unwrap_or(id);
            items.push(
                json!({"ph": "M", "name": kind, "pid": pid, "tid": id, "args": {"name": name}}),
            );
            id
        })
    }
}

/// A slice for a call with an answer, and an instant for all else.
fn item(event: &Event, pid: usize, tid: usize) -> Value {
    let microseconds = |nanoseconds| nanoseconds as f64 / 1000.0;
    let name = event.name();
    let mut item = json!({
        "name": name,
        "cat": name.split('_').next(),
        "pid": pid,
        "tid": tid,
        "ts": microseconds(event.time),
        "args": listing::json(event),
    });
    match event.duration() {
        Some(took) => (item["ph"], item["dur"]) = ("X".into(), microseconds(took).into()),
        None => (item["ph"], item["s"]) = ("i".into(), "t".into()),
    }
    item
}
