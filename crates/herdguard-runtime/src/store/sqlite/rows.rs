//! The tables, and a ledger's rows in them.

use std::collections::BTreeMap;

use herdguard_core::ledger::{MAX_EXACT, Saved, SavedQuota};
use herdguard_core::sync::{Counter, ManualPause};
use rusqlite::{Connection, Row, params};

use super::database::Problem;

pub const SCHEMA: &str = "
CREATE TABLE quotas (
    upstream   TEXT NOT NULL,
    quota      TEXT NOT NULL,
    generation INTEGER NOT NULL,
    reserved   INTEGER NOT NULL,
    drift      INTEGER NOT NULL,
    since      INTEGER NOT NULL,
    ends       INTEGER NOT NULL,
    instance   TEXT NOT NULL,
    taken      INTEGER NOT NULL,
    PRIMARY KEY (upstream, quota)
) STRICT, WITHOUT ROWID;
CREATE TABLE pauses (
    upstream TEXT NOT NULL PRIMARY KEY,
    paused   INTEGER NOT NULL,
    version  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE TABLE claims (
    upstream TEXT NOT NULL,
    claim    TEXT NOT NULL,
    won_at   INTEGER NOT NULL,
    PRIMARY KEY (upstream, claim)
) STRICT, WITHOUT ROWID;
CREATE TABLE rates (
    upstream TEXT NOT NULL,
    rate     TEXT NOT NULL,
    full_at  INTEGER NOT NULL,
    PRIMARY KEY (upstream, rate)
) STRICT, WITHOUT ROWID;
";

pub fn read(connection: &Connection, instance: &str) -> Result<BTreeMap<String, Saved>, Problem> {
    let mut found = BTreeMap::<String, Saved>::new();
    let mut each = |table: &str, read: &dyn Fn(&Row, &mut Saved) -> Result<(), Problem>| {
        let mut statement = connection.prepare(&format!("SELECT * FROM {table}"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            read(row, found.entry(row.get("upstream")?).or_default())?;
        }
        Ok::<_, Problem>(())
    };
    each("quotas", &|row, saved| {
        saved.quotas.insert(row.get("quota")?, quota(row, instance)?);
        Ok(())
    })?;
    each("pauses", &|row, saved| {
        let paused = figure(row, "paused", 1)? == 1;
        saved.pause = ManualPause { paused, version: figure(row, "version", MAX_EXACT)? };
        Ok(())
    })?;
    each("claims", &|row, saved| {
        saved.claims.insert(row.get("claim")?, figure(row, "won_at", MAX_EXACT)?);
        Ok(())
    })?;
    each("rates", &|row, saved| {
        saved.bursts.insert(row.get("rate")?, figure(row, "full_at", MAX_EXACT)?);
        Ok(())
    })?;
    Ok(found)
}

fn quota(row: &Row, instance: &str) -> Result<SavedQuota, Problem> {
    let figure = |column| figure(row, column, MAX_EXACT);
    let counter = Counter {
        generation: figure("generation")?,
        reserved: figure("reserved")?,
        drift: figure("drift")?,
        since: figure("since")?,
    };
    let (taken, is_ours) = (figure("taken")?, row.get::<_, String>("instance")? == instance);
    Ok(SavedQuota { counter, end: figure("ends")?, taken: if is_ours { taken } else { 0 } })
}

fn figure(row: &Row, column: &str, most: u64) -> Result<u64, Problem> {
    let value: i64 = row.get(column)?;
    let figure = u64::try_from(value).ok().filter(|&figure| figure <= most);
    figure.ok_or_else(|| Problem::Damaged(format!("`{column}` cannot be {value}")))
}

/// Writes all of the upstream's rows, which also puts right a commit that failed and yet landed.
pub fn write(
    connection: &mut Connection,
    upstream: &str,
    instance: &str,
    saved: &Saved,
) -> rusqlite::Result<()> {
    connection.execute_batch("PRAGMA synchronous = FULL")?;
    let transaction = connection.transaction()?;
    for (id, SavedQuota { counter, end, taken }) in &saved.quotas {
        let Counter { generation, reserved, drift, since } = counter;
        transaction
            .prepare_cached("REPLACE INTO quotas VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![
                upstream, id, generation, reserved, drift, since, end, instance, taken
            ])?;
    }
    transaction.prepare_cached("REPLACE INTO pauses VALUES (?, ?, ?)")?.execute(params![
        upstream,
        saved.pause.paused,
        saved.pause.version
    ])?;
    for (name, won_at) in &saved.claims {
        transaction
            .prepare_cached("REPLACE INTO claims VALUES (?, ?, ?)")?
            .execute(params![upstream, name, won_at])?;
    }
    replace_rates(&transaction, upstream, saved)?;
    transaction.commit()
}

/// Not synced: it outlives the process, though not a power cut, and keeps no lease waiting.
pub fn write_rates(
    connection: &mut Connection,
    upstream: &str,
    saved: &Saved,
) -> rusqlite::Result<()> {
    connection.execute_batch("PRAGMA synchronous = NORMAL")?;
    let transaction = connection.transaction()?;
    replace_rates(&transaction, upstream, saved)?;
    transaction.commit()
}

fn replace_rates(connection: &Connection, upstream: &str, saved: &Saved) -> rusqlite::Result<()> {
    connection.prepare_cached("DELETE FROM rates WHERE upstream = ?")?.execute([upstream])?;
    for (id, full_at) in &saved.bursts {
        connection
            .prepare_cached("INSERT INTO rates VALUES (?, ?, ?)")?
            .execute(params![upstream, id, full_at])?;
    }
    Ok(())
}
