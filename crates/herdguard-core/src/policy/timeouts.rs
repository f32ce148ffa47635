//! How long each stage of a call may take.
//!
//! A timeout that the user set always holds. The defaults stretch for calls that are often slow
//! when all is well, as the guard must not cut short what the caller would have waited for.

use std::time::Duration;

/// What the defaults give a POST, a PATCH, an event stream or a WebSocket.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(10 * 60);

const ATTEMPT: Duration = Duration::from_secs(60);
const TOTAL: Duration = Duration::from_secs(90);
const IDLE: Duration = Duration::from_secs(60);

/// Added to a caller's own timeout, so that the caller is the one to give up.
const MARGIN: Duration = Duration::from_secs(1);

/// `None` is the default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeouts {
    /// Name lookup, TCP and TLS together.
    pub connect: Duration,
    /// One attempt, until its response headers.
    pub attempt: Option<Duration>,
    /// All attempts and waits, until the response headers.
    pub total: Option<Duration>,
    /// Silence within a body or an upgraded connection.
    pub idle: Option<Duration>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { connect: Duration::from_secs(5), attempt: None, total: None, idle: None }
    }
}

impl Timeouts {
    /// For observe mode. They only clear away connections that are dead.
    pub const LIFTED: Self = {
        let hour = Some(Duration::from_secs(3600));
        Self { connect: Duration::from_secs(30), attempt: hour, total: hour, idle: hour }
    };

    /// The least that the defaults give a call that is `long` by its kind, or whose caller has
    /// said how long it waits. It is zero for other calls.
    pub fn stretch(long: bool, announced: Option<Duration>) -> Duration {
        let announced = announced.map_or(Duration::ZERO, |wait| wait.saturating_add(MARGIN));
        if long { announced.max(LONG_TIMEOUT) } else { announced }
    }

    pub fn attempt(&self, stretch: Duration) -> Duration {
        self.attempt.unwrap_or(ATTEMPT.max(stretch))
    }

    /// A stretched default leaves the same time for waits, beside one attempt, as the plain one. It
    /// also stretches for an `attempt` that it would cut short.
    pub fn total(&self, stretch: Duration) -> Duration {
        self.total.unwrap_or_else(|| {
            if stretch <= ATTEMPT && self.attempt(stretch) <= TOTAL {
                return TOTAL;
            }
            self.attempt(stretch).max(stretch).saturating_add(TOTAL - ATTEMPT)
        })
    }

    pub fn idle(&self, stretch: Duration) -> Duration {
        self.idle.unwrap_or(IDLE.max(stretch))
    }
}
