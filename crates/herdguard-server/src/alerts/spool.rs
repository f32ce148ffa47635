//! A copy on disk of what this process still has to say.
//!
//! Each process writes in a folder of its own, which it keeps locked. A folder that can be locked
//! belongs to a process that has ended or given it up, and the next to start takes its contents over.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use herdguard_runtime::driver::random_seed;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::message::Message;
use super::report::{Id, Report};

const FORMAT: u32 = 1;
const FILE: &str = "pending.json";
const DRAFT: &str = "pending.json.new";
const MAX_FILE: u64 = 256 << 20;
const MAX_ADOPTED: usize = 64;

/// What no guard has taken over by then is removed.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    /// Firing alerts, each of which is owed a resolution.
    pub(super) announced: Vec<(Id, Report)>,
    /// Not yet grouped into a message.
    pub(super) news: Vec<(Id, Report)>,
    /// Each with the kind of its channel.
    pub(super) messages: Vec<(String, Message)>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    pending: T,
}

pub struct Spool {
    root: PathBuf,
    own: PathBuf,
    lock: Option<File>,
    /// Removed once what they held is safe in the own folder.
    adopted: Vec<(PathBuf, File)>,
    failing: bool,
    is_released: bool,
}

impl Spool {
    /// Nothing is made until there is something to keep.
    pub fn new(root: &Path) -> io::Result<Self> {
        let own = root.join(format!("{:016x}", random_seed()?));
        let (lock, adopted, failing, is_released) = Default::default();
        Ok(Self { root: root.into(), own, lock, adopted, failing, is_released })
    }

    /// Takes over from the processes that have ended, and spoke of an upstream that `is_ours`.
    pub fn adopt(&mut self, is_ours: impl Fn(&str) -> bool) -> Saved {
        let mut all = Saved::default();
        let is_spool = |name: &str| name.len() == 16 && u64::from_str_radix(name, 16).is_ok();
        for entry in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            let folder = entry.path();
            let wanted = folder.is_dir() && entry.file_name().to_str().is_some_and(is_spool);
            if !wanted || self.adopted.len() >= MAX_ADOPTED {
                continue;
            }
            let Ok(lock) = lock(&folder) else { continue };
            match read(&folder.join(FILE)) {
                Ok(saved) if saved.upstreams().any(&is_ours) => {
                    all.extend(saved);
                    self.adopted.push((folder, lock));
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    warn!("alerts: leaving {} as it is: {error}", folder.join(FILE).display());
                }
                _ if is_abandoned(&folder) => remove(&folder),
                _ => {}
            }
        }
        all.messages.sort_by_key(|(_, message)| message.made_at);
        all
    }

    /// Whether a write is due even if nothing has changed.
    pub fn is_behind(&self) -> bool {
        self.failing || !self.adopted.is_empty()
    }

    /// Leaves what is on disk to the next guard, and writes no more.
    pub fn release(&mut self) {
        self.is_released = true;
        self.lock = None;
        self.adopted.clear();
    }

    pub fn write(&mut self, saved: &Saved) {
        if self.is_released {
            return;
        }
        let written = self.replace(saved);
        let root = self.root.display();
        match &written {
            Ok(()) if self.failing => info!("alerts: {root} can be written again"),
            Err(error) if !self.failing => warn!(
                "alerts: cannot write in {root}: {error}; messages are still sent, but those that \
                 are waiting would not survive a restart"
            ),
            _ => {}
        }
        self.failing = written.is_err();
        if self.failing {
            // The folder may be gone, and the lock with it.
            self.lock.take_if(|_| !self.own.is_dir());
        } else {
            self.adopted.drain(..).for_each(|(folder, _lock)| remove(&folder));
        }
    }

    fn replace(&mut self, saved: &Saved) -> io::Result<()> {
        if *saved == Saved::default() {
            remove(&self.own);
            self.lock = None;
            return Ok(());
        }
        if self.lock.is_none() {
            fs::create_dir_all(&self.own)?;
            self.lock = Some(lock(&self.own)?);
            let _ = File::open(&self.root).and_then(|root| root.sync_all());
        }
        let mut draft = File::create(self.own.join(DRAFT))?;
        draft.write_all(&serde_json::to_vec(&Versioned { format: FORMAT, pending: saved })?)?;
        draft.sync_all()?;
        fs::rename(self.own.join(DRAFT), self.own.join(FILE))?;
        // Not every file system can sync a folder.
        let _ = self.lock.as_ref().map(File::sync_all);
        Ok(())
    }
}

impl Saved {
    pub fn extend(&mut self, other: Self) {
        self.announced.extend(other.announced);
        self.news.extend(other.news);
        self.messages.extend(other.messages);
    }

    fn upstreams(&self) -> impl Iterator<Item = &str> {
        let queued = self.messages.iter().flat_map(|(_, message)| &message.alerts);
        let others = self.announced.iter().chain(&self.news).map(|(_, report)| report);
        others.chain(queued).map(|report| report.upstream.as_str())
    }
}

/// The system frees it when the process ends, however that happens.
fn lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.try_lock()?;
    Ok(file)
}

fn read(path: &Path) -> io::Result<Saved> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE).read_to_end(&mut bytes)?;
    let damaged = |_| io::Error::other("it is damaged");
    let head: Versioned<Option<serde::de::IgnoredAny>> =
        serde_json::from_slice(&bytes).map_err(damaged)?;
    if head.format != FORMAT {
        let why = format!("it is in format {}, and this herdguard reads {FORMAT}", head.format);
        return Err(io::Error::other(why));
    }
    serde_json::from_slice(&bytes).map(|file: Versioned<Saved>| file.pending).map_err(damaged)
}

fn is_abandoned(folder: &Path) -> bool {
    let modified = fs::metadata(folder).and_then(|folder| folder.modified());
    modified.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
}

/// Only the files that a spool has. One that stays costs a repeated message at worst.
fn remove(folder: &Path) {
    for name in [FILE, DRAFT] {
        let _ = fs::remove_file(folder.join(name));
    }
    let _ = fs::remove_dir(folder);
}

#[cfg(test)]
mod tests {
    use super::super::report::example;
    use super::*;

    fn written(root: &Path) -> (Spool, Saved) {
        let saved = Saved { announced: vec![example("a", u64::MAX)], ..Saved::default() };
        let mut spool = Spool::new(root).unwrap();
        spool.write(&saved);
        (spool, saved)
    }

    #[test]
    fn only_one_guard_of_the_same_upstream_takes_over_and_only_from_the_dead() {
        let root = tempfile::tempdir().unwrap();
        let (first, saved) = written(root.path());
        let [mut second, mut third] = [(); 2].map(|()| Spool::new(root.path()).unwrap());
        assert_eq!(second.adopt(|_| true), Saved::default());
        drop(first);
        assert_eq!(second.adopt(|name| name == "b"), Saved::default());
        assert_eq!(second.adopt(|name| name == "a"), saved);
        assert_eq!(third.adopt(|_| true), Saved::default());
        second.write(&Saved::default());
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_newer_or_damaged_file_is_left_as_it_is() {
        for text in [r#"{"format": 2, "pending": {"announced": 1}}"#, "{", ""] {
            let root = tempfile::tempdir().unwrap();
            let file = written(root.path()).0.own.join(FILE);
            fs::write(&file, text).unwrap();
            let mut spool = Spool::new(root.path()).unwrap();
            assert_eq!(spool.adopt(|_| true), Saved::default());
            spool.write(&Saved::default());
            assert_eq!(fs::read_to_string(file).unwrap(), text);
        }
    }
}
