//! An alert in words. Its JSON form is a public interface: the admin API's and the webhook's.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Tells it from every other alert. One that an older guard announced has none.
    pub id: Option<String>,
    pub rule: String,
    pub status: Status,
    pub upstream: String,
    pub route: Option<String>,
    /// The method, path and query, without secrets.
    pub request: Option<String>,
    /// Its name, or else its address and `User-Agent`. An older guard's spool has neither field.
    pub caller: Option<String>,
    pub caller_basis: Option<Basis>,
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

/// Why an alert names the caller that it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// It sent the request. Under the others, it has had the most of that of late.
    Request,
    Calls,
    Failures,
    Spend,
}

/// The messages of one channel, since the process started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct DeliveryCounts {
    /// Its key in the configuration, such as `slack`.
    pub channel: &'static str,
    pub delivered: u64,
    /// Attempts that failed. The message is tried again.
    pub failed: u64,
    /// Messages given up on.
    pub dropped: u64,
    /// Messages that are waiting now.
    pub pending: u64,
}

/// What tells one alert from every other, on every instance and across restarts.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Id {
    pub upstream: String,
    pub rule: String,
    pub route: Option<String>,
    pub key: u64,
}

impl Report {
    /// `notifier`, or `notifier/reserve` for an alert on a route.
    pub(super) fn place(&self) -> String {
        match &self.route {
            Some(route) => format!("{}/{route}", self.upstream),
            None => self.upstream.clone(),
        }
    }

    /// Such as `Caller: batch`.
    pub(super) fn caller_line(&self) -> Option<String> {
        let title = match self.caller_basis {
            Some(Basis::Request) | None => "Caller",
            Some(Basis::Calls) => "Most calls",
            Some(Basis::Failures) => "Most failures",
            Some(Basis::Spend) => "Most spend",
        };
        Some(format!("{title}: {}", self.caller.as_ref()?))
    }

    pub(super) fn resolved(self) -> Self {
        Self { status: Status::Resolved, ended_at: Some(rfc3339(Timestamp::now())), ..self }
    }

    /// For an alert whose end no detector saw.
    pub(super) fn resolved_because(self, why: &str) -> Self {
        Self { summary: format!("{why} Before that: {}", self.summary), ..self.resolved() }
    }
}

/// Of a fixed width, so that the text sorts as the time does.
pub(super) fn rfc3339(time: Timestamp) -> String {
    format!("{time:.3}")
}

#[cfg(test)]
pub(super) fn example(upstream: &str, key: u64) -> (Id, Report) {
    let request = Some(format!("GET /track/{key}"));
    let report = Report { upstream: upstream.into(), request, ..super::sample::report() };
    let report = Report { rule: "runaway-loop".into(), ..report };
    (Id { upstream: upstream.into(), rule: report.rule.clone(), route: None, key }, report)
}
