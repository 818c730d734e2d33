//! The routes for owners, their seeds, and lockboxes.

use anyhow::Context;
use redoubt_abi::esm::MAX_PCR_VALUES;
use redoubt_identity::Hex;
use rusqlite::{OptionalExtension, params};

use super::{
    database::exists,
    decide::{Case, Verdict, require},
    machines,
};
use crate::{
    api::{Allow, Deposit, ImageId, Key, Lockbox, MakeLockbox, Withdraw},
    http::Refusal,
};

const MAX_LAUNCHERS: usize = 64;
const MAX_IMAGES_OF_ONE: i64 = 100_000;

pub fn allow(case: &Case, &Allow { owner, allowed }: &Allow) -> Verdict<()> {
    if allowed {
        case.database.execute("INSERT OR IGNORE INTO owners VALUES (?)", [owner.0])?;
        return Ok(((), format!("allowed owner {owner}")));
    }
    // A former administrator has seeds, though it was never allowed.
    let images = case.database.execute("DELETE FROM images WHERE owner = ?", [owner.0])?;
    let owners = case.database.execute("DELETE FROM owners WHERE owner = ?", [owner.0])?;
    require(
        images + owners > 0,
        404,
        format!("owner {owner} has not been allowed, and has no seeds"),
    )?;
    Ok(((), format!("removed owner {owner}, with its seeds")))
}

/// An image is filed under the client's key, so nobody can replace or claim another's.
pub fn deposit(case: &Case, deposit: &Deposit) -> Verdict<()> {
    let (Deposit { image, seed, launchers, pcr6 }, database, owner) =
        (deposit, case.database, case.client);
    require(
        launchers.len() <= MAX_LAUNCHERS,
        400,
        format!("an image has up to {MAX_LAUNCHERS} launchers"),
    )?;
    require(
        pcr6.len() <= MAX_PCR_VALUES,
        400,
        format!("a lockbox accepts up to {MAX_PCR_VALUES} values of PCR 6"),
    )?;
    delete(case, image)?;
    let full = "SELECT 1 FROM images WHERE owner = ? LIMIT 1 OFFSET ?";
    let is_full = exists(database, full, params![owner.0, MAX_IMAGES_OF_ONE - 1])?;
    require(!is_full, 403, format!("an owner deposits up to {MAX_IMAGES_OF_ONE} images"))?;

    let pcr6 = serde_json::to_string(pcr6)?;
    let encrypted = case.hsm.encrypt(&context(owner, *image, &pcr6), seed)?;
    database.execute(
        "INSERT INTO images VALUES (?, ?, ?, ?)",
        params![owner.0, image.0, encrypted, pcr6],
    )?;
    for launcher in launchers {
        database.execute(
            "INSERT OR IGNORE INTO launchers VALUES (?, ?, ?)",
            params![launcher.0, owner.0, image.0],
        )?;
    }
    Ok(((), format!("took the seed of image {image}")))
}

pub fn withdraw(case: &Case, Withdraw { image }: &Withdraw) -> Verdict<()> {
    require(delete(case, image)?, 404, format!("this key has deposited no image {image}"))?;
    Ok(((), format!("deleted the seed of image {image}")))
}

pub fn make_lockbox(case: &Case, request: &MakeLockbox) -> Verdict<Lockbox> {
    let &MakeLockbox { owner, image, machine } = request;
    let query =
        "SELECT encrypted_seed, pcr6 FROM images WHERE owner = ?1 AND image = ?2 AND (owner = ?3
        OR EXISTS (SELECT 1 FROM launchers WHERE owner = ?1 AND image = ?2 AND launcher = ?3))";
    let values = params![owner.0, image.0, case.client.0];
    let row = case.database.query_row(query, values, |row| row.try_into()).optional()?;
    let cause = format!("image {image} has not been deposited, or this key may not launch it");
    let (encrypted, pcr6): (Vec<u8>, String) = row.ok_or(Refusal(403, cause))?;
    let certified = machines::enrolled(case, machine)?;

    let seed = case.hsm.decrypt(&context(owner, image, &pcr6), &encrypted);
    let seed = seed.context("the token does not decrypt the seed")?;
    let mut values: Vec<_> =
        serde_json::from_str::<Vec<Hex<32>>>(&pcr6)?.iter().map(|value| value.0).collect();
    if values.is_empty() {
        values.push(certified.pcr6);
    }
    let seed = seed[..].try_into().context("the seed is damaged")?;
    let bytes = redoubt_lockbox::make(seed, &certified.storage_key, &values)?;
    Ok((Lockbox { bytes }, format!("made a lockbox of image {image} for machine {machine}")))
}

/// Tells whether the client had deposited the image.
fn delete(case: &Case, image: &ImageId) -> rusqlite::Result<bool> {
    let statement = "DELETE FROM images WHERE owner = ? AND image = ?";
    Ok(case.database.execute(statement, params![case.client.0, image.0])? == 1)
}

/// Ties an encrypted seed to its row, so that it cannot be moved to another image or policy.
fn context(owner: Key, image: ImageId, pcr6: &str) -> Vec<u8> {
    format!("redoubt seed 1 {owner} {image} {pcr6}").into()
}
