//! The locks on a store's folder. One process owns it, and those before it may still be draining.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

/// Each process that is draining has a shared lock on this.
const DRAINING: &str = "draining.lock";

/// The system frees it when the process ends, however that happens.
pub struct Lock(File);

impl Lock {
    /// Makes the folder if need be. `None` if another process still has it after `wait`.
    pub fn own(folder: &Path, wait: Duration) -> io::Result<Option<Self>> {
        if !folder.is_dir() {
            fs::create_dir_all(folder)?;
            folder.parent().into_iter().for_each(sync);
        }
        let (file, began) = (lockable(folder)?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Self(file))),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if began.elapsed() >= wait => return Ok(None),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    pub fn drain(folder: &Path) -> io::Result<Self> {
        let file =
            File::options().append(true).read(true).create(true).open(folder.join(DRAINING))?;
        file.lock_shared()?;
        Ok(Self(file))
    }
}

pub fn is_draining(folder: &Path) -> bool {
    let probe = File::open(folder.join(DRAINING)).map(Lock);
    probe.is_ok_and(|probe| matches!(probe.0.try_lock(), Err(TryLockError::WouldBlock)))
}

impl Drop for Lock {
    /// Closing would not do, while a child that is being started has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Makes a new name in the folder durable, on the systems that can.
pub fn sync(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// The folder itself: that leaves a refused one untouched, and there is no lock file to delete.
#[cfg(unix)]
fn lockable(folder: &Path) -> io::Result<File> {
    File::open(folder)
}

#[cfg(not(unix))]
fn lockable(folder: &Path) -> io::Result<File> {
    File::options().append(true).read(true).create(true).open(folder.join("lock"))
}

/// Tells a file from another that has taken its name. `None` if there is none.
#[cfg(unix)]
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

/// An open database cannot be replaced here.
#[cfg(not(unix))]
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    path.exists().then_some((0, 0))
}
