//! Carries a database of format 1 over: its quotas become counters, and the rest facts.

use herdguard_core::ledger::Counter;
use herdguard_core::sync::{Count, Envelope, FactWrite, SyncRequest, When, burst_key, claim_write};
use rusqlite::{Connection, Row};

use super::problem::Problem;
use super::rows::{self, Rows, figure};

/// Within the caller's transaction.
pub fn migrate(connection: &Connection) -> Result<(), Problem> {
    connection.execute_batch(rows::SCHEMA)?;
    let each = |table: &str, carry: &dyn Fn(&str, &Row) -> Result<(), Problem>| {
        let mut statement = connection.prepare(&format!("SELECT * FROM {table}"))?;
        let carry = |row: &Row| carry(&row.get::<_, String>("upstream")?, row);
        statement.query_and_then([], carry)?.collect::<Result<(), _>>()
    };
    // At the start of time, so that nothing has expired and the clock plays no part.
    let write = |space: &str, fact: FactWrite| {
        let request = SyncRequest { facts: vec![fact], ..SyncRequest::default() };
        rows::apply(connection, "", space, &request, 1).map(drop)
    };
    each("quotas", &|space, row| {
        let count = Count {
            generation: figure(row, "generation")?,
            version: 0,
            reserved: figure(row, "reserved")?,
            drift: figure(row, "drift")?,
            since: figure(row, "since")?,
        };
        let counter = Counter::at(count, figure(row, "ends")?);
        Rows { connection, space }.write_counter(&row.get::<_, String>("quota")?, &counter)
    })?;
    each("pauses", &|space, row| match (figure(row, "paused")?, figure(row, "version")?) {
        (0, 0) => Ok(()),
        (paused @ (0 | 1), version) => {
            write(space, Envelope::manual_pause(paused == 1, When::Below(version)))
        }
        (paused, _) => Err(Problem::Damaged(format!("`paused` cannot be {paused}"))),
    })?;
    each("claims", &|space, row| {
        let won_at = figure(row, "won_at")?;
        write(space, claim_write(&row.get::<_, String>("claim")?, When::Below(won_at), won_at))
    })?;
    each("rates", &|space, row| {
        let key = burst_key(&row.get::<_, String>("rate")?);
        write(space, FactWrite::new(key, "", figure(row, "full_at")?, When::ALWAYS))
    })?;
    let drop = "DROP TABLE quotas; DROP TABLE pauses; DROP TABLE claims; DROP TABLE rates;";
    Ok(connection.execute_batch(drop)?)
}
