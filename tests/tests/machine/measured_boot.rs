//! The TPM as root on the host finds it: its PCRs, its event log and its hierarchies.

use std::fs;
use std::process::Command;

use redoubt_abi::boot::{Digest, Firmware, ROM_SIZE, digest};
use redoubt_identity::{Machine, Vendor};

use crate::sandbox::{Sandbox, images};
use crate::update;

const PLATFORM: u32 = 0x4000_000c;
const OWNER: u32 = 0x4000_0001;
const LOCKOUT: u32 = 0x4000_000a;
const ENDORSEMENT: u32 = 0x4000_000b;

const CLEAR: u32 = 0x126;
const CLEAR_CONTROL: u32 = 0x127;
const CHANGE_PASSWORD: u32 = 0x129;
const PCR_RESET: u32 = 0x13d;

/// What root tries with an empty password: the command, its handle, its parameters, and the
/// response code. The rows that succeed are the controls.
const ATTEMPTS: [(u32, u32, &str, &str); 8] = [
    (CHANGE_PASSWORD, ENDORSEMENT, "0000", SUCCESS),
    (CHANGE_PASSWORD, PLATFORM, "0000", BAD_AUTH),
    (CHANGE_PASSWORD, OWNER, "0000", BAD_AUTH),
    (CLEAR_CONTROL, PLATFORM, "00", BAD_AUTH),
    (CLEAR, PLATFORM, "", BAD_AUTH),
    (CLEAR, LOCKOUT, "", "0000098e 00000921"), // Wrong, or blocked since an earlier wrong guess.
    (PCR_RESET, 16, "", SUCCESS),
    (PCR_RESET, 6, "", "00000907"),
];
const SUCCESS: &str = "00000000";
const BAD_AUTH: &str = "000009a2";

/// Boots the machine `m`, checks that its log replays and that root gets nowhere, and returns PCRs
/// 0 to 7.
fn boot(sandbox: &Sandbox) -> Vec<String> {
    let mut script = String::from(
        "ask() { echo $1 | xxd -r -p >&3; dd bs=4096 count=1 <&3 2>/dev/null | xxd -p -c 99; }
        xxd -p /sys/kernel/security/tpm0/binary_bios_measurements; echo
        cat /sys/class/tpm/tpm0/pcr-sha256/[0-7]; echo
        exec 3<>/dev/tpm0
        ask 8001000000160000017a000000060000020000000001\n",
    );
    for (command, handle, parameters, _) in ATTEMPTS {
        let size = 27 + parameters.len() / 2;
        let empty_password = "00000009400000090000000000";
        script +=
            &format!("ask 8002{size:08x}{command:08x}{handle:08x}{empty_password}{parameters}\n");
    }
    let output = sandbox.script("run --on-host --machine m", &script).to_lowercase();
    let [log, pcrs, responses] = output.split("\n\n").collect::<Vec<_>>()[..] else {
        panic!("{output}");
    };

    let responses: Vec<_> = responses.lines().collect();
    assert_eq!(responses.len(), 1 + ATTEMPTS.len(), "{output}");
    let permanent = u32::from_str_radix(&responses[0][46..], 16).unwrap();
    assert_eq!(permanent & 0x107, 0x105, "clearing is disabled, and two passwords are set");
    for (response, (command, handle, _, codes)) in responses[1..].iter().zip(ATTEMPTS) {
        let code = &response[12..20];
        assert!(codes.contains(code), "{command:#x} on {handle:#x} gave {code}");
    }

    let pcrs: Vec<_> = pcrs.lines().map(str::to_owned).collect();
    let mut log = hex::decode(log.replace('\n', "")).unwrap();
    assert_eq!(replay(sandbox, &log), pcrs);
    let signer = log.windows(6).position(|name| name == b"signer").unwrap();
    log[signer - 5] ^= 1;
    assert_ne!(replay(sandbox, &log)[6], pcrs[6]);
    pcrs
}

/// The PCRs that `tpm2_eventlog` works out from `log`.
fn replay(sandbox: &Sandbox, log: &[u8]) -> Vec<String> {
    sandbox.write("log", log);
    let output = Command::new("tpm2_eventlog").arg(sandbox.path("log")).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let report = String::from_utf8(output.stdout).unwrap();
    let rows = report.split_once("\npcrs:").unwrap().1.lines();
    rows.filter_map(|row| Some(row.split_once(": 0x")?.1.to_owned())).collect()
}

/// A PCR after these digests and the separator.
fn pcr(digests: &[Digest]) -> String {
    let extend = |old: Digest, new: &Digest| digest(&[old, *new].concat());
    hex::encode(digests.iter().chain([&digest(&[0; 4])]).fold([0; 32], extend))
}

/// The digest of the ROM in `flash`, without the blocks of zeros at its end.
fn rom(flash: &[u8]) -> Digest {
    let last = flash[..ROM_SIZE].iter().rposition(|&byte| byte != 0).unwrap();
    digest(&flash[..(last + 1).next_multiple_of(16)])
}

/// PCR 0 of a machine with `rom`, after it has booted the firmware in `flash`.
fn pcr_0(rom: Digest, flash: &[u8]) -> String {
    let (header, [el3, rmm]) = Firmware::parse(&flash[ROM_SIZE..]).unwrap();
    pcr(&[rom, digest(&header.manifest.security_version.to_bytes()), digest(el3), digest(rmm)])
}

#[test]
fn pcr_6_follows_the_secure_boot_switch_but_not_an_update_and_root_never_owns_the_tpm() {
    let sandbox = Sandbox::new();
    let first = boot(&sandbox);
    let flash = fs::read(images().firmware()).unwrap();
    let rom = rom(&flash);
    let signer = Vendor::open(Some(&sandbox.path("redoubt/vendor"))).unwrap().signer();
    let figure_4 = |switch: &[u8]| pcr(&[rom, signer, digest(switch), digest(b"realms on")]);
    assert_eq!(first[0], pcr_0(rom, &flash));
    assert_eq!(first[6], figure_4(b"secure boot on"));

    let machine = Machine::open(&sandbox.path("m")).unwrap().unwrap();
    machine.set_secure_boot(false).unwrap();
    let off = boot(&sandbox);
    assert_eq!([&off[0], &off[6]], [&first[0], &figure_4(b"secure boot off")]);

    machine.set_secure_boot(true).unwrap();
    let updated = boot(&sandbox.with_images(update::images()));
    assert_eq!(updated[0], pcr_0(rom, &fs::read(update::images().join("flash.bin")).unwrap()));
    assert_ne!(updated[0], first[0]);
    assert_eq!(updated[6], first[6]);
}
