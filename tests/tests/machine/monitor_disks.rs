//! `redoubt-guest disk`: disks that the monitor encrypts.

use std::fs;

use crate::hostile_host::MACHINE;
use crate::sandbox::{Sandbox, noise};
use crate::sealed::holds;

const SECTOR: usize = 4096;
/// Every sector of the data starts with this, and has other bytes after it.
const MARK: &str = "a mark that only plaintext has";
const WRONG_KEY: &str = "the key does not fit";

/// `refused ARGUMENTS...` prints why `redoubt-guest disk` fails.
const PRELUDE: &str = "refused() { if redoubt-guest disk \"$@\" 2>&1; then exit 1; fi; }";

/// Writes the file `data`, which is more than the driver's buffers hold, and a blank `disk`.
fn user_with_data() -> (Sandbox, Vec<u8>) {
    let (sandbox, mut data) = (Sandbox::new(), noise(601 * SECTOR));
    data.chunks_mut(SECTOR).for_each(|it| it[..MARK.len()].copy_from_slice(MARK.as_bytes()));
    sandbox.write("data", &data);
    sandbox.write("disk", vec![0; SECTOR + data.len()]);
    (sandbox, data)
}

/// Runs a script that must print one line for each of `expected`, which it contains.
#[track_caller]
fn assert_prints(sandbox: &Sandbox, line: &str, script: &str, expected: &[&str]) {
    crate::sealing::assert_lines(&sandbox.script(line, &format!("{PRELUDE}\n{script}")), expected);
}

#[test]
fn a_disk_holds_no_plaintext_and_reads_back_after_a_reboot_only_for_its_owner() {
    let (sandbox, data) = user_with_data();
    sandbox.write("plain", vec![0; 24 << 20]);
    // The second disk gets the data as it is, and then the pool through which I/O bounces.
    let script = r"refused open /dev/vda
        redoubt-guest disk format /dev/vda --label mine
        refused format /dev/vda
        disk=$(redoubt-guest disk open /dev/vda --label mine)
        refused open /dev/vda --label mine
        dd if=/data of=/dev/vdb bs=1M oflag=direct status=none
        dd if=/data of=$disk bs=1M conv=fsync status=none
        set -- $(dmesg | sed -n 's/.*IO TLB: mapped \[mem \(.*\)-\(.*\)\].*/\1 \2/p')
        dd if=/dev/mem of=/tmp/pool bs=4k skip=$(($1 / 4096)) count=$((($2 - $1) / 4096)) status=none
        dd if=/tmp/pool of=/dev/vdb bs=1M seek=4 oflag=direct status=none
        redoubt-guest disk close /dev/vda
        refused close /dev/vda
        refused open /data";
    let expected = ["not been formatted", "not blank", "open already", "not open", "not a block"];
    assert_prints(&sandbox, "run --movable --disk disk --disk plain --add data", script, &expected);

    let [disk, plain] = ["disk", "plain"].map(|name| fs::read(sandbox.path(name)).unwrap());
    assert!(plain.starts_with(&data), "the control");
    assert!(!holds(&disk, MARK) && !disk[SECTOR..].chunks(SECTOR).any(|it| it == [0; SECTOR]));
    let has_bounced = |sectors: &[u8]| {
        let starts: Vec<_> = sectors.chunks(SECTOR).map(|sector| &sector[..32]).collect();
        plain[4 << 20..].chunks(2048).any(|slot| starts.contains(&&slot[..32]))
    };
    assert_eq!((has_bounced(&data), has_bounced(&disk[SECTOR..])), (true, false));

    sandbox.redoubt("start rebooted --movable --disk disk --add data --host-cpus 1", &[]).success();
    let script = "refused open /dev/vda
        refused open /dev/vda --label mine --this-guest
        disk=$(redoubt-guest disk open /dev/vda --label mine)
        dd if=$disk bs=1M iflag=direct status=none | cmp - /data";
    assert_prints(&sandbox, "exec rebooted", script, &[WRONG_KEY; 2]);
    sandbox.write("copy", &disk);
    for (options, cause) in [("--movable --key other.key", WRONG_KEY), ("", "only for a --movable")]
    {
        let line = format!("run --machine {MACHINE} --disk copy {options}");
        assert_prints(&sandbox, &line, "refused open /dev/vda --label mine", &[cause]);
    }
}
