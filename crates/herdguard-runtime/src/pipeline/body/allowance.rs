//! The bound on the memory that all kept request bodies take together.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

const RECHECK: Duration = Duration::from_millis(10);

const MAX_KEPT: u64 = 256 << 20;
static KEPT: AtomicU64 = AtomicU64::new(0);

/// About what its connection's buffer takes anyway. So large uploads to one upstream cannot cost
/// another's small calls their retries.
const ALWAYS_KEPT: u64 = 16 * 1024;

/// One body's share of `MAX_KEPT`.
#[derive(Default)]
pub struct Allowance(u64);

impl Allowance {
    /// Makes it cover `bytes` in all, if there is room.
    pub fn cover(&mut self, bytes: u64) -> bool {
        if bytes <= self.0.max(ALWAYS_KEPT) {
            return true;
        }
        let more = |kept: u64| kept.checked_add(bytes - self.0).filter(|&all| all <= MAX_KEPT);
        let granted = KEPT.fetch_update(Relaxed, Relaxed, more).is_ok();
        if granted {
            self.0 = bytes;
        }
        granted
    }

    /// The same, waiting up to `wait` for the room.
    pub async fn wait_for(&mut self, bytes: u64, wait: Duration) {
        let began = Instant::now();
        while !self.cover(bytes) && began.elapsed() < wait {
            sleep(RECHECK).await;
        }
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        if self.0 > 0 {
            KEPT.fetch_sub(self.0, Relaxed);
        }
    }
}
