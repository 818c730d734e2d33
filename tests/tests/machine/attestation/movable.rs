//! What a token says of a realm that has consented to being moved.

use super::evidence::{Token, Verifier};
use crate::sealed::{IMAGE, authorize, seal, user};

#[test]
fn verify_says_that_a_movable_realm_may_be_so_whether_plain_or_sealed() {
    let verifier = Verifier(user());
    let sandbox = &verifier.0;
    sandbox.write("anchors", sandbox.redoubt("anchors", &[]).success());
    seal(sandbox, "--movable", "true");
    authorize(sandbox, "");

    let measure = |options: &str| sandbox.redoubt(&format!("measure {options}"), &[]).success();
    assert_ne!(measure("--movable"), measure(""));
    for options in ["--movable", &format!("--image {IMAGE}")] {
        let token = Token::of_run(sandbox, options);
        let expected = format!("--measurement {}", measure(options));
        assert_eq!(verifier.claims(&token, &expected)["may_be_movable"], true, "{options}");
        assert!(verifier.verify(&token, &expected).success().contains("may be movable"));
    }
}
