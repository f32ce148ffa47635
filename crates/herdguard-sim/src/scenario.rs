//! What is played. Points in time count from the start of the run.

use std::time::Duration;

use herdguard_core::policy::{Currency, Frequency, Money, Overage, Percent};
use http::Method;

#[derive(Debug, Clone, PartialEq)]
pub struct Scenario {
    pub duration: Duration,
    /// The span over which calls are counted, for the peak and the series.
    pub step: Duration,
    pub instances: u32,
    pub traffic: Traffic,
    pub client: Client,
    pub api: Api,
    /// In order, and with no overlap.
    pub outages: Vec<Outage>,
    pub disconnects: Vec<Disconnect>,
    pub loops: Vec<Loop>,
    pub billing: Option<Billing>,
    pub llm: Option<Llm>,
    /// Only with `llm`.
    pub agents: Vec<Agent>,
}

/// Distinct requests, which arrive at random and go to any instance.
#[derive(Debug, Clone, PartialEq)]
pub struct Traffic {
    /// Over all instances.
    pub rate: Frequency,
    pub method: Method,
    pub path: String,
}

/// The calling code's own settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Client {
    pub timeout: Duration,
    pub attempts: u8,
    /// Between fixed retries.
    pub delay: Duration,
    /// For the delays that grow.
    pub base: Duration,
    pub cap: Duration,
    /// Whether it keeps its fixed retries once it calls through the guard.
    pub retries_behind_guard: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Api {
    pub fastest: Duration,
    pub slowest: Duration,
    pub capacity: Frequency,
    /// Calls that can wait their turn. One more gets a 503.
    pub queue: u32,
    pub cold_start: Option<ColdStart>,
}

/// After an outage the API runs at `speed`, and is back at full speed after `calls` calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ColdStart {
    pub speed: Percent,
    pub calls: u32,
    pub crash: Option<Crash>,
}

/// While it is cold, one call more than `above` at once takes the API down again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Crash {
    pub above: u32,
    pub lasts: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    Hang,
    Reset,
    Refuse,
    Status(u16),
    /// The API stays up, with these in place of its own.
    Slow {
        latency: Option<Duration>,
        capacity: Option<Frequency>,
    },
    /// It stays up, and answers the calls beyond this rate with a bare 429.
    Throttle(Frequency),
}

impl Failure {
    /// Whether every call fails, and the API starts afresh afterwards.
    pub fn is_down(self) -> bool {
        !matches!(self, Self::Slow { .. } | Self::Throttle(_))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outage {
    pub at: Duration,
    pub lasts: Duration,
    pub fault: Failure,
}

/// So many clients lose, at one instant, a call that each had open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Disconnect {
    pub at: Duration,
    pub clients: u32,
}

/// Requests that alone fail, and whose caller calls again after `pause` until they are served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Loop {
    pub trouble: Outage,
    pub requests: u32,
    pub pause: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Billing {
    /// The units that are still free when the run starts.
    pub left: u64,
    pub price: Overage,
}

/// An API that bills by tokens, for each call that it answers with a 200.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Llm {
    /// For a million tokens.
    pub input_price: Money,
    pub output_price: Money,
    pub currency: Currency,
    /// The tokens in an ordinary prompt, and in an agent's first.
    pub prompt: u32,
    pub answer: u32,
    /// A prompt grows no longer than this.
    pub context: u32,
}

/// Agents that call one tool, get the same result, and send their whole history again. One that
/// has a step fail for good stops, as an exception would stop it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Agent {
    pub at: Duration,
    pub lasts: Duration,
    pub count: u32,
    pub tool: String,
    /// The tokens that each step adds to the prompt.
    pub growth: u32,
    /// How long the tool takes.
    pub pause: Duration,
}

impl Agent {
    pub fn end(&self) -> Duration {
        self.at + self.lasts
    }
}

impl Outage {
    pub fn end(&self) -> Duration {
        self.at + self.lasts
    }
}

impl Scenario {
    /// When each of its troubles starts and ends.
    pub fn troubles(&self) -> impl Iterator<Item = (Duration, Duration)> {
        let spans = self.outages.iter().chain(self.loops.iter().map(|each| &each.trouble));
        let instants = self.disconnects.iter().map(|each| (each.at, each.at));
        let agents = self.agents.iter().map(|each| (each.at, each.end()));
        spans.map(|span| (span.at, span.end())).chain(instants).chain(agents)
    }

    /// When the last of its troubles is over, which is when recovery is timed from.
    pub fn trouble_ends(&self) -> Duration {
        self.troubles().map(|(_, end)| end).max().unwrap_or_default()
    }

    /// About how many calls its callers can start, not counting retries.
    pub fn size(&self) -> u64 {
        let steady = per_second(self.traffic.rate) * self.duration.as_secs_f64();
        let dropped = self.disconnects.iter().map(|each| f64::from(each.clients));
        // A loop outlasts its own fault if the API has collapsed by then.
        let looping = self.loops.iter().map(|each| {
            let span = self.duration.saturating_sub(each.trouble.at);
            f64::from(each.requests) * span.div_duration_f64(each.pause)
        });
        let steps = self.agents.iter().map(|each| {
            let span = each.lasts.min(self.duration.saturating_sub(each.at));
            f64::from(each.count) * span.div_duration_f64(each.pause + self.api.fastest)
        });
        (steady + dropped.chain(looping).chain(steps).sum::<f64>()) as u64
    }
}

pub fn per_second(frequency: Frequency) -> f64 {
    frequency.count as f64 / frequency.per.as_secs_f64()
}
