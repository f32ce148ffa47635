//! The recent notices, which each instance reads at its own pace.

use std::collections::VecDeque;
use std::fmt;

use crate::sync::Notice;

pub const NOTICES_KEPT: usize = 4096;
pub const NOTICES_READ: usize = 256;

#[derive(Debug, Clone, Default)]
pub struct Notices {
    entries: VecDeque<(String, Notice)>,
    posted: u64,
}

/// A count and not a time, so that a clock that is set back hides no notice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    /// When the store was made. A cursor from a store that has been lost starts again.
    pub made: u64,
    pub read: u64,
}

impl Cursor {
    pub fn parse(text: &str) -> Self {
        let parts = text.split_once('-');
        parts
            .and_then(|(made, read)| {
                Some(Self { made: made.parse().ok()?, read: read.parse().ok()? })
            })
            .unwrap_or_default()
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.made, self.read)
    }
}

impl Notices {
    pub fn post(&mut self, instance: &str, notices: &[Notice]) {
        for notice in notices {
            if self.entries.len() == NOTICES_KEPT {
                self.entries.pop_front();
            }
            self.entries.push_back((instance.to_owned(), notice.clone()));
            self.posted += 1;
        }
    }

    pub fn read(&self, instance: &str, cursor: &str, made: u64) -> (Vec<Notice>, Cursor) {
        let (cursor, kept) = (Cursor::parse(cursor), self.entries.len());
        let unread = match self.posted.checked_sub(cursor.read) {
            Some(unread) if cursor.made == made => unread.min(kept as u64) as usize,
            _ => kept,
        };
        let page = self.entries.iter().skip(kept - unread).take(NOTICES_READ);
        let notices = page.filter(|(from, _)| from != instance).map(|(_, notice)| notice.clone());
        let read = self.posted - unread.saturating_sub(NOTICES_READ) as u64;
        (notices.collect(), Cursor { made, read })
    }
}
