//! Tokens and anchors that no monitor would make. Real ones are tested on the emulated machine.

mod anchors;
mod audit;
mod checks;
mod draft;
mod format;

use redoubt_verifier::{Check, Failure};

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Failure>, check: Check, cause: &str) {
    let failure = result.expect_err(cause);
    assert!(failure.check == check && failure.reason.contains(cause), "{failure}: no {cause:?}");
}
