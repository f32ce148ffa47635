//! Opens the database, or refuses it without changing a byte.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use herdguard_core::ledger::Saved;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags};

use super::folder::{self, Lock};
use super::rows;
use crate::store::StoreError;

const FILE: &str = "herdguard.db";
const LOG: &str = "herdguard.db-wal";
const DRAFT: &str = "herdguard.db.new";

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"HGRD");
const FORMAT: i64 = 1;

const FOREIGN: &str = "it is another program's database";

pub struct Database {
    connection: Connection,
    folder: PathBuf,
    instance: String,
    files: [Option<(u64, u64)>; 2],
    /// Last, so that it is freed after the connection has closed.
    _lock: Lock,
}

pub enum Problem {
    InUse,
    Newer(i64),
    Damaged(String),
    Disk(String),
}

impl Database {
    /// Also gives all that it holds, by upstream.
    pub fn open(
        folder: &Path,
        instance: &str,
        lock_wait: Duration,
    ) -> Result<(Self, BTreeMap<String, Saved>), StoreError> {
        let open = || {
            let lock = Lock::take(folder, lock_wait)?.ok_or(Problem::InUse)?;
            if !folder.join(FILE).try_exists()? {
                create(folder)?;
            }
            check_headers(folder)?;
            let (connection, found) = connect(folder, instance)?;
            let (files, folder, instance) = (files(folder), folder.into(), instance.into());
            Ok((Self { connection, folder, instance, files, _lock: lock }, found))
        };
        open().map_err(|problem: Problem| problem.explain(folder))
    }

    /// SQLite goes on writing to files that have been deleted.
    pub fn is_in_place(&self) -> bool {
        files(&self.folder) == self.files
    }

    pub fn write(&mut self, upstream: &str, saved: &Saved) -> Result<(), StoreError> {
        rows::write(&mut self.connection, upstream, &self.instance, saved)
            .map_err(|error| Problem::from(error).explain(&self.folder))
    }

    pub fn write_rates(&mut self, upstream: &str, saved: &Saved) -> Result<(), StoreError> {
        rows::write_rates(&mut self.connection, upstream, saved)
            .map_err(|error| Problem::from(error).explain(&self.folder))
    }
}

fn files(folder: &Path) -> [Option<(u64, u64)>; 2] {
    [FILE, LOG].map(|name| folder::identity(&folder.join(name)))
}

/// Under another name, so that a crash leaves no half-made store and an empty file is damage.
fn create(folder: &Path) -> Result<(), Problem> {
    let draft = folder.join(DRAFT);
    // A log that outlived its database must not be replayed into the new one.
    for leftover in [&draft, &folder.join(LOG)] {
        match fs::remove_file(leftover) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    let connection = Connection::open(&draft)?;
    connection.execute_batch(&format!(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};
         {} PRAGMA journal_mode = WAL;",
        rows::SCHEMA
    ))?;
    connection.close().map_err(|(_, error)| error)?;
    File::options().write(true).open(&draft)?.sync_all()?;
    fs::rename(&draft, folder.join(FILE))?;
    folder::sync(folder);
    Ok(())
}

/// SQLite repairs what it opens, so it is given nothing that is plainly not ours.
fn check_headers(folder: &Path) -> Result<(), Problem> {
    let damaged = |why: &str| Err(Problem::Damaged(why.to_owned()));
    let header = head(&folder.join(FILE), 100)?;
    if header.len() < 100 || !header.starts_with(b"SQLite format 3\0") {
        return damaged("it is not a SQLite database");
    }
    if header.get(68..72) != Some(&APPLICATION_ID.to_be_bytes()) {
        return damaged(FOREIGN);
    }
    // SQLite would take such a log for an empty one, and the counts in it would be forgotten.
    match head(&folder.join(LOG), 3) {
        Ok(log) if log != [0x37, 0x7f, 0x06] && log.iter().any(|&byte| byte != 0) => {
            damaged("its write-ahead log is not one")
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

fn head(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn connect(
    folder: &Path,
    instance: &str,
) -> Result<(Connection, BTreeMap<String, Saved>), Problem> {
    let had_log = folder.join(LOG).try_exists()?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(folder.join(FILE), flags)?;
    // On a refusal, closing must keep a log that was there, and remove the empty one if not.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, had_log)?;
    connection.busy_timeout(Duration::from_millis(200))?;
    // With this the log's index is in memory, and no third file is written.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    if connection.is_readonly(MAIN_DB)? {
        return Err(Problem::Disk("it is read-only".into()));
    }

    // The log may hold a later header than the one that was checked.
    let owner: i32 = connection.query_row("PRAGMA application_id", [], |row| row.get(0))?;
    if owner != APPLICATION_ID {
        return Err(Problem::Damaged(FOREIGN.into()));
    }
    match connection.query_row("PRAGMA user_version", [], |row| row.get(0))? {
        FORMAT => {}
        format if format > FORMAT => return Err(Problem::Newer(format)),
        format => return Err(Problem::Damaged(format!("there is no format {format}"))),
    }
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Problem::Damaged(verdict.replace('\n', " ")));
    }
    let found = rows::read(&connection, instance)?;

    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA wal_autocheckpoint = 100;",
    )?;
    Ok((connection, found))
}

impl Problem {
    fn explain(self, folder: &Path) -> StoreError {
        let (file, folder) = (folder.join(FILE), folder.display());
        let file = file.display();
        StoreError::Refused(match self {
            Self::Disk(why) => {
                return StoreError::Unavailable(format!(
                    "cannot write to the store {folder}: {why}"
                ));
            }
            Self::InUse => format!(
                "the store {folder} is in use by another process; stop that one, give this one \
                 a folder of its own, or share a redis:// store"
            ),
            Self::Newer(format) => format!(
                "the store {file} is in format {format}, which needs a newer herdguard; this one \
                 reads format {FORMAT}, and has left it untouched"
            ),
            Self::Damaged(why) => format!(
                "the store {file} is damaged ({why}) and has been left untouched; restore it \
                 from a backup, or move the folder away to count from zero"
            ),
        })
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // `Unknown` is a missing table or column, and no code at all a value of the wrong type.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
            | None => Self::Damaged(error.to_string()),
            Some(_) => Self::Disk(error.to_string()),
        }
    }
}
