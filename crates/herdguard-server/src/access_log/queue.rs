//! The bounded hand-over from calls to the thread that writes, and the count of what is lost.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use herdguard_config::AccessLogTarget;
use parking_lot::{Condvar, Mutex};
use tracing::warn;

use super::line::Line;

const MAX_LINES: usize = 8192;
const WARN_EVERY: Duration = Duration::from_secs(10);

/// A process has one access log.
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

#[derive(Default)]
pub struct Queue {
    work: Mutex<Work>,
    arrived: Condvar,
    warned_at: Mutex<Option<Instant>>,
}

/// Orders travel beside the lines, so that a full queue cannot lose one.
#[derive(Default)]
pub struct Work {
    pub lines: Vec<Line>,
    pub switch: Option<Switch>,
    pub stop: bool,
}

pub enum Switch {
    To(AccessLogTarget),
    Off,
}

impl Queue {
    pub fn push(&self, line: Line) {
        let mut work = self.work.lock();
        if work.lines.len() < MAX_LINES {
            work.lines.push(line);
            drop(work);
            self.arrived.notify_one();
        } else {
            drop(work);
            self.lose(1, "lines arrive faster than it takes them");
        }
    }

    pub fn order(&self, change: impl FnOnce(&mut Work)) {
        change(&mut self.work.lock());
        self.arrived.notify_one();
    }

    /// Waits until there is something to do.
    pub fn take(&self) -> Work {
        let mut work = self.work.lock();
        while work.lines.is_empty() && work.switch.is_none() && !work.stop {
            self.arrived.wait(&mut work);
        }
        std::mem::take(&mut work)
    }

    pub fn lose(&self, lines: usize, cause: impl Display) {
        let total = DROPPED.fetch_add(lines as u64, Relaxed) + lines as u64;
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            *warned_at = Some(Instant::now());
            warn!("the access log is dropping lines, {total} so far: {cause}");
        }
    }
}
