//! Movable realms on a host that has swap.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::Value;

use crate::sandbox::{Running, Sandbox, figure};
use crate::sealed::holds;

const PAGE: usize = 4096;

/// The smallest machine that there can be, kept up.
struct Host {
    sandbox: Sandbox,
    _holder: Running,
}

impl Host {
    fn with(sandbox: Sandbox, options: &str) -> Self {
        sandbox.compile("filler");
        let line = format!("run --machine m --on-host --host-memory 768M --add filler {options}");
        let holder = sandbox.spawn(&line, &["--", "sh", "-c", "echo began; cat"]);
        holder.wait_for("began");
        Self { sandbox, _holder: holder }
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        self.sandbox.script("run --machine m --on-host", script)
    }

    /// Starts a guest that fills memory with pages that begin with `marker`.
    fn start_filling(&self, options: &str, mebibytes: u32, marker: &str) -> Running {
        let line = format!("run --machine m --add filler {options} -- /filler hold {mebibytes}");
        self.sandbox.spawn(&line, &[marker])
    }

    /// What `ps` says that its realms have in swap. It does not wait for a host that is slow.
    fn mebibytes_swapped(&self) -> u64 {
        let ask = |_| {
            let answer = self.sandbox.redoubt("ps --machine m --json", &[]).success();
            let answer: Value = serde_json::from_str(&answer).unwrap();
            let guests = answer["guests"].as_array().unwrap().iter();
            let realms = guests.filter(|guest| guest["kind"] == "realm");
            assert!(realms.clone().next().is_some(), "no realm is left: {answer}");
            realms.map(|realm| realm["swapped_bytes"].as_u64()).sum::<Option<u64>>()
        };
        (0..30).find_map(ask).expect("the host does not say") >> 20
    }

    /// Takes more and more memory away, until its realms have this much in swap. The host's own
    /// pages go out too, so no one amount would be both enough and safe.
    #[track_caller]
    fn squeeze_until_swapped(&self, mebibytes: u64) {
        let available = figure(&self.run("cat /proc/meminfo"), "MemAvailable:") >> 10;
        let is_enough = |extra| {
            self.run(&format!("/filler squeeze {}", available + extra));
            self.mebibytes_swapped() >= mebibytes
        };
        assert!((24..256).step_by(8).any(is_enough), "{} MiB", self.mebibytes_swapped());
    }

    /// The file has no name, but this sandbox's QEMU has it open.
    fn swap_file(&self) -> File {
        let qemu = self.sandbox.emulators()[0].as_raw_nonzero();
        let descriptors = fs::read_dir(format!("/proc/{qemu}/fd")).unwrap().flatten();
        let path = descriptors.map(|entry| entry.path()).find(|path| {
            fs::read_link(path).is_ok_and(|file| file.to_string_lossy().contains("redoubt-swap"))
        });
        File::options().read(true).write(true).open(path.unwrap()).unwrap()
    }

    #[track_caller]
    fn assert_has_all_back(&self) {
        assert_eq!(figure(&self.run("cat /proc/meminfo"), "RealmMemory:"), 0);
        let log = self.run("dmesg");
        let alarms = ["oom-kill", "RMI_", "WARNING", "BUG", "allocation failure"];
        assert!(!alarms.iter().any(|alarm| log.contains(alarm)), "{log}");
    }
}

/// The pages of a file that are not empty, with their offsets.
fn used_pages(file: &File) -> Vec<(u64, [u8; PAGE])> {
    let read = |offset| {
        let mut page = [0; PAGE];
        file.read_exact_at(&mut page, offset).unwrap();
        (page != [0; PAGE]).then_some((offset, page))
    };
    (0..file.metadata().unwrap().len()).step_by(PAGE).filter_map(read).collect()
}

/// Whether it has about as many different bytes as random ones would. Programs have far fewer.
fn looks_random(page: &[u8; PAGE]) -> bool {
    BTreeSet::from_iter(&page[..128]).len() > 80
}

#[test]
fn swap_holds_a_realm_only_as_ciphertext_and_a_changed_page_ends_it() {
    page_out_and_tamper(Sandbox::new());
}

pub fn page_out_and_tamper(sandbox: Sandbox) {
    let (secret, public) = ("a realm's plaintext", "ordinary plaintext");
    let host = Host::with(sandbox, "--host-cpus 1 --host-swap 256M");
    let ordinary = host.start_filling("--normal --memory 128M", 48, public);
    let mut realm = host.start_filling("--movable --memory 128M", 24, secret);
    [&ordinary, &realm].iter().for_each(|guest| guest.wait_for("filled"));
    assert_eq!(host.mebibytes_swapped(), 0);

    host.squeeze_until_swapped(20);
    let swap = host.swap_file();
    let pages = used_pages(&swap);
    let count = |marker| pages.iter().filter(|(_, page)| holds(&page[..32], marker)).count();
    assert!(count(public) > 0, "the control is not in swap");
    assert_eq!(count(secret), 0);
    drop(pages);
    realm.type_in("\n");
    realm.wait_for("read back");

    // With no other guest, all that looks random in swap is the realm's, or no longer used.
    ordinary.finish().success();
    host.squeeze_until_swapped(20);
    for (offset, page) in used_pages(&swap).iter().filter(|(_, page)| looks_random(page)) {
        swap.write_all_at(&[page[100] ^ 1], offset + 100).unwrap();
    }
    let outcome = realm.feed(b"\n").finish();
    outcome.fails_naming(&["changed in the host's swap"]);
    assert_eq!(outcome.stdout, b"filled\nread back: intact\n");
    host.assert_has_all_back();
}

#[test]
fn a_size_or_a_place_that_swap_cannot_have_is_refused() {
    let sandbox = Sandbox::new();
    for size in ["1M", "1T"] {
        let outcome = sandbox.redoubt("run --host-swap", &[size, "--", "true"]);
        outcome.fails_naming(&["of swap", "16 MiB to 256 GiB"]);
    }
    let mut run = sandbox.command("run --host-swap 64M -- true", &[]);
    let output = run.env("TMPDIR", sandbox.path("missing")).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(125), "{message}");
    assert!(message.contains("cannot make 64 MiB of swap") && message.contains("missing"));
}

mod slow {
    use super::*;

    #[test]
    fn a_realm_that_is_in_swap_is_dumped_suspended_and_resumed() {
        let host = Host::with(Sandbox::new(), "--host-cpus 1 --host-swap 256M");
        let redoubt = |line| host.sandbox.redoubt(line, &["--machine", "m"]).success();
        let script = |script| host.sandbox.script("exec db --machine m", script);
        redoubt("start db --movable --memory 128M");
        let sum = script("seq 3000000 >/tmp/data; md5sum /tmp/data");

        for verb in ["dump db dump", "suspend db file"] {
            host.squeeze_until_swapped(20);
            redoubt(verb);
        }
        redoubt("resume file");
        host.squeeze_until_swapped(20);
        assert_eq!(script("md5sum /tmp/data"), sum);
        assert!(redoubt("audit db").ends_with("refused  0\n"));
        redoubt("stop db");
        host.assert_has_all_back();
    }

    #[test]
    fn realms_of_one_and_a_half_times_the_hosts_memory_fill_it_and_read_it_back() {
        let host = Host::with(Sandbox::new(), "--host-cpus 2 --host-swap 640M");
        // The guests' kernels need the rest.
        let mut realms = [("--cpus 1", "first"), ("--cpus 2", "second")].map(|(cpus, marker)| {
            host.start_filling(&format!("--movable --memory 576M {cpus}"), 480, marker)
        });
        realms.iter().for_each(|realm| realm.wait_for("filled"));
        assert!(host.mebibytes_swapped() > 2 * 480 - 768, "{} MiB", host.mebibytes_swapped());

        let refusal = |options| host.sandbox.redoubt("run --machine m", options);
        refusal(&["--movable", "--", "true"]).fails_naming(&["not enough memory", "--host-swap"]);
        refusal(&["--host-swap=1G", "--", "true"]).fails_naming(&["its swap is 640 MiB"]);

        realms.iter_mut().for_each(|realm| realm.type_in("\n"));
        for realm in realms {
            assert_eq!(realm.finish().success(), "filled\nread back: intact\n");
        }
        host.assert_has_all_back();
        let report = host.run("cat /proc/meminfo");
        let used = figure(&report, "SwapTotal:") - figure(&report, "SwapFree:");
        assert!(used < 32 << 10, "{report}");

        refusal(&["--memory=768M", "--", "true"]).fails_naming(&["of RAM", "--movable"]);
    }
}
