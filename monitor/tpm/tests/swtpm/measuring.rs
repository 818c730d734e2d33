use std::fs;

use redoubt_tpm::{Error, EventType, MeasuredBoot, Tpm};

use crate::chip::Chip;

fn measure(chip: &Chip, log: &mut [u8]) -> Result<usize, Error> {
    let mut boot = MeasuredBoot::start(chip.tpm(), log)?;
    boot.extend(0, EventType::PostCode, &[1; 32], "code")?;
    boot.extend_data(6, EventType::Action, b"an action")?;
    boot.finish()
}

/// The values that a tool prints, without their `0x`.
fn values(report: &str) -> Vec<String> {
    report.lines().filter_map(|line| Some(line.split_once(": 0x")?.1.to_lowercase())).collect()
}

#[test]
fn the_log_replays_to_the_pcrs_and_no_bank_is_left_at_zero() {
    let (chip, mut log) = (Chip::new(), [0; 1024]);
    let size = measure(&chip, &mut log).unwrap();
    fs::write(chip.path("log"), &log[..size]).unwrap();
    let report = chip.run("eventlog log");
    let read = |bank| values(&chip.run(&format!("pcrread {bank}:0,1,2,3,4,5,6,7,8")));
    assert_eq!(values(report.split_once("\npcrs:").unwrap().1), read("sha256")[..8]);

    for bank in ["sha1", "sha256", "sha384", "sha512"] {
        let is_zero: Vec<_> = read(bank).iter().map(|v| v.bytes().all(|b| b == b'0')).collect();
        assert_eq!(is_zero, [false, false, false, false, false, false, false, false, true]);
    }
}

#[test]
fn a_tpm_that_someone_else_has_started_is_refused() {
    let chip = Chip::new();
    chip.run("startup -c");
    let error = measure(&chip, &mut [0; 1024]).unwrap_err();
    assert_eq!(error.to_string(), "the TPM answered TPM_CC_Startup with TPM_RC_INITIALIZE");
}

#[test]
fn a_tpm_that_would_ignore_pcr_6_is_refused() {
    let mut chip = Chip::new();
    chip.run("startup -c");
    chip.run("pcrallocate sha1:all+sha256:0,1,2,3,4,5,7,17");
    chip.cut_power();
    assert_eq!(measure(&chip, &mut [0; 1024]), Err(Error::NoSha256Bank));
}

#[test]
fn a_full_log_is_an_error() {
    let mut chip = Chip::new();
    let size = measure(&chip, &mut [0; 1024]).unwrap();
    for (room, result) in
        [(0, Err(Error::LogFull)), (size - 1, Err(Error::LogFull)), (size, Ok(size))]
    {
        chip.cut_power();
        assert_eq!(measure(&chip, &mut vec![0; room]), result);
    }
}

#[test]
fn a_tpm_that_makes_no_sense_is_an_error() {
    let start = |answer: &str| {
        let answer = hex::decode(answer).unwrap();
        let tpm = Tpm::new(|_: &[u8], response: &mut [u8]| {
            response[..answer.len()].copy_from_slice(&answer);
            Ok(answer.len())
        });
        MeasuredBoot::start(tpm, &mut [0; 1024]).err().unwrap().to_string()
    };
    // Empty, cut off, of the wrong size, and a success without the PCRs that were asked for.
    for answer in ["", "80010000000a0000", "8001ffffffff00000000", "80010000000a00000000"] {
        assert_eq!(start(answer), Error::Malformed.to_string());
    }
    assert_eq!(start("80010000000a00000922"), "the TPM answered TPM_CC_Startup with TPM_RC_RETRY");
}
