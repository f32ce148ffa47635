//! An alert in words. Its JSON form is a public interface: the admin API's and the webhook's.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub rule: String,
    pub status: Status,
    pub upstream: String,
    pub route: Option<String>,
    /// The method, path and query, without secrets.
    pub request: Option<String>,
    /// What happened.
    pub summary: String,
    /// What the guard did.
    pub action: String,
    /// What to do.
    pub advice: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub ended_at: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Firing,
    Resolved,
}

/// The messages of one channel, since the process started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct DeliveryCounts {
    /// `telegram`, `slack`, `webhook`, `alertmanager` or `email`.
    pub channel: &'static str,
    pub delivered: u64,
    /// Attempts that failed. The message is tried again.
    pub failed: u64,
    /// Messages given up on.
    pub dropped: u64,
    /// Messages that are waiting now.
    pub pending: u64,
}
