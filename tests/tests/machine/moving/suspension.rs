//! `redoubt suspend`, `resume` and `tickets`.

use std::fs;

use redoubt_protocol::transfer::Part;
use redoubt_protocol::transfer::file::{Item, Reader, Writer};

use super::{Site, Web, assert_has_no_plaintext};
use crate::sandbox::Sandbox;

/// The file as a forger would make it, with right checksums. `edit` tells when it has done its work.
fn forged(file: &[u8], mut edit: impl FnMut(&mut Part) -> bool) -> Vec<u8> {
    let (mut reader, header, notes) = Reader::new(file).unwrap();
    let (mut writer, mut is_done) = (Writer::new(Vec::new(), &header, &notes).unwrap(), false);
    loop {
        match reader.next_item().unwrap() {
            Item::Part(mut part) => {
                is_done = is_done || edit(&mut part);
                writer.part(&part).unwrap();
            }
            Item::Closing(closing) => return writer.finish(&closing).unwrap(),
        }
    }
}

#[test]
fn a_suspended_realm_is_ciphertext_and_only_its_whole_file_resumes_and_only_once() {
    let sandbox = Sandbox::new();
    let site = Site::boot(&sandbox, "a");
    let mut web = Web::start(&site);

    let message = site.with_full_disk("suspend web file", 1 << 20);
    assert!(message.contains("cannot write file"), "{message}");
    assert!(site.with_full_disk("dump web file", 1 << 20).contains("cannot dump web"));
    site.redoubt("suspend web disk").fails_naming(&["cannot write disk"]);
    site.redoubt("suspend web /dev/full").fails_naming(&["not a regular file"]);
    assert!(site.tickets().is_empty() && !sandbox.path("file").exists());
    web.assert_works_on(&site);

    let report = site.redoubt("suspend web file --json").success();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let good = fs::read(sandbox.path("file")).unwrap();
    assert_eq!(report["bytes"], good.len());
    assert_eq!(site.redoubt("tickets").success(), format!("{}\n", report["ticket"]));
    assert!(site.guests().is_empty());
    assert_has_no_plaintext(&sandbox, "file");
    sandbox.redoubt("core file none", &[]).fails_naming(&["suspended realm"]);

    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    let record = |part: &mut Part| {
        let Part::Records(records) = part else { return false };
        records.ciphertext[0] ^= 1;
        true
    };
    let shared = |part: &mut Part| {
        let Part::Host(bytes) = part else { return false };
        bytes[0] ^= 1;
        true
    };
    for (bad, cause) in [
        (Vec::new(), "truncated"),
        (good[..good.len() / 2].to_vec(), "truncated"),
        (good[..good.len() - 1].to_vec(), "truncated"),
        (flipped(0), "not a stored realm"),
        (flipped(12), "format"),
        (flipped(500), "changed"),
        (flipped(good.len() / 2), "changed"),
        (flipped(good.len() - 100), "changed"),
        (forged(&good, record), "changed: the monitor refuses"),
        (forged(&good, shared), "changed: a part of it is not authentic"),
    ] {
        sandbox.write("bad", bad);
        site.redoubt("resume bad").fails_naming(&[cause]);
    }
    site.redoubt("resume file --disk counter").fails_naming(&["the realm left one of"]);
    sandbox.redoubt("machine create b", &[]).success();
    sandbox.redoubt("resume file --machine b", &[]).fails_naming(&["another machine"]);
    assert!(site.guests().is_empty());

    sandbox.write("copy", &good);
    site.redoubt("resume copy").success();
    web.assert_works_on(&site);
    assert!(site.tickets().is_empty());
    for again in ["copy", "file --name twin"] {
        site.redoubt(&format!("resume {again}")).fails_naming(&["already been resumed"]);
    }
    site.redoubt("dump web file").fails_naming(&["it holds a realm"]);
    assert_eq!(site.guests(), ["web"]);
    site.redoubt("stop web").success();
}

#[test]
fn the_guest_of_a_throwaway_machine_is_refused_with_advice() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("suspend run-1 file", &[]).fails_naming(&["throwaway", "start NAME --movable"]);
    sandbox.redoubt("tickets", &[]).fails_naming(&["no machine"]);
}
