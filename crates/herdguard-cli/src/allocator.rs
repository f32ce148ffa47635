//! The allocator, and giving its free memory back.

use std::time::Duration;
use std::{io, thread};

/// A request makes a few dozen small allocations. Huge pages are off, as they nearly double what
/// idle connections take.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RELEASE_EVERY: Duration = Duration::from_secs(5);

/// mimalloc returns free memory to the system only while it is asked for more. A guard that has
/// gone quiet after a burst would keep it all.
pub fn keep_releasing() -> io::Result<()> {
    let release = || {
        loop {
            thread::sleep(RELEASE_EVERY);
            mimalloc::collect(true);
        }
    };
    thread::Builder::new().name("allocator".to_owned()).spawn(release).map(drop)
}
