//! The log of decisions, and how much of it is kept.

use std::net::IpAddr;

use redoubt_identity::Hex;
use rusqlite::{Connection, Result, Row, params};

use crate::api::{Decision, Key, PAGE};

/// How many entries of one kind are kept for a client. Its refusals are one kind, and what it was
/// granted is one for each route, so that a flood pushes out only its like. All strangers count as
/// one client.
const KEPT: i64 = 10_000;

/// Adds an entry, and drops the oldest of its kind if there are too many.
pub fn add(
    database: &Connection,
    peer: IpAddr,
    client: Option<Key>,
    path: Option<&str>,
    status: u16,
    outcome: &str,
) -> Result<Decision> {
    let client = client.map(|key| key.0);
    let added = database.query_row(
        "INSERT INTO log (address, client, path, status, outcome) VALUES (?, ?, ?, ?, ?)
        RETURNING *",
        params![peer.to_string(), client, path, status, outcome],
        entry,
    )?;
    database.execute(
        "DELETE FROM log WHERE number IN (SELECT number FROM log
        WHERE client IS ? AND CASE status WHEN 200 THEN path END IS ?
        ORDER BY number DESC LIMIT -1 OFFSET ?)",
        params![client, path.filter(|_| status == 200), KEPT],
    )?;
    Ok(added)
}

/// A page of the entries whose numbers are above `after`.
pub fn read(database: &Connection, after: i64) -> Result<Vec<Decision>> {
    let query = "SELECT * FROM log WHERE number > ? ORDER BY number LIMIT ?";
    database.prepare(query)?.query_map([after, PAGE as i64], entry)?.collect()
}

fn entry(row: &Row) -> Result<Decision> {
    let (number, time, address, client, path, status, outcome) = row.try_into()?;
    Ok(Decision { number, time, address, client: Option::map(client, Hex), path, status, outcome })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_requests_pushes_out_only_its_own_kind() {
        let (launcher, other) = (Some(Hex([1; 32])), Some(Hex([2; 32])));
        let kinds = [
            (launcher, "/v1/lockbox", 403),
            (launcher, "/v1/lockbox", 200),
            (launcher, "/v1/deposit", 200),
            (other, "/v1/lockbox", 403),
            (None, "/v1/lockbox", 401),
        ];
        for (index, flood) in (1..).zip(kinds) {
            let database = Connection::open_in_memory().unwrap();
            database.execute_batch(include_str!("schema.sql")).unwrap();
            let log = |(client, path, status)| {
                add(&database, [127, 0, 0, 1].into(), client, Some(path), status, "").unwrap();
            };
            kinds.into_iter().for_each(log);
            let repeat = "WITH RECURSIVE n (i) AS (SELECT 2 UNION SELECT i + 1 FROM n WHERE i < ?)
                INSERT INTO log (address, client, path, status, outcome)
                SELECT address, client, path, status, outcome FROM log, n WHERE number = ?";
            database.execute(repeat, [KEPT, index]).unwrap();
            log(flood);

            let count = database.query_row("SELECT count(*) FROM log", [], |row| row.get(0));
            assert_eq!(count, Ok(KEPT + 4));
            let oldest = read(&database, 0).unwrap().into_iter().map(|entry| entry.number);
            assert!(oldest.take(5).eq((1..=6).filter(|&number| number != index)));
        }
    }
}
