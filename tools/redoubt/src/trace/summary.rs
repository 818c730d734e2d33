//! A trace, summed up by the names of its events.

use std::{cmp::Reverse, collections::BTreeMap};

use redoubt_trace::Event;
use serde_json::{Value, json};

use super::listing::{condition, microseconds};

#[derive(Default)]
struct Sum {
    count: u64,
    /// How many got an answer, and so have a duration.
    answered: u128,
    total: u128,
    longest: u64,
    /// By condition, or by status where there is none.
    failures: BTreeMap<String, u64>,
}

/// What took longest comes first.
fn sums(events: impl Iterator<Item = Event>) -> impl Iterator<Item = (String, Sum)> {
    let mut sums = BTreeMap::<String, Sum>::new();
    for event in events {
        let sum = sums.entry(event.name()).or_default();
        sum.count += 1;
        if let Some(took) = event.duration() {
            sum.answered += 1;
            sum.total += u128::from(took);
            sum.longest = sum.longest.max(took);
        }
        if event.has_failed() {
            let cause = condition(&event).map(String::from).or(event.status());
            *sum.failures.entry(cause.unwrap_or_default()).or_default() += 1;
        }
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, sum)| Reverse((sum.total, sum.count)));
    sums.into_iter()
}

pub fn lines(events: impl Iterator<Item = Event>) -> impl Iterator<Item = String> {
    let heading = ["NAME", "COUNT", "TOTAL_US", "MEAN_US", "LONGEST_US", "FAILURES"];
    let rows = sums(events).map(|(name, sum)| {
        let times =
            sum.total.checked_div(sum.answered).map(|mean| [sum.total, mean, sum.longest.into()]);
        let [total, mean, longest] = times.map(|times| times.map(microseconds)).unwrap_or_default();
        let failures = sum.failures.iter().map(|(cause, count)| format!("{count} {cause}"));
        [name, sum.count.to_string(), total, mean, longest, Vec::from_iter(failures).join(", ")]
    });
    [heading.map(String::from)].into_iter().chain(rows).map(|row| {
        let [name, count, total, mean, longest, failures] = row;
        let line =
            format!("{name:<31} {count:>8} {total:>14} {mean:>11} {longest:>12}  {failures}");
        line.trim_end().to_owned()
    })
}

pub fn json(events: impl Iterator<Item = Event>) -> impl Iterator<Item = Value> {
    sums(events).map(|(name, sum)| {
        json!({
            "name": name,
            "count": sum.count,
            "total_ns": u64::try_from(sum.total).unwrap_or(u64::MAX),
            "longest_ns": sum.longest,
            "failures": sum.failures,
        })
    })
}
