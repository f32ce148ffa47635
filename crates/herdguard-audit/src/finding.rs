//! What an audit reports.

use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rule {
    UnboundedRetry,
    CounterReset,
    NoBackoff,
    NoJitter,
    UncappedBackoff,
    RetriesClientErrors,
    IgnoresRetryAfter,
    UnsafeRetry,
    NoTimeout,
    StackedRetries,
    NoConcurrencyLimit,
}

impl Rule {
    pub const ALL: [Self; 11] = [
        Self::UnboundedRetry,
        Self::CounterReset,
        Self::NoBackoff,
        Self::NoJitter,
        Self::UncappedBackoff,
        Self::RetriesClientErrors,
        Self::IgnoresRetryAfter,
        Self::UnsafeRetry,
        Self::NoTimeout,
        Self::StackedRetries,
        Self::NoConcurrencyLimit,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::UnboundedRetry => "unbounded-retry",
            Self::CounterReset => "counter-reset",
            Self::NoBackoff => "no-backoff",
            Self::NoJitter => "no-jitter",
            Self::UncappedBackoff => "uncapped-backoff",
            Self::RetriesClientErrors => "retries-client-errors",
            Self::IgnoresRetryAfter => "ignores-retry-after",
            Self::UnsafeRetry => "unsafe-retry",
            Self::NoTimeout => "no-timeout",
            Self::StackedRetries => "stacked-retries",
            Self::NoConcurrencyLimit => "no-concurrency-limit",
        }
    }

    /// The harm that the rule prevents.
    pub fn reason(self) -> &'static str {
        match self {
            Self::UnboundedRetry => "One stuck request keeps calling for the whole outage.",
            Self::CounterReset => "While that failure lasts, the limit is never reached.",
            Self::NoBackoff => "An upstream that is struggling gets no relief.",
            Self::NoJitter => "Callers that failed together come back together, in waves.",
            Self::UncappedBackoff => "After a long outage, callers sleep far past the recovery.",
            Self::RetriesClientErrors => "A request that is wrong fails every time it is sent.",
            Self::IgnoresRetryAfter => "Calling before the upstream allows can prolong the limit.",
            Self::UnsafeRetry => "A call that seemed to fail may have taken effect already.",
            Self::NoTimeout => "An upstream that hangs holds the caller with it.",
            Self::StackedRetries => "Layers of retries multiply the load during an outage.",
            Self::NoConcurrencyLimit => "When the upstream slows down, calls pile up on it.",
        }
    }

    pub(crate) fn runs_away(self) -> bool {
        matches!(self, Self::UnboundedRetry | Self::CounterReset)
    }

    pub(crate) fn is_about_delay(self) -> bool {
        matches!(self, Self::NoBackoff | Self::NoJitter | Self::UncappedBackoff)
    }

    /// The severity of its findings, unless they are doubtful or in test code.
    pub fn severity(self) -> Severity {
        match self {
            Self::UnboundedRetry
            | Self::CounterReset
            | Self::StackedRetries
            | Self::UnsafeRetry => Severity::High,
            _ => Severity::Medium,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Any finding in test code.
    Low,
    /// Advice, and a loop that may be meant to go on.
    Medium,
    /// Calls can run away, multiply or take effect twice.
    High,
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    /// The same for the findings that come from one choice in the code. Counts from 1.
    pub decision: usize,
    /// The first line of the loop or the policy.
    #[serde(skip)]
    pub head: usize,
    pub message: String,
    pub file: String,
    pub line: usize,
    /// The line at fault, without anything that looks like a secret.
    pub code: String,
    pub reason: &'static str,
    pub fix: String,
    /// For `stacked-retries`, the product of the attempts, when every layer's is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u64>,
}

/// A finding before it is tied to a file.
#[derive(Debug)]
pub(crate) struct Flaw {
    pub rule: Rule,
    pub message: String,
    pub line: usize,
    /// The first line of the loop or policy, where an ignore comment also counts.
    pub head: usize,
    pub fix: String,
    pub attempts: Option<u64>,
    /// Whether the code may be meant to go on, as a poll is.
    pub doubtful: bool,
}

impl Flaw {
    pub fn new(rule: Rule, line: usize, message: String, fix: impl Into<String>) -> Self {
        Self { rule, message, line, head: line, fix: fix.into(), attempts: None, doubtful: false }
    }
}

/// Why a file was not audited. No variant quotes the file, which may hold secrets.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("does not parse: syntax error at line {0}")]
    Syntax(usize),
    #[error("is larger than 2 MiB")]
    TooLarge,
    #[error("is minified")]
    Minified,
    #[error("is nested too deeply")]
    TooDeep,
    #[error("is too complex to parse")]
    TooComplex,
    #[error("is not text")]
    Binary,
    #[error("is not in a language or format that can be audited")]
    Unsupported,
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
}
