//! The administrator's routes for vendors and machines.

use redoubt_abi::boot::digest;
use redoubt_identity::{Certified, Challenge, Enrolment, FirmwareKeys, Hex, random_secret};
use rusqlite::{OptionalExtension, params};

use super::{
    database::exists,
    decide::{Case, Verdict, require},
};
use crate::{
    api::{Distrust, Enrol, ListMachines, MachineRecord, PAGE, Revoke, Serial},
    http::Refusal,
    signature::now,
};

/// How long a machine has to answer its challenge, in seconds.
const CHALLENGE_LIFE: i64 = 300;

pub fn trust(case: &Case, list: &FirmwareKeys) -> Verdict<()> {
    list.check().map_err(forbidden)?;
    let (database, vendor, issued) = (case.database, list.vendor, list.issued);
    let later = "SELECT 1 FROM vendors WHERE vendor = ? AND issued > ?";
    let is_stale = exists(database, later, params![vendor.0, issued])?;
    require(!is_stale, 409, "the vendor has issued a later list of firmware keys")?;
    database.execute("DELETE FROM vendors WHERE vendor = ?", [vendor.0])?;
    database.execute("INSERT INTO vendors VALUES (?, ?)", params![vendor.0, issued])?;
    for key in &list.keys {
        database.execute("INSERT INTO firmware_keys VALUES (?, ?)", [vendor.0, key.0])?;
    }
    Ok(((), format!("trusted vendor {vendor}, by its list of time {issued}")))
}

pub fn distrust(case: &Case, Distrust { vendor }: &Distrust) -> Verdict<()> {
    let deleted = case.database.execute("DELETE FROM vendors WHERE vendor = ?", [vendor.0])?;
    require(deleted == 1, 404, format!("vendor {vendor} is not trusted"))?;
    Ok(((), format!("ended the trust in vendor {vendor}")))
}

/// The first step of an enrolment. One that is complete stays as it is until the second.
pub fn challenge(case: &Case, enrolment: &Enrolment) -> Verdict<Challenge> {
    let Certified { serial, endorsement_key, storage_key, .. } = check(case, enrolment)?;
    let answer = random_secret()?;
    let challenge = redoubt_lockbox::challenge(&endorsement_key, &storage_key, &answer)?;
    case.database.execute(
        "INSERT OR REPLACE INTO challenges VALUES (?, ?, ?, ?)",
        params![serial.0, serde_json::to_string(enrolment)?, digest(&*answer), now()],
    )?;
    Ok((challenge, format!("challenged machine {serial}")))
}

pub fn enrol(case: &Case, Enrol { machine, answer }: &Enrol) -> Verdict<()> {
    let answered = "DELETE FROM challenges WHERE machine = ? AND answer_digest = ? AND time > ?
        RETURNING enrolment";
    let values = params![machine.0, digest(&answer.0), now() - CHALLENGE_LIFE];
    let enrolment: Option<String> =
        case.database.query_row(answered, values, |row| row.get(0)).optional()?;
    let wrong = || Refusal(403, format!("machine {machine} has not answered its challenge"));
    let enrolment = enrolment.ok_or_else(wrong)?;
    check(case, &serde_json::from_str(&enrolment)?)?;
    case.database
        .execute("INSERT OR REPLACE INTO machines VALUES (?, ?)", params![machine.0, enrolment])?;
    Ok(((), format!("enrolled machine {machine}")))
}

pub fn revoke(case: &Case, Revoke { machine }: &Revoke) -> Verdict<()> {
    case.database.execute("INSERT OR IGNORE INTO revoked VALUES (?)", [machine.0])?;
    case.database.execute("DELETE FROM machines WHERE machine = ?", [machine.0])?;
    Ok(((), format!("revoked machine {machine}")))
}

pub fn list(case: &Case, request: &ListMachines) -> Verdict<Vec<MachineRecord>> {
    let mut query = case.database.prepare(
        "SELECT * FROM (SELECT machine, FALSE FROM machines UNION SELECT machine, TRUE FROM revoked)
        WHERE machine > coalesce(?, x'') ORDER BY machine LIMIT ?",
    )?;
    let record =
        |row: &rusqlite::Row| Ok(MachineRecord { machine: Hex(row.get(0)?), revoked: row.get(1)? });
    let records: Result<_, _> = query
        .query_map(params![request.after.map(|serial| serial.0), PAGE as i64], record)?
        .collect();
    Ok((records?, "listed the machines".into()))
}

/// A machine that has been enrolled, and that would still be.
pub fn enrolled(case: &Case, machine: Serial) -> Result<Certified, Refusal> {
    check_not_revoked(case, machine)?;
    let query = "SELECT enrolment FROM machines WHERE machine = ?";
    let enrolment: Option<String> =
        case.database.query_row(query, [machine.0], |row| row.get(0)).optional()?;
    let enrolment = enrolment.ok_or(Refusal(403, format!("machine {machine} is not enrolled")))?;
    check(case, &serde_json::from_str(&enrolment)?)
}

fn check(case: &Case, enrolment: &Enrolment) -> Result<Certified, Refusal> {
    let (vendor, key) = (enrolment.vendor, Hex(enrolment.firmware_key));
    let is_trusted = exists(case.database, "SELECT 1 FROM vendors WHERE vendor = ?", [vendor.0])?;
    require(is_trusted, 403, format!("the machine's vendor {vendor} is not trusted"))?;
    let certified = enrolment.check(&enrolment.vendor).map_err(forbidden)?;
    check_not_revoked(case, certified.serial)?;
    let listed = "SELECT 1 FROM firmware_keys WHERE vendor = ? AND firmware_key = ?";
    let cause = format!(
        "the firmware key {key} of machine {} is not on its vendor's list",
        certified.serial
    );
    require(exists(case.database, listed, [vendor.0, key.0])?, 403, cause)?;
    Ok(certified)
}

fn check_not_revoked(case: &Case, machine: Serial) -> Result<(), Refusal> {
    let is_revoked = exists(case.database, "SELECT 1 FROM revoked WHERE machine = ?", [machine.0])?;
    require(!is_revoked, 403, format!("machine {machine} has been revoked"))
}

fn forbidden(cause: anyhow::Error) -> Refusal {
    Refusal(403, format!("{cause:#}"))
}
