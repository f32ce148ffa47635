//! A retry policy, whether a loop, a library call or a settings file states it, and its verdict.

use crate::finding::{Flaw, Rule};

/// With fewer attempts than this, the count itself keeps a doubling delay short.
const ATTEMPTS_THAT_NEED_A_CAP: u64 = 8;

/// Calls made for one request, the first included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Attempts {
    AtMost(u64),
    Endless,
    /// Bounded by something that cannot be read here.
    #[default]
    Unknown,
}

impl Attempts {
    pub fn calls(count: Option<f64>) -> Self {
        match count {
            Some(count) if count.is_infinite() || count >= 1e6 => Self::Endless,
            Some(count) if count >= 0.0 => Self::AtMost(count as u64),
            _ => Self::Unknown,
        }
    }

    pub fn retries(count: Option<f64>) -> Self {
        Self::calls(count.map(|count| count + 1.0))
    }

    pub fn retry(self) -> bool {
        !matches!(self, Self::AtMost(0 | 1))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Delay {
    None,
    Fixed,
    /// Grows, but slowly or up to a cap.
    Growing,
    Uncapped,
    #[default]
    Unknown,
}

impl Delay {
    pub fn exponential(capped: bool) -> Self {
        if capped { Self::Growing } else { Self::Uncapped }
    }
}

/// What is not known is left at its default, which is never a finding.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// The subject of messages, such as "this loop".
    pub subject: &'static str,
    pub line: usize,
    /// Where the delay is set, if that is not `line`.
    pub delay_line: Option<usize>,
    pub attempts: Attempts,
    pub delay: Delay,
    pub jitter: bool,
    pub retries_client_errors: bool,
    pub ignores_retry_after: bool,
    pub repeats_writes: bool,
    pub lacks_timeout: bool,
    pub lacks_concurrency_limit: bool,
}

impl Policy {
    pub fn new(subject: &'static str, line: usize) -> Self {
        Self { subject, line, ..Self::default() }
    }

    pub fn judge(&self, fix: impl Fn(Rule) -> String) -> Vec<Flaw> {
        if !self.attempts.retry() {
            return Vec::new();
        }
        let endless = self.attempts == Attempts::Endless;
        let many = matches!(self.attempts, Attempts::AtMost(n) if n >= ATTEMPTS_THAT_NEED_A_CAP);
        let lockstep = !self.jitter && !matches!(self.delay, Delay::None | Delay::Unknown);
        let fixed = self.delay == Delay::Fixed && !self.jitter;
        let uncapped = self.delay == Delay::Uncapped && (endless || many);
        let verdicts = [
            (endless, Rule::UnboundedRetry, "can retry forever"),
            (self.delay == Delay::None, Rule::NoBackoff, "retries at once, with no delay"),
            (fixed, Rule::NoBackoff, "waits the same time before every retry"),
            (lockstep, Rule::NoJitter, "has no jitter in its delay"),
            (uncapped, Rule::UncappedBackoff, "multiplies its delay with no cap"),
            (
                self.retries_client_errors,
                Rule::RetriesClientErrors,
                "retries client errors, such as 400 or 404",
            ),
            (
                self.ignores_retry_after,
                Rule::IgnoresRetryAfter,
                "retries a 429 without reading Retry-After",
            ),
            (
                self.repeats_writes,
                Rule::UnsafeRetry,
                "repeats a POST or PATCH with no idempotency key that stays the same",
            ),
            (self.lacks_timeout, Rule::NoTimeout, "retries calls that have no timeout"),
            (
                self.lacks_concurrency_limit,
                Rule::NoConcurrencyLimit,
                "retries with no limit on concurrent calls",
            ),
        ];
        let flaw = |(_, rule, what): (bool, Rule, &str)| {
            let line = self.delay_line.filter(|_| rule.is_about_delay()).unwrap_or(self.line);
            let message = format!("{} {what}", self.subject);
            Flaw { head: self.line, ..Flaw::new(rule, line, message, fix(rule)) }
        };
        verdicts.into_iter().filter(|verdict| verdict.0).map(flaw).collect()
    }
}

/// Whether a status is a 4xx that no retry can mend. 401 and 403 are left out: callers renew a
/// token after the first, and some APIs signal a rate limit with the second.
pub fn is_client_error(status: f64) -> bool {
    [400.0, 404.0, 405.0, 410.0, 422.0].contains(&status)
}
