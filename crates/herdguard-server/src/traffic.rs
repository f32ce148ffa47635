//! Each upstream's traffic since the process started, for `suggest`.
//!
//! It is read from the counters once a second, so it costs a call nothing.

use std::collections::HashMap;
use std::time::Duration;

use herdguard_core::suggest::{Suggestion, Traffic};
use herdguard_proxy::Settings;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::costs::Costs;
use crate::counters::Counts;

pub const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// Only an upstream that has had a call has an entry.
#[derive(Default)]
pub struct Traffics(Mutex<HashMap<String, Box<Sampled>>>);

#[derive(Default)]
struct Sampled {
    traffic: Traffic,
    /// The counts at the last sample.
    calls: u64,
    cost: u128,
}

pub fn this_second() -> u64 {
    Timestamp::now().as_second().try_into().unwrap_or(0)
}

impl Traffics {
    pub fn sample(&self, settings: &Settings, counts: &Counts, costs: &Costs) {
        let (mut all, second) = (self.0.lock(), this_second());
        all.retain(|name, _| settings.target(name).is_some());
        for (name, _) in settings.targets() {
            let Some(counters) = counts.of(name) else { continue };
            // A retry takes a permit and a quota's unit, as a call does.
            let calls = counters.sum(|it| &it.calls) + counters.sum(|it| &it.retries);
            if calls > 0 && !all.contains_key(name) {
                all.insert(name.to_owned(), Box::default());
            }
            let Some(sampled) = all.get_mut(name) else { continue };
            let cost = costs.total(name);
            let more_calls = calls.saturating_sub(std::mem::replace(&mut sampled.calls, calls));
            let more_cost = cost.saturating_sub(std::mem::replace(&mut sampled.cost, cost));
            if more_calls > 0 || more_cost > 0 {
                sampled.traffic.add(second, more_calls, more_cost.try_into().unwrap_or(u64::MAX));
            }
        }
    }

    pub fn suggest(&self, upstream: &str) -> Suggestion {
        self.0.lock().get(upstream).map(|it| it.traffic.suggest()).unwrap_or_default()
    }
}
