//! The tables, and an exchange on them.
//!
//! An exchange loads only the rows that it names, so neither its cost nor the guard's memory grows
//! with the rest.

use std::collections::BTreeSet;

use herdguard_core::ledger::{Counter, Head, Ledger, Record};
use herdguard_core::sync::{Fact, MAX_EXACT, NEWS_PAGE, SyncReply, SyncRequest};
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::problem::Problem;

pub const SCHEMA: &str = "
CREATE TABLE spaces (
    space TEXT NOT NULL PRIMARY KEY,
    state TEXT NOT NULL
) STRICT, WITHOUT ROWID;
CREATE TABLE counters (
    space   TEXT NOT NULL,
    key     TEXT NOT NULL,
    expires INTEGER NOT NULL,
    state   TEXT NOT NULL,
    PRIMARY KEY (space, key)
) STRICT;
CREATE INDEX counters_by_expiry ON counters (expires);
CREATE TABLE facts (
    space      TEXT NOT NULL,
    key        TEXT NOT NULL,
    value      TEXT NOT NULL,
    expires    INTEGER NOT NULL,
    version    INTEGER NOT NULL,
    written_at INTEGER NOT NULL,
    position   INTEGER,
    PRIMARY KEY (space, key)
) STRICT;
CREATE INDEX facts_by_expiry ON facts (expires);
CREATE INDEX news ON facts (space, position) WHERE position IS NOT NULL;
";

/// How many expired rows of each table an exchange removes, besides two for each that it names.
const SWEPT_AT_ONCE: usize = 64;

/// Reads every row, so that damage is found at the start.
pub fn check(connection: &Connection) -> Result<(), Problem> {
    let each = |table: &str, check: &dyn Fn(&Row) -> Result<(), Problem>| {
        let mut statement = connection.prepare(&format!("SELECT * FROM {table}"))?;
        statement.query_and_then([], check)?.collect::<Result<(), _>>()
    };
    each("spaces", &|row| state::<Head>(row).map(drop))?;
    each("counters", &|row| state::<Counter>(row).map(drop))?;
    each("facts", &|row| record(row).map(drop))
}

/// `None` if the exchange has been overtaken.
pub fn apply(
    connection: &Connection,
    instance: &str,
    space: &str,
    request: &SyncRequest,
    now: u64,
) -> Result<Option<SyncReply>, Problem> {
    let rows = Rows { connection, space };
    let counters = request.counters.iter().map(|it| &it.key);
    let counters: BTreeSet<_> = counters.chain(request.turns.iter().map(|it| &it.key)).collect();
    let facts: BTreeSet<_> = request.facts.iter().map(|it| &it.key).collect();
    rows.sweep(SWEPT_AT_ONCE + 2 * (counters.len() + facts.len()), now)?;

    let mut before = Ledger::default();
    before.head = rows.head()?;
    for key in &counters {
        if let Some(counter) = rows.one("SELECT state FROM counters", key, state)? {
            before.insert_counter(key, counter);
        }
    }
    for key in &facts {
        if let Some(record) = rows.one("SELECT * FROM facts", key, record)? {
            before.facts.insert(record);
        }
    }
    if let Some(cursor) = request.cursor {
        // Each write may take a fact out of the page.
        let (after, count) = (before.head.start_of(cursor), NEWS_PAGE + facts.len());
        rows.news(after, count, now)?.into_iter().for_each(|record| before.facts.insert(record));
    }

    let mut after = before.clone();
    let Some(reply) = after.apply(instance, request, now) else { return Ok(None) };
    if after.head != before.head {
        rows.write_head(&after.head)?;
    }
    for key in counters.into_iter().filter(|key| after.counter(key) != before.counter(key)) {
        if let Some(counter) = after.counter(key).filter(|counter| counter.expires() > now) {
            rows.write_counter(key, counter)?;
        } else {
            rows.delete("counters", key)?;
        }
    }
    for key in facts.into_iter().filter(|key| after.facts.get(key) != before.facts.get(key)) {
        match after.facts.get(key) {
            Some(record) => rows.write_fact(record)?,
            None => rows.delete("facts", key)?,
        }
    }
    Ok(Some(reply))
}

/// The rows of one space.
pub struct Rows<'a> {
    pub connection: &'a Connection,
    pub space: &'a str,
}

impl Rows<'_> {
    fn run(&self, sql: &str, params: impl rusqlite::Params) -> Result<(), Problem> {
        self.connection.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// In every space, so that the rows of an upstream that is gone expire too.
    fn sweep(&self, count: usize, now: u64) -> Result<(), Problem> {
        for table in ["counters", "facts"] {
            let expired = format!("SELECT rowid FROM {table} WHERE expires <= ? LIMIT ?");
            self.run(&format!("DELETE FROM {table} WHERE rowid IN ({expired})"), (now, count))?;
        }
        Ok(())
    }

    fn head(&self) -> Result<Head, Problem> {
        let mut statement =
            self.connection.prepare_cached("SELECT * FROM spaces WHERE space = ?")?;
        let head = statement.query_row([self.space], |row| Ok(state(row))).optional()?;
        head.unwrap_or_else(|| Ok(Head::default()))
    }

    fn one<T>(
        &self,
        select: &str,
        key: &str,
        read: fn(&Row) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        let sql = format!("{select} WHERE space = ? AND key = ?");
        let mut statement = self.connection.prepare_cached(&sql)?;
        statement.query_row([self.space, key], |row| Ok(read(row))).optional()?.transpose()
    }

    fn news(&self, after: u64, count: usize, now: u64) -> Result<Vec<Record>, Problem> {
        let mut statement = self.connection.prepare_cached(
            "SELECT * FROM facts INDEXED BY news WHERE space = ? AND position > ? AND expires > ?
             ORDER BY position LIMIT ?",
        )?;
        statement.query_and_then((self.space, after, now, count), record)?.collect()
    }

    fn write_head(&self, head: &Head) -> Result<(), Problem> {
        self.run("REPLACE INTO spaces VALUES (?, ?)", (self.space, json(head)))
    }

    pub fn write_counter(&self, key: &str, counter: &Counter) -> Result<(), Problem> {
        let row = (self.space, key, counter.expires(), json(counter));
        self.run("REPLACE INTO counters VALUES (?, ?, ?, ?)", row)
    }

    fn write_fact(&self, Record { fact, written_at, position }: &Record) -> Result<(), Problem> {
        let Fact { key, value, until, version } = fact;
        let row = params![self.space, key, value, until, version, written_at, position];
        self.run("REPLACE INTO facts VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    }

    fn delete(&self, table: &str, key: &str) -> Result<(), Problem> {
        self.run(&format!("DELETE FROM {table} WHERE space = ? AND key = ?"), [self.space, key])
    }
}

fn json(state: &impl Serialize) -> String {
    serde_json::to_string(state).unwrap_or_default()
}

fn state<T: DeserializeOwned>(row: &Row) -> Result<T, Problem> {
    serde_json::from_str(&row.get::<_, String>("state")?)
        .map_err(|error| Problem::Damaged(format!("a `state` cannot be read: {error}")))
}

fn record(row: &Row) -> Result<Record, Problem> {
    let (until, version) = (figure(row, "expires")?, figure(row, "version")?);
    let fact = Fact { key: row.get("key")?, value: row.get("value")?, until, version };
    Ok(Record { fact, written_at: figure(row, "written_at")?, position: row.get("position")? })
}

pub fn figure(row: &Row, column: &str) -> Result<u64, Problem> {
    let value: i64 = row.get(column)?;
    let figure = u64::try_from(value).ok().filter(|&figure| figure <= MAX_EXACT);
    figure.ok_or_else(|| Problem::Damaged(format!("`{column}` cannot be {value}")))
}
