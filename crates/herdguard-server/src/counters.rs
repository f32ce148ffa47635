//! What is counted as calls pass. Every series has a fixed place, so counting is an atomic add.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use herdguard_config::Config;
use herdguard_core::policy::{Meaning, UpstreamPolicy};
use herdguard_core::{Answer, Event, EventKind, Outcome, RouteId};
use herdguard_runtime::driver::{Context, Observer};
use http::Method;
use parking_lot::Mutex;

use crate::labels::{Ended, REASONS, RESULTS, UNSENT, finished_attempt, reason_index};

/// The histogram's upper bounds. They reach a model's answer that takes minutes.
const BOUNDS_MILLIS: [u64; 14] =
    [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000];

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The library's own histogram takes a lock, which every worker would share.
#[derive(Default)]
#[repr(C)]
pub struct Durations {
    micros: Count,
    buckets: [Count; BOUNDS_MILLIS.len() + 1],
}

impl Durations {
    fn record(&self, took: Duration) {
        let micros = u64::try_from(took.as_micros()).unwrap_or(u64::MAX);
        self.buckets[BOUNDS_MILLIS.partition_point(|&bound| bound * 1000 < micros)].add(1);
        self.micros.add(micros);
    }

    pub fn seconds(&self) -> f64 {
        self.micros.get() as f64 / 1e6
    }

    /// Each upper bound in seconds, with the count of that bucket alone.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = BOUNDS_MILLIS.iter().map(|&bound| bound as f64 / 1e3).chain([f64::INFINITY]);
        bounds.zip(self.buckets.iter().map(Count::get)).collect()
    }
}

/// What every call counts comes first, so that it lies in few cache lines.
#[derive(Default)]
#[repr(C)]
pub struct RouteCounters {
    pub calls: Count,
    pub results: [Count; RESULTS.len()],
    pub durations: Durations,
    pub repeats: Count,
    pub retries: Count,
    pub retries_denied: Count,
    pub breaker_opens: Count,
    pub holds: Count,
    pub unsent: [Count; UNSENT.len()],
    pub refusals: [Count; REASONS.len()],
    pub would_refuse: [Count; REASONS.len()],
    pub would_time_out: Count,
    /// The calls that were blind tunnels, each of which may hide many requests.
    pub tunnels: Count,
    /// The calls of agents that kept repeating themselves.
    pub agent_loops: Count,
    /// Among the client errors, those with status 401 or 403.
    pub unauthorised: Count,
}

impl RouteCounters {
    fn count(&self, kind: EventKind) {
        if let Some((_, outcome, took)) = finished_attempt(kind) {
            match Ended::of(outcome) {
                Ended::Left(result) => {
                    self.results[result].add(1);
                    self.durations.record(took);
                }
                Ended::Unsent(fault) => self.unsent[fault].add(1),
            }
        }
        match kind {
            EventKind::Offered { repeat } => {
                self.calls.add(1);
                if repeat {
                    self.repeats.add(1);
                }
            }
            EventKind::Sent { attempt: 2.., .. } => self.retries.add(1),
            EventKind::Refused(refusal) => self.refusals[reason_index(refusal.reason)].add(1),
            EventKind::WouldRefuse(refusal) => {
                self.would_refuse[reason_index(refusal.reason)].add(1)
            }
            EventKind::WouldTimeOut(_) => self.would_time_out.add(1),
            EventKind::AttemptEnded {
                outcome:
                    Some(Outcome::Answered(Answer {
                        status: 401 | 403,
                        meaning: Meaning::ClientError,
                        ..
                    })),
                ..
            } => self.unauthorised.add(1),
            EventKind::AgentLoop { .. } => self.agent_loops.add(1),
            EventKind::BudgetEmpty => self.retries_denied.add(1),
            EventKind::BreakerOpened { .. } => self.breaker_opens.add(1),
            EventKind::Held { .. } => self.holds.add(1),
            _ => {}
        }
    }
}

/// One upstream's counters.
#[derive(Default)]
pub struct Counters {
    /// Most calls match no route. With many upstreams, each step of a lookup would miss the caches.
    unrouted: Arc<RouteCounters>,
    routes: ArcSwap<BTreeMap<RouteId, Arc<RouteCounters>>>,
}

impl Counters {
    /// Keeps the counters of the routes that stay.
    pub fn configure(&self, policy: &UpstreamPolicy) {
        let routes = policy.routes.iter().map(|it| (it.id, self.route(it.id).unwrap_or_default()));
        self.routes.store(Arc::new(routes.collect()));
    }

    /// The sum of one count over all of its routes.
    pub fn sum(&self, count: impl Fn(&RouteCounters) -> &Count) -> u64 {
        self.routes.load().values().chain([&self.unrouted]).map(|route| count(route).get()).sum()
    }

    pub fn route(&self, id: RouteId) -> Option<Arc<RouteCounters>> {
        match id {
            RouteId::NONE => Some(Arc::clone(&self.unrouted)),
            id => self.routes.load().get(&id).cloned(),
        }
    }
}

/// Every upstream's.
#[derive(Default)]
pub struct Counts {
    /// Each guard owns its counters, so they last as long as it does, through any reload.
    upstreams: Mutex<HashMap<String, Weak<Counters>>>,
}

impl Counts {
    pub fn watch(&self, upstream: &str) -> Arc<dyn Observer> {
        let counters = Arc::new(Counters::default());
        self.upstreams.lock().insert(upstream.to_owned(), Arc::downgrade(&counters));
        counters
    }

    pub fn configure(&self, config: &Config) {
        self.upstreams.lock().retain(|_, counters| counters.strong_count() > 0);
        for upstream in &config.upstreams {
            if let Some(counters) = self.of(&upstream.name) {
                counters.configure(&upstream.policy);
            }
        }
    }

    pub fn of(&self, upstream: &str) -> Option<Arc<Counters>> {
        self.upstreams.lock().get(upstream)?.upgrade()
    }
}

impl Observer for Counters {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        for event in events {
            if matches!(event.kind, EventKind::Offered { .. })
                && context.subject.is_some_and(|it| it.method() == Method::CONNECT)
            {
                self.unrouted.tunnels.add(1);
            }
            match event.route {
                RouteId::NONE => self.unrouted.count(event.kind),
                // A call whose route a reload has removed still belongs in the upstream's total.
                id => self.routes.load().get(&id).unwrap_or(&self.unrouted).count(event.kind),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_upper_bound_and_the_last_has_none() {
        let durations = Durations::default();
        for micros in [0, 5000, 5001, 300_000_000, 300_000_001] {
            durations.record(Duration::from_micros(micros));
        }
        let mut buckets = durations.buckets();
        buckets.retain(|&(_, count)| count > 0);
        assert_eq!(buckets, [(0.005, 2), (0.01, 1), (300.0, 1), (f64::INFINITY, 1)]);
        assert_eq!(durations.seconds(), 600.010_002);
    }
}
