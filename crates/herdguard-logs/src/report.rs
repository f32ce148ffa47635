//! What was found. Its JSON is a public interface, listed in `docs/logs.md`. All text from a log
//! has been through `redact`.

use serde::{Serialize, Serializer};

#[derive(Debug, Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub findings_omitted: u64,
    pub start: Moment,
    pub end: Moment,
    /// The zone in which times are shown.
    pub zone: String,
    pub calls: u64,
    pub results: Results,
    /// What was not understood. If there is any, having no findings does not show that all was well.
    pub doubts: Vec<String>,
    /// Without them, slowdowns were not looked for.
    #[serde(skip)]
    pub has_durations: bool,
    /// By upstream.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub guard: Vec<Guarded>,
    pub lines: Lines,
    pub files: Vec<File>,
    pub warnings: Vec<String>,
    pub timeline: Timeline,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spend: Option<Spend>,
}

/// `calls` is the sum of the first three.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Results {
    pub succeeded: u64,
    pub failed: u64,
    pub unknown: u64,
    /// The failures that have no status, and are known by words such as `failed`.
    pub failed_by_words: u64,
}

/// What the guard's access log says that it did.
#[derive(Debug, Default, Serialize)]
pub struct Guarded {
    pub upstream: String,
    /// The calls that programs made.
    pub offered: u64,
    /// The attempts that left, with the guard's retries.
    pub sent: u64,
    /// Of those that were sent.
    pub failed: u64,
    pub retries: u64,
    pub unconnected: u64,
    pub from_cache: u64,
    pub refused: u64,
    pub refused_for: Vec<Count>,
    pub would_refuse_for: Vec<Count>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    AgentLoop,
    RunawayLoop,
    RetryWaves,
    FixedDelay,
    RateSpike,
    Timeouts,
    EndlessRetry,
    StackedRetries,
    Outage,
    Throttling,
    SustainedFailure,
    Slowdown,
}

impl Rule {
    pub fn name(self) -> &'static str {
        use herdguard_core::detect::Rule as Alert;
        match self {
            Self::AgentLoop => Alert::AgentLoop.name(),
            Self::RunawayLoop => Alert::RunawayLoop.name(),
            Self::RetryWaves => Alert::RetryWaves.name(),
            Self::FixedDelay => "fixed-delay",
            Self::RateSpike => Alert::RateSpike.name(),
            Self::Timeouts => Alert::Timeouts.name(),
            Self::EndlessRetry => "endless-retry",
            Self::StackedRetries => "stacked-retries",
            Self::Outage => "outage",
            Self::Throttling => "throttling",
            Self::SustainedFailure => "sustained-failure",
            Self::Slowdown => "slowdown",
        }
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub message: String,
    pub fix: &'static str,
    /// Where its first call is.
    pub file: String,
    pub line: u64,
    pub upstream: Option<String>,
    pub start: Moment,
    pub end: Moment,
    pub duration_seconds: f64,
    pub calls: u64,
    pub failed: u64,
    pub rate_per_second: f64,
    pub period_seconds: Option<f64>,
    pub top_keys: Vec<Count>,
    pub source_count: usize,
    pub top_sources: Vec<Count>,
    /// At the price that the user gave.
    pub cost: Option<Cost>,
    /// As the guard metered it, by currency.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spent: Vec<Cost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<Guarded>,
    /// The first waves, in finer steps than the report's timeline.
    #[serde(skip)]
    pub close_up: Option<Timeline>,
}

#[derive(Debug, Serialize)]
pub struct Count {
    pub name: String,
    pub calls: u64,
}

#[derive(Debug, Serialize)]
pub struct Cost {
    pub amount: String,
    pub currency: Option<String>,
}

/// What the guard's access log says was charged.
#[derive(Debug, Serialize)]
pub struct Spend {
    /// One sum for each currency.
    pub spent: Vec<Cost>,
    /// Those that were charged, with the estimated and the unmetered.
    pub calls: u64,
    pub estimated_calls: u64,
    pub unmetered_calls: u64,
    pub refusals: Refusals,
    /// The dearest first.
    pub models: Vec<ModelSpend>,
}

#[derive(Debug, Default, Serialize)]
pub struct Refusals {
    pub spend: u64,
    pub tokens: u64,
    pub r#loop: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct ModelSpend {
    pub upstream: String,
    pub model: Option<String>,
    pub spent: Vec<Cost>,
    pub calls: u64,
    pub estimated_calls: u64,
    pub unmetered_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

/// A time, as the log's zone shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Moment {
    /// Since 1970, or since an arbitrary day if there is no `date`.
    pub nanos: i64,
    pub date: Option<String>,
    /// `09:41:07`.
    pub clock: String,
    /// RFC 3339, or the time of day alone if there is no `date`.
    pub exact: String,
}

impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.date.iter().try_for_each(|date| write!(f, "{date} "))?;
        f.write_str(&self.clock)
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.exact)
    }
}

/// `total` is the sum of `used`, `filtered` and `unused`. Blank lines are not counted.
#[derive(Debug, Default, Serialize)]
pub struct Lines {
    pub total: u64,
    pub used: u64,
    pub filtered: u64,
    pub unused: u64,
    pub unused_because: Unused,
    pub first_unused: Option<Sample>,
}

#[derive(Debug, Default, Clone, Copy, Serialize)]
pub struct Unused {
    pub no_time: u64,
    pub no_call: u64,
    pub too_long: u64,
    pub stray_time: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Sample {
    pub file: String,
    pub line: u64,
    pub text: String,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct File {
    pub name: String,
    /// That of most of its lines, if any was understood.
    pub format: Option<&'static str>,
    pub time_from: Vec<Origin>,
    pub status_from: Vec<Origin>,
}

/// Where some lines had their time or their status.
#[derive(Debug, Clone, Serialize)]
pub struct Origin {
    /// `None` if it was in the text of the line.
    pub field: Option<String>,
    pub lines: u64,
}

/// Counts in equal steps. `failed` is a part of `calls`.
#[derive(Debug, Serialize)]
pub struct Timeline {
    pub start: Moment,
    pub step_seconds: f64,
    pub calls: Vec<u64>,
    pub failed: Vec<u64>,
    /// When each step starts.
    #[serde(skip)]
    pub starts: Vec<Moment>,
}
