//! Names the incident in a span of failures, and drops the findings that another tells better.

use super::tally::Tally;
use crate::detect::Scope;
use crate::parse::Cause;
use crate::report::{Finding, Rule};
use crate::streaks::ENDLESS;

/// When more requests than this fail together, the API is at fault even if they also loop.
const FEW_REQUESTS: usize = 10;

/// Failures that are more seconds apart than this may be separate calls, unless there are many.
const SLOWEST_RETRY: f64 = 30.0;
const MANY_RETRIES: u64 = 100;

/// A finding, with what is needed to set it against the others.
pub(super) struct Told {
    pub finding: Finding,
    pub keys: usize,
    /// Whether it is about all of a host's calls.
    pub is_of_host: bool,
    /// It is about one route, and is shown only if no other finding has most of its failures.
    pub is_of_route: bool,
    /// That of its first failure that names one.
    pub host: String,
    /// It is about the whole log, and is shown only if no other finding has most of its failures.
    pub is_last_resort: bool,
    /// The attempts after which each request of `stacked-retries` was given up.
    pub bound: u64,
}

/// `period` is the mean time between two calls of one request, in seconds.
pub(super) fn rule(scope: &Scope, tally: &Tally, period: f64) -> Rule {
    let is_mostly = |cause: Cause| tally.causes[cause as usize] * 2 > tally.failed;
    let is_endless = match scope {
        Scope::Requests { are_retried: true, .. } => {
            period <= SLOWEST_RETRY || tally.failed >= MANY_RETRIES
        }
        Scope::Requests { .. } | Scope::Route(_) | Scope::All => false,
        Scope::Host(_) => tally.counted_up >= ENDLESS && u32::from(tally.attempt) >= ENDLESS,
    };
    // A log that has only errors does not show that the calls between them failed too.
    let is_unbroken = period <= SLOWEST_RETRY || tally.statuses.keys().any(|&status| status > 0);
    let is_down = matches!(scope, Scope::Host(_) | Scope::Route(_))
        && is_mostly(Cause::Down)
        && tally.failed * 2 > tally.calls;
    if is_endless {
        Rule::EndlessRetry
    } else if is_mostly(Cause::Throttled) {
        Rule::Throttling
    } else if is_down && (is_unbroken || tally.identified > 0) {
        Rule::Outage
    } else {
        Rule::SustainedFailure
    }
}

impl Told {
    fn overlaps(&self, other: &Self) -> bool {
        let (this, other) = (&self.finding, &other.finding);
        this.upstream == other.upstream
            && this.start.nanos <= other.end.nanos
            && other.start.nanos <= this.end.nanos
    }

    /// Whether findings of some kind have four fifths of this one's failures.
    fn is_covered(&self, all: &[Self], by: impl Fn(&Self) -> bool) -> bool {
        let others = all.iter().filter(|it| {
            !it.is_last_resort && !std::ptr::eq(*it, self) && it.overlaps(self) && by(it)
        });
        others.map(|it| it.finding.failed).sum::<u64>() * 5 >= self.finding.failed * 4
    }

    /// Two findings that share no request tell of different calls, however alike their counts.
    fn shares_requests(&self, other: &Self) -> bool {
        let (these, others) = (&self.finding.top_keys, &other.finding.top_keys);
        these.is_empty()
            || other.keys > others.len()
            || these.iter().any(|key| others.iter().any(|other| other.name == key.name))
    }

    /// About how many of this route's failures the other finding has.
    fn failures_within(&self, other: &Self) -> f64 {
        let is_elsewhere = other.is_of_host && !other.host.is_empty() && other.host != self.host;
        let (this, that) = (&self.finding, &other.finding);
        if is_elsewhere
            || matches!(that.rule, Rule::RateSpike | Rule::Slowdown)
            || !self.overlaps(other)
            || !(other.keys == 0 || self.shares_requests(other))
        {
            return 0.0;
        }
        let shared = this.end.nanos.min(that.end.nanos) - this.start.nanos.max(that.start.nanos);
        let share = shared as f64 / (this.end.nanos - this.start.nanos).max(1) as f64;
        (this.failed as f64 * share).min(that.failed as f64)
    }

    fn is_told_better(&self, all: &[Self]) -> bool {
        use Rule::{
            EndlessRetry, Outage, RunawayLoop, StackedRetries, SustainedFailure, Throttling,
            Timeouts,
        };
        let most = self.finding.top_keys.first().map_or(u64::MAX, |key| key.calls);
        let is_bounded = || all.iter().any(|it| most <= it.bound && it.overlaps(self));
        let by_rules = |rules: &[Rule]| {
            self.is_covered(all, |it| rules.contains(&it.finding.rule) && self.shares_requests(it))
        };
        let by_host = || {
            !self.is_of_host && self.is_covered(all, |it| it.is_of_host && self.shares_requests(it))
        };
        let mut refusals = self.finding.guard.iter().flat_map(|guard| &guard.refused_for);
        match self.finding.rule {
            _ if self.is_last_resort => {
                let others = all.iter().filter(|it| !it.is_last_resort && it.overlaps(self));
                others.map(|it| it.finding.failed).sum::<u64>() * 2 > self.finding.failed
            }
            RunawayLoop => self.finding.failed > 0 && is_bounded(),
            EndlessRetry if self.is_of_host => by_rules(&[RunawayLoop]),
            EndlessRetry => {
                is_bounded()
                    || by_rules(&[RunawayLoop])
                    || self.is_covered(all, |it| {
                        it.is_of_host && it.finding.rule == EndlessRetry && !it.is_told_better(all)
                    })
            }
            Throttling => by_host(),
            Outage if refusals.any(|reason| reason.name == "breaker") => false,
            Outage => {
                by_rules(&[Timeouts])
                    || (self.keys <= FEW_REQUESTS && by_rules(&[RunawayLoop, EndlessRetry]))
            }
            SustainedFailure => {
                by_host()
                    || by_rules(&[RunawayLoop, EndlessRetry, StackedRetries, Timeouts])
                    || by_rules(&[Rule::RetryWaves])
                    || by_rules(&[Rule::FixedDelay])
            }
            _ => false,
        }
    }
}

pub(super) fn without_repeats(all: Vec<Told>) -> Vec<Finding> {
    let (mut routes, all): (Vec<_>, Vec<_>) = all.into_iter().partition(|told| told.is_of_route);
    let repeats: Vec<_> = all.iter().map(|told| told.is_told_better(&all)).collect();
    routes.retain(|route| {
        // One that is told better still shows that its failures are told.
        let told: f64 = all.iter().map(|other| route.failures_within(other)).sum();
        told * 2.0 <= route.finding.failed as f64
    });
    let kept = all.into_iter().zip(repeats).filter(|(_, repeats)| !repeats).map(|(told, _)| told);
    kept.chain(routes).map(|told| told.finding).collect()
}
