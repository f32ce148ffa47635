//! What a record keeps of its line, besides text.

use crate::charge::Refusal;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Format {
    #[default]
    Text,
    Logfmt,
    Json,
    Access,
    Envoy,
    Herdguard,
    Haproxy,
    Alb,
}

impl Format {
    pub const NAMES: [&str; 8] =
        ["text", "logfmt", "json", "nginx-apache", "envoy", "herdguard", "haproxy", "alb"];
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    #[default]
    Unstated,
    /// The line announces a call whose result comes later.
    Starting,
    Success,
    Failure,
    Timeout,
}

impl Outcome {
    pub const ALL: [Self; 5] =
        [Self::Unstated, Self::Starting, Self::Success, Self::Failure, Self::Timeout];

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failure | Self::Timeout)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Facts {
    pub whole_second: bool,
    /// The line says that it is a retry, or that one will follow.
    pub retry: bool,
    /// The key names one thing, and not only an endpoint.
    pub identified: bool,
    /// The request has a body, which the line does not show.
    pub bodied: bool,
    /// The guard refused it or got no connection, so it cost nothing.
    pub unsent: bool,
    pub refusal: Option<Refusal>,
    /// Its URL begins with `http://`.
    pub is_plain_http: bool,
    pub outcome: Outcome,
    /// Zero if unstated, as is the delay.
    pub attempt: u8,
    pub delay_ms: u32,
    /// Zero if unstated, as is the duration.
    pub status: u16,
    pub duration_ms: u32,
    /// Its level is below a warning.
    pub is_calm: bool,
    /// It is an access line or a record with a status, so it never retells another's failure.
    pub is_entry: bool,
    pub cause: Cause,
    pub handling: Handling,
    /// The number of the guard's reason for a refusal, among those of the log.
    pub reason: u8,
}

/// Why a call failed, as far as its line says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Cause {
    #[default]
    Unknown,
    /// A 5xx, a timeout or no connection.
    Down,
    Throttled,
    /// Any other 4xx.
    Rejected,
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::Unknown, Self::Down, Self::Throttled, Self::Rejected];
}

/// What a line of the guard's says that it did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Handling {
    #[default]
    NotGuarded,
    Attempt,
    Refusal,
    Joined,
    Stale,
    WouldRefuse,
}

impl Handling {
    pub const ALL: [Self; 6] = [
        Self::NotGuarded,
        Self::Attempt,
        Self::Refusal,
        Self::Joined,
        Self::Stale,
        Self::WouldRefuse,
    ];

    /// Whether the line is about a call that has another line of its own.
    pub fn is_remark(self) -> bool {
        matches!(self, Self::Stale | Self::WouldRefuse)
    }
}
