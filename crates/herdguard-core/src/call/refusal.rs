//! Why the guard sent nothing, and when to come back.

use std::fmt;
use std::time::Duration;

use super::cost::Unpriced;
use super::learned::{Lesson, Measure};
use crate::jitter::Jitter;
use crate::policy::{Currency, Frequency, LabelKind, LimitId, Money, Scope, Unit};

/// Some clients sleep for whatever `Retry-After` says, so a longer one would hang them.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// Set if it is for a pause of some calls only, or for a limit in `each`.
    pub scope: Option<Subset>,
    /// How long until the same call could pass, where that is known.
    pub wait: Option<Duration>,
    /// `wait` with jitter, in whole seconds, for a `Retry-After` header.
    pub retry_after: Option<u64>,
}

/// The calls that have something in common with the one that is refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subset {
    Label(LabelKind),
    Route,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    ManualPause,
    Loop {
        failures: u32,
    },
    AgentLoop {
        repeats: u32,
    },
    Repeats {
        most: Frequency,
    },
    ProviderPause,
    BreakerOpen,
    Recovering,
    Concurrency,
    Rate,
    Quota {
        id: LimitId,
        limit: u64,
        max_spend: bool,
        stranded: u64,
    },
    /// The call needs more than is left, all in billionths.
    Spend {
        id: LimitId,
        limit: u64,
        left: u64,
        needed: u64,
        currency: Currency,
    },
    /// Its deadline passed while it waited for other calls' reservations.
    Reserved(Unit),
    Unpriced(Unpriced),
    Tokens,
    Learned(Lesson, Measure),
    Store,
    /// It lacks a label that a limit in `each` insists on.
    Unlabelled(LabelKind),
}

impl Refusal {
    pub(crate) fn new(
        reason: Reason,
        scope: Option<Subset>,
        wait: Option<Duration>,
        jitter: &mut Jitter,
    ) -> Self {
        let retry_after = wait.filter(|&wait| wait <= MAX_RETRY_AFTER).map(|wait| {
            let least = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            let spread = jitter.up_to((wait / 4).max(Duration::from_secs(2))).as_secs();
            (least.max(1) + spread).min(MAX_RETRY_AFTER.as_secs())
        });
        Self { reason, scope, wait, retry_after }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.scope {
            Some(Subset::Label(kind)) => kind.name(),
            Some(Subset::Route) => "route",
            None => return self.reason.fmt(f),
        };
        match self.reason {
            Reason::ManualPause => write!(
                f,
                "an operator has paused this {kind}; `herdguard resume --{kind}` lets its calls through again"
            ),
            reason => write!(f, "under each.{kind}, {reason}"),
        }
    }
}

impl Reason {
    pub fn code(self) -> &'static str {
        match self {
            Self::Loop { .. } | Self::Repeats { .. } | Self::AgentLoop { .. } => "loop",
            Self::ManualPause | Self::ProviderPause => "paused",
            Self::BreakerOpen | Self::Recovering => "breaker",
            Self::Concurrency => "concurrency",
            Self::Rate => "rate",
            Self::Quota { .. } | Self::Reserved(Unit::QuotaUnits) => "quota",
            Self::Spend { .. } | Self::Reserved(Unit::Money) | Self::Unpriced(_) => "spend",
            Self::Tokens => "tokens",
            Self::Learned(_, measure) => measure.name(),
            Self::Store => "store",
            Self::Unlabelled(_) => "unlabelled",
        }
    }

    /// Whether no retry can help soon. Any other refusal costs the API nothing to try again.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::ManualPause
                | Self::Loop { .. }
                | Self::Repeats { .. }
                | Self::AgentLoop { .. }
                | Self::Quota { .. }
                | Self::Spend { .. }
                | Self::Unpriced(_)
                | Self::Unlabelled(_)
        )
    }

    /// 429 where the caller asks too much, 503 where the upstream cannot serve it.
    pub fn status(self) -> u16 {
        match self {
            Self::BreakerOpen | Self::Recovering | Self::Concurrency | Self::Store => 503,
            Self::Learned(_, Measure::Concurrency) => 503,
            Self::Unlabelled(_) => 400,
            _ => 429,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loop { failures } => write!(
                f,
                "this exact request failed {failures} times in a row, so it is held; \
                 look for a retry loop in the calling code"
            ),
            Self::Repeats { most } => write!(
                f,
                "this exact request was sent {} times in {:?}, which is all that \
                 loops.max_repeats allows; look for a loop in the calling code",
                most.count, most.per
            ),
            Self::AgentLoop { repeats } => write!(
                f,
                "the agent is stuck: it has made the same tool calls, and got the same results, \
                 {repeats} times in a row (loops.agent_repeats); a new message from the user lets it go on, \
                 and loops.ignore_tools exempts a tool that polls"
            ),
            Self::ProviderPause => f.write_str("the provider asked this account to wait before more such calls"),
            Self::BreakerOpen => f.write_str(
                "the API is failing such calls, so the breaker is open; calls resume when a probe succeeds",
            ),
            Self::Recovering => {
                f.write_str("the API is recovering from an outage and cannot take more calls yet")
            }
            Self::Concurrency => f.write_str(
                "as many calls are in progress as concurrency.limit allows, and none ended in time",
            ),
            Self::ManualPause => f.write_str(
                "an operator has paused it; `herdguard resume` lets calls through again",
            ),
            Self::Quota { id, stranded: stranded @ 1.., .. } => write!(
                f,
                "the last {stranded} units of this {}'s quota are set aside for a guard that has \
                 crashed or is cut off; they are free within 20 minutes, or after `herdguard quota set`",
                id.per.name()
            ),
            Self::Quota { id, limit, max_spend, .. } => {
                let overage = if *max_spend { ", and so is overage.max_spend" } else { "" };
                write!(f, "this {}'s quota of {limit} is spent{overage}", id.per.name())
            }
            Self::Spend { id, limit, left, needed, currency } => {
                let [limit, left, needed] = [limit, left, needed].map(|&it| Money::of(it));
                let whose = match id.scope {
                    Scope::Total => " for all upstreams together",
                    Scope::Upstream => " for this upstream",
                    Scope::Route(_) => " for this route",
                    Scope::Each(_) => "",
                };
                write!(f, "this {}'s spend limit of {limit} {currency}{whose} ", id.per.name())?;
                if left == Money::default() {
                    return f.write_str("is reached");
                }
                write!(f, "has {left} left, and this call could cost {needed}")
            }
            Self::Reserved(_) => f.write_str(
                "calls in progress have reserved what is left of the limit, and did not end in time",
            ),
            Self::Unpriced(Unpriced::Model) => f.write_str(
                "its model has no price, and `unpriced` is `refuse`; add the model to model_prices",
            ),
            Self::Unpriced(Unpriced::Unmetered) => f.write_str(
                "the meter cannot read what such a call costs, and `unpriced` is `refuse`",
            ),
            Self::Tokens => f.write_str("tokens are being used faster than `tokens` allows"),
            Self::Learned(lesson, measure) => write!(
                f,
                "{}, so the guard is keeping to the {} that it can take (`adaptive`); \
                 `herdguard status` shows the limit",
                lesson.explanation(),
                if *measure == Measure::Tokens { "rate of tokens" } else { measure.name() }
            ),
            Self::Store => f.write_str(
                "the store is not answering, so the call cannot be counted against the quota or spend limit",
            ),
            Self::Unlabelled(kind) => {
                let lacks = match kind {
                    LabelKind::Job => "no Herdguard-Job",
                    LabelKind::Tenant => "no Herdguard-Tenant",
                    LabelKind::Caller => "no caller's name or token",
                    LabelKind::Credential => "no credential",
                    LabelKind::Host => "no host",
                };
                write!(f, "it has {lacks}, and each.{}.unlabelled is `refuse`", kind.name())
            }
            Self::Rate => f.write_str("calls are arriving faster than rate.limit allows"),
        }
    }
}
