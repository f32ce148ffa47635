//! Feeds the detectors, ticks them as a driver would, and keeps what they say.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

pub use herdguard_core::detect::{
    Alert, Change, Detectors, Evidence, LoggedCall, Rule, Thresholds,
};

pub use crate::world::*;

pub struct Watcher {
    pub detectors: Detectors,
    pub quotas: Vec<(LimitId, Usage)>,
    pub changes: Vec<(Time, Change)>,
    pub labels: Cell<u32>,
    pub every: Duration,
    next_tick: Time,
}

/// An alert from its firing to its resolution.
#[derive(Debug)]
pub struct Incident {
    /// In seconds.
    pub fired: f64,
    pub resolved: f64,
    pub first: Alert,
    pub last: Alert,
}

impl Watcher {
    pub fn new() -> Self {
        Self::with(&Thresholds::default(), &UpstreamPolicy::default())
    }

    pub fn with(thresholds: &Thresholds, policy: &UpstreamPolicy) -> Self {
        let mut detectors = Detectors::new(thresholds);
        detectors.reconfigure(thresholds, policy);
        let (quotas, changes, labels) = Default::default();
        Self { detectors, quotas, changes, labels, every: secs(1), next_tick: Time::ZERO }
    }

    /// Plays a world to its end, and then waits for the alerts to clear.
    pub fn of(mut world: World) -> Self {
        world.run();
        Self::new().watch(&world)
    }

    pub fn watch(mut self, world: &World) -> Self {
        world.events.iter().for_each(|event| self.event(event, None));
        self.until(world.now + secs(700));
        self
    }

    pub fn of_log(mut calls: Vec<LoggedCall>) -> Self {
        calls.sort_by_key(|call| call.at);
        let mut watcher = Self::new();
        calls.iter().for_each(|call| watcher.logged(*call));
        watcher.until(watcher.next_tick + secs(700));
        watcher
    }

    pub fn until(&mut self, end: Time) {
        while self.next_tick <= end {
            for change in self.detectors.tick(self.next_tick, &self.quotas) {
                self.changes.push((self.next_tick, change));
            }
            self.next_tick += self.every;
        }
    }

    pub fn event(&mut self, event: &Event, detail: Option<&str>) {
        self.until(event.at);
        self.detectors.observe(event, &|| name(event.request, &self.labels), detail);
    }

    pub fn happen(&mut self, second: u64, route: &str, kind: EventKind) {
        let event = Event {
            host: Default::default(),
            at: at(second * 1000),
            route: RouteId::of(route),
            request: None,
            lane: None,
            kind,
        };
        self.event(&event, Some("connection refused"));
    }

    pub fn logged(&mut self, call: LoggedCall) {
        self.until(call.at);
        self.detectors.observe_logged(call, &|| name(call.request, &self.labels));
    }

    /// Every firing of a rule, each of which must have been resolved.
    pub fn incidents(&self, rule: Rule) -> Vec<Incident> {
        let mut incidents = Vec::new();
        for (n, (fired, change)) in self.changes.iter().enumerate() {
            let Change::Fired(first) = change else { continue };
            if first.rule() != rule {
                continue;
            }
            let end = self.changes[n..].iter().find_map(|(when, change)| match change {
                Change::Resolved(last) if (last.rule(), last.key) == (rule, first.key) => {
                    Some((seconds(*when), last.clone()))
                }
                _ => None,
            });
            let (resolved, last) = end.unwrap_or_else(|| panic!("never resolved: {first:?}"));
            incidents.push(Incident {
                fired: seconds(*fired),
                resolved,
                first: first.clone(),
                last,
            });
        }
        incidents
    }

    #[track_caller]
    pub fn only(&self, rule: Rule) -> Incident {
        let mut incidents = self.incidents(rule);
        assert_eq!(incidents.len(), 1, "{incidents:#?}");
        incidents.remove(0)
    }

    #[track_caller]
    pub fn none(&self, rule: Rule) {
        let incidents = self.incidents(rule);
        assert!(incidents.is_empty(), "{incidents:#?}");
    }
}

fn name(request: Option<Fingerprint>, labels: &Cell<u32>) -> String {
    labels.set(labels.get() + 1);
    format!("GET /track/{}", request.map_or(0, |request| request.0))
}

pub fn seconds(time: Time) -> f64 {
    time.since(Time::ZERO).as_secs_f64()
}

pub fn second(seconds: f64) -> Time {
    Time::ZERO + Duration::from_secs_f64(seconds)
}

pub fn call(seconds: f64, request: u64) -> LoggedCall {
    LoggedCall { at: second(seconds), request: Some(Fingerprint(request)), ..Default::default() }
}

/// A request that no other call makes.
pub fn fresh(seconds: f64) -> LoggedCall {
    call(seconds, seconds.to_bits() | 1 << 63)
}

pub fn poisson(seed: u64, rate: f64, span: Range<f64>) -> impl Iterator<Item = f64> {
    let (mut dice, mut now) = (Jitter::new(seed), span.start);
    std::iter::from_fn(move || {
        now -= (1.0 - draw(&mut dice)).ln() / rate;
        (now < span.end).then_some(now)
    })
}

pub fn paced(gap: f64, span: Range<f64>) -> impl Iterator<Item = f64> {
    (0..).map(move |n| span.start + f64::from(n) * gap).take_while(move |now| *now < span.end)
}
