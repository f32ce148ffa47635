//! Opens the database, or refuses it without changing a byte.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use herdguard_core::sync::SyncReply;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, MAIN_DB, OpenFlags, TransactionBehavior};

use super::folder::{self, Lock};
use super::problem::{FILE, FORMAT, Problem};
use super::{Exchange, format_1, rows};
use crate::store::Clock;

const LOG: &str = "herdguard.db-wal";
const LOG_INDEX: &str = "herdguard.db-shm";
const DRAFT: &str = "herdguard.db.new";

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"HGRD");

const FOREIGN: &str = "it is another program's database";

/// How long a commit of the other process may take, during a restart.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Database {
    connection: Connection,
    folder: PathBuf,
    files: [Option<(u64, u64)>; 2],
    /// The owner's, or a draining predecessor's. It is last, so that it outlives the connection.
    lock: Lock,
    is_owner: bool,
    /// Whether commits are synced to disk, as they are at first.
    is_syncing: bool,
}

impl Database {
    /// `moved` is one whose files were deleted while it was open. It fills a folder that has none.
    pub fn open(folder: &Path, lock_wait: Duration, moved: Option<Self>) -> Result<Self, Problem> {
        let moved = moved.map(|it| it.connection);
        let lock = Lock::own(folder, lock_wait)?.ok_or(Problem::InUse)?;
        if folder.join(FILE).try_exists()? {
            drop(moved);
        } else {
            create(folder, moved)?;
        }
        check_headers(folder)?;
        check_and_migrate(folder)?;
        let connection = connect(folder)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA wal_autocheckpoint = 500;",
        )?;
        // The log is made by the first read.
        connection.query_row("SELECT count(*) FROM spaces WHERE false", [], |_| Ok(()))?;
        Ok(Self {
            connection,
            folder: folder.into(),
            files: files(folder),
            lock,
            is_owner: true,
            is_syncing: true,
        })
    }

    /// SQLite goes on writing to files that have been deleted.
    pub fn is_in_place(&self) -> bool {
        files(&self.folder) == self.files
    }

    pub fn set_owner(&mut self, is_owner: bool) -> Result<(), Problem> {
        if is_owner != self.is_owner {
            self.lock = match is_owner {
                true => Lock::own(&self.folder, Duration::ZERO)?.ok_or(Problem::InUse)?,
                false => Lock::drain(&self.folder)?,
            };
            self.is_owner = is_owner;
        }
        Ok(())
    }

    /// In one commit. Unless it `is_durable`, that outlives the process, but not a power cut.
    pub fn apply(
        &mut self,
        batch: &[Exchange],
        is_durable: bool,
        clock: &Clock,
    ) -> Result<Vec<Option<SyncReply>>, Problem> {
        if self.is_syncing != is_durable {
            self.connection.pragma_update(None, "synchronous", if is_durable { 2 } else { 1 })?;
            self.is_syncing = is_durable;
        }
        let commit = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let apply =
            |it: &Exchange| rows::apply(&commit, &it.instance, &it.space, &it.request, clock());
        let replies = batch.iter().map(apply).collect::<Result<_, _>>()?;
        commit.commit()?;
        Ok(replies)
    }
}

fn files(folder: &Path) -> [Option<(u64, u64)>; 2] {
    [FILE, LOG].map(|name| folder::identity(&folder.join(name)))
}

/// Under another name, so that a crash leaves no half-made store and an empty file is damage.
fn create(folder: &Path, copy_of: Option<Connection>) -> Result<(), Problem> {
    let draft = folder.join(DRAFT);
    // A log that outlived its database must not be replayed into the new one.
    for leftover in [DRAFT, LOG, LOG_INDEX] {
        match fs::remove_file(folder.join(leftover)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    let schema = match copy_of {
        Some(old) => old.execute("VACUUM INTO ?", [draft.to_string_lossy()]).map(|_| "")?,
        None => rows::SCHEMA,
    };
    let connection = Connection::open(&draft)?;
    connection.execute_batch(&format!(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};
         {schema} PRAGMA journal_mode = WAL;"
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

fn connect(folder: &Path) -> Result<Connection, Problem> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(folder.join(FILE), flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(connection)
}

fn check_and_migrate(folder: &Path) -> Result<(), Problem> {
    let had_log = folder.join(LOG).try_exists()?;
    let mut connection = connect(folder)?;
    // On a refusal, closing must keep a log that was there, and remove the empty one if not.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, had_log)?;
    if !folder::is_draining(folder) {
        // With this the log's index is in memory, and no third file is written.
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    }
    if connection.is_readonly(MAIN_DB)? {
        return Err(Problem::Disk("it is read-only".into()));
    }

    // The log may hold a later header than the one that was checked.
    let owner: i32 = connection.query_row("PRAGMA application_id", [], |row| row.get(0))?;
    if owner != APPLICATION_ID {
        return Err(Problem::Damaged(FOREIGN.into()));
    }
    let format = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    match format {
        1..=FORMAT => {}
        _ if format > FORMAT => return Err(Problem::Newer(format)),
        _ => return Err(Problem::Damaged(format!("there is no format {format}"))),
    }
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Problem::Damaged(verdict.replace('\n', " ")));
    }
    if format == 1 {
        let commit = connection.transaction()?;
        format_1::migrate(&commit)?;
        commit.pragma_update(None, "user_version", FORMAT)?;
        commit.commit()?;
    }
    rows::check(&connection)
}
