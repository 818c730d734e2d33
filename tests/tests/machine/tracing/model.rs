//! Traces of Linux realms, replayed through the monitor's Coq model.

use std::fs::File;
use std::process::Command;

use redoubt_abi::ultra::host as ultra;
use redoubt_abi::{rmi, rsi};
use redoubt_replay::{Checker, replay};
use redoubt_trace::{Event, Trace, What};

use crate::sandbox::{Sandbox, image, wait_until};

/// All that are whole so far.
fn events(sandbox: &Sandbox) -> Vec<Event> {
    Trace::new(File::open(sandbox.path("trace")).unwrap()).unwrap().map_while(Result::ok).collect()
}

fn through_the_model(events: &[Event]) -> anyhow::Result<String> {
    replay(Checker::start(&mut Command::new(image("model")))?, events)
}

/// Where the first call with this `number` is.
fn find(events: &[Event], number: u32) -> Option<usize> {
    events.iter().position(|event| matches!(&event.what, What::Call(call) if call.number == number))
}

#[test]
fn the_model_answers_a_linux_realm_and_its_host_as_the_monitor_did() {
    let sandbox = Sandbox::new();
    // The first realm keeps the machine on while the host takes the second apart.
    sandbox.redoubt("start first --trace trace --host-cpus 1 --cpus 1", &[]).success();
    sandbox.script("run --machine redoubt/machine --cpus 2", "true");
    wait_until("the realm's end", || find(&events(&sandbox), rmi::REALM_DESTROY).is_some());
    sandbox.redoubt("stop first", &[]).success();
    let events = events(&sandbox);
    println!("{} events. {}", events.len(), through_the_model(&events).unwrap());
    for call in [rsi::IPA_STATE_SET, rmi::PSCI_COMPLETE, rmi::RTT_FOLD] {
        assert!(find(&events, call).is_some(), "the trace has no call {call:#x}");
    }

    // The controls: without one of the host's calls, the model no longer follows.
    for call in [rmi::RTT_SET_RIPAS, rmi::PSCI_COMPLETE, ultra::DATA_DESTROY_RANGE] {
        let mut fewer = events.clone();
        fewer.remove(find(&events, call).unwrap());
        let failure = through_the_model(&fewer).unwrap_err().to_string();
        assert!(failure.contains("The model and the monitor differ"), "{failure}");
    }
}
