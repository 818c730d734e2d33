//! The host's TPM, as sealed realms share it through their VMMs.

use std::fs;
use std::process::Command;

use redoubt_abi::esm::MAX_MESSAGE_SIZE;
use redoubt_layout::*;

use crate::sandbox::{Sandbox, images};
use crate::sealed::{IMAGE, REVEAL, SECRET, authorize, seal, user};

const MEMORY: u64 = 64 << 20;

/// `TPM2_PCR_Extend` of PCR 6, with an empty password.
const EXTEND: &str = "80020000004100000182000000060000000940000009000000000000000001000b\
    0101010101010101010101010101010101010101010101010101010101010101";
/// `TPM2_StartAuthSession` of a policy session with no salt.
const START_SESSION: &str = "80010000002b000001764000000740000007\
    0010010101010101010101010101010101010000010010000b";

/// `ask HEX` sends the TPM a command as root. `handles` counts its sessions and objects.
const FUNCTIONS: &str = "
    ask() {
        { echo $1 | xxd -r -p >&3; dd bs=4096 count=1 <&3 2>/dev/null; } 3<>/dev/tpm0 | xxd -p -c 99
    }
    count() { ask 8001000000160000017a00000001${1}00000000000040 | cut -c 31-38; }
    handles() { echo $((0x$(count 02) + 0x$(count 03) + 0x$(count 80))); }
";

/// Writes the plan of a realm whose loader sends the TPM these commands: see `tests/tpm-guest`.
fn write_hostile_plan(sandbox: &Sandbox, name: &str, commands: &[&str]) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tpm-guest/guest.S");
    for line in [["gcc", "-c", source, "-oguest"], ["objcopy", "-O", "binary", "guest"]] {
        let mut tool = Command::new(format!("aarch64-linux-gnu-{}", line[0]));
        assert!(tool.args(&line[1..]).current_dir(sandbox.path("")).status().unwrap().success());
    }
    let mut loader = fs::read(sandbox.path("guest")).unwrap();
    for command in commands {
        let mut command = hex::decode(command).unwrap();
        loader.extend((command.len() as u64).to_le_bytes());
        command.resize(MAX_MESSAGE_SIZE, 0);
        loader.extend(command);
    }
    loader.extend([0; 8]);

    let guest = Guest {
        kernel: &Kernel::unpack(fs::read(images().kernel()).unwrap()).unwrap(),
        initrd: None,
        append: "",
        cpus: 1,
        memory: MEMORY,
        devices: Devices::default(),
        realm: Some(Realm { hash: HashAlgorithm::Sha256, personalization: [0; 64] }),
    };
    let sealing = Sealing { loader: &loader, ..Sealing::default() };
    let plan = SealedPlan::new(&guest, CpuFeatures::default(), &sealing).unwrap();
    sandbox.write(name, plan.as_bytes());
}

#[test]
fn a_hostile_guest_extends_no_pcr_and_a_killed_vmm_leaves_no_session() {
    let sandbox = Sandbox::new();
    write_hostile_plan(&sandbox, "plans/extend", &[EXTEND]);
    write_hostile_plan(&sandbox, "plans/hold", &[START_SESSION; 2]);
    let script = format!(
        "{FUNCTIONS}
        pcr() {{ cat /sys/class/tpm/tpm0/pcr-sha256/6; }}
        pcr
        redoubt-vmm --memory {MEMORY} --plan /plans/extend 2>&1 >/dev/null || echo $?
        pcr
        ask {EXTEND} >/dev/null
        pcr

        mkfifo /console
        redoubt-vmm --memory {MEMORY} --plan /plans/hold >/console &
        read line </console
        handles
        kill -9 $!
        wait $! || true
        handles"
    );
    let output = sandbox.script("run --on-host --host-memory 768M --add plans:/plans", &script);
    let [before, refusal, status, after, extended_by_root, held, left] =
        Vec::from_iter(output.lines()).try_into().expect(&output);
    assert!(refusal.contains("0x182, which opens no lockbox") && status == "1", "{output}");
    assert!(after == before && extended_by_root != before, "{output}");
    assert_eq!((held, left), ("2", "0"));
}

#[test]
fn realms_that_start_at_once_all_open_and_keep_nothing_in_the_tpm() {
    let sandbox = user();
    seal(&sandbox, "--memory 96M", "true");
    authorize(&sandbox, "--machine m");
    let line = "run --machine m --on-host --host-cpus 2 --host-memory 1G -- sh -ec";
    let host = sandbox.spawn(line, &[&format!("{FUNCTIONS} echo began; cat; handles")]);
    host.wait_for("began");

    // The TPM has room for three sessions and three objects at a time.
    let line = format!("run --machine m --image {IMAGE} -- sh -ec");
    let guests = [(); 4].map(|()| sandbox.spawn(&line, &[&format!("{REVEAL}; cat")]));
    guests.iter().for_each(|guest| guest.wait_for(SECRET));
    assert_eq!(host.finish().success(), "began\n0\n");
    guests.into_iter().for_each(|guest| drop(guest.finish().success()));
}
