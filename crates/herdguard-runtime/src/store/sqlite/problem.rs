//! Why the database cannot be used, and what the operator is told.

use std::io;
use std::path::Path;

use rusqlite::ErrorCode;

use crate::store::StoreError;

pub const FILE: &str = "herdguard.db";
pub const FORMAT: i64 = 2;

pub enum Problem {
    InUse,
    Newer(i64),
    Damaged(String),
    Disk(String),
}

impl Problem {
    pub fn explain(self, folder: &Path) -> StoreError {
        let (file, folder) = (folder.join(FILE), folder.display());
        let file = file.display();
        StoreError::Refused(match self {
            Self::Disk(why) => {
                return StoreError::Unavailable(format!(
                    "cannot write to the store {folder}: {why}"
                ));
            }
            Self::InUse => format!(
                "the store {folder} is in use by another process; stop that one, take over from \
                 it with `serve --replace`, give this one a folder of its own, or share a redis:// store"
            ),
            Self::Newer(format) => format!(
                "the store {file} is in format {format}, which needs a newer herdguard; this one \
                 reads up to format {FORMAT}, and has left it untouched"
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
