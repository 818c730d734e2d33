//! One event, for a person or for a program.

use redoubt_trace::{Call, Caller, End, Event, Named, What};
use serde_json::{Map, Value, json};

pub fn lines(events: impl Iterator<Item = Event>) -> impl Iterator<Item = String> {
    let heading = row(["SECONDS", "CPU", "CALLER", "MICROSECONDS", "EVENT"]);
    [heading].into_iter().chain(events.map(|event| line(&event)))
}

fn row([time, cpu, caller, took, event]: [&str; 5]) -> String {
    format!("{time:>11}  {cpu:>3}  {caller:<13}  {took:>12}  {event}")
}

fn line(event: &Event) -> String {
    let time = format!("{}.{:06}", event.time / 1_000_000_000, event.time / 1000 % 1_000_000);
    let caller = match event.caller {
        Caller::HOST => "host".to_owned(),
        Caller { realm, vcpu } => format!("{:#x}/{vcpu}", realm.0),
    };
    let took = event.duration().map_or(String::new(), |took| microseconds(took.into()));
    let mut text = event.name() + &pairs(&event.arguments());
    if let Some(outcome) = outcome(event) {
        text += &format!(" -> {outcome}");
    }
    if let Some(condition) = condition(event) {
        text += &format!(" [{condition}]");
    }
    row([&time, &event.cpu.to_string(), &caller, &took, &(text + &pairs(&event.results()))])
}

pub fn microseconds(nanoseconds: u128) -> String {
    format!("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000)
}

fn pairs(fields: &[Named]) -> String {
    fields.iter().map(|(name, value)| format!(" {name}={value}")).collect()
}

/// A call's status, or why it has none.
fn outcome(event: &Event) -> Option<String> {
    match event.what {
        What::Call(Call { end: End::Left, .. }) => Some("left".into()),
        What::Call(Call { end: End::Unfinished, .. }) => Some("unfinished".into()),
        _ => event.status(),
    }
}

/// A call that is merely to be made again has a condition too, which tells nothing.
pub fn condition(event: &Event) -> Option<&str> {
    event.answer()?.condition.as_deref().filter(|_| event.has_failed())
}

pub fn json(event: &Event) -> Value {
    let realm = Some(event.caller).filter(|&caller| caller != Caller::HOST);
    json!({
        "name": event.name(),
        "time_ns": event.time,
        "duration_ns": event.duration(),
        "cpu": event.cpu,
        "realm": realm.map(|caller| format!("{:#x}", caller.realm.0)),
        "vcpu": realm.map(|caller| caller.vcpu),
        "arguments": object(event.arguments()),
        "status": outcome(event),
        "failed": event.has_failed(),
        "condition": condition(event),
        "results": object(event.results()),
    })
}

/// The values are text, as many readers of JSON would round a register.
fn object(fields: Vec<Named>) -> Map<String, Value> {
    fields.into_iter().map(|(name, value)| (name.into(), value.to_string().into())).collect()
}
