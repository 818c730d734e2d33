//! Traces of Linux realms, replayed through the monitor's Coq model.

use std::fs::File;
use std::process::Command;

use redoubt_abi::ultra::host as ultra;
use redoubt_abi::{rmi, rsi};
use redoubt_replay::{Checker, replay};
use redoubt_trace::{Event, Trace, What};

use crate::sandbox::{Sandbox, image};

fn events(sandbox: &Sandbox) -> Vec<Event> {
    Trace::new(File::open(sandbox.path("trace")).unwrap()).unwrap().map(Result::unwrap).collect()
}

fn through_the_model(events: &[Event]) -> anyhow::Result<String> {
    replay(Checker::start(&mut Command::new(image("model")))?, events)
}

/// Where the first call with this `number` is.
#[track_caller]
fn first(events: &[Event], number: u32) -> usize {
    let is_it = |event: &Event| matches!(&event.what, What::Call(call) if call.number == number);
    events.iter().position(is_it).unwrap_or_else(|| panic!("the trace has no call {number:#x}"))
}

#[test]
fn the_model_answers_a_linux_realm_and_its_host_as_the_monitor_did() {
    let sandbox = Sandbox::new();
    sandbox.script("run --trace trace --host-cpus 1 --cpus 2", "true");
    let events = events(&sandbox);
    println!("{} events. {}", events.len(), through_the_model(&events).unwrap());
    for call in [rsi::IPA_STATE_SET, rmi::PSCI_COMPLETE, rmi::RTT_FOLD, rmi::REALM_DESTROY] {
        first(&events, call);
    }

    // The controls: without one of the host's calls, the model no longer follows.
    for call in [rmi::RTT_SET_RIPAS, rmi::PSCI_COMPLETE, ultra::DATA_DESTROY_RANGE] {
        let mut fewer = events.clone();
        fewer.remove(first(&events, call));
        let failure = through_the_model(&fewer).unwrap_err().to_string();
        assert!(failure.contains("The model and the monitor differ"), "{failure}");
    }
}
