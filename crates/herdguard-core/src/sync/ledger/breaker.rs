//! One route's results over the whole fleet, its outage and its single probe.

use std::collections::BTreeMap;

use super::{Member, after, cap};
use crate::sync::{BreakerReply, BreakerRequest, OUTAGE_TTL, SharedOutage};

const MILLION: f64 = 1_000_000.0;

#[derive(Debug, Clone, Default)]
pub struct Breaker {
    run: u32,
    failure_rate: u32,
    outage: Option<Outage>,
}

#[derive(Debug, Clone)]
struct Outage {
    shared: SharedOutage,
    confirmed: u64,
    probe: Option<Probe>,
}

#[derive(Debug, Clone)]
struct Probe {
    by: String,
    lapses: u64,
}

impl Breaker {
    pub fn apply(
        &mut self,
        instance: &str,
        request: &BreakerRequest,
        members: &BTreeMap<String, Member>,
        now: u64,
    ) -> BreakerReply {
        self.count(request);
        self.outage
            .take_if(|outage| request.recovered || now >= after(outage.confirmed, OUTAGE_TTL));
        if let Some(opened) = request.opened {
            let (since, probe_at) = (cap(opened.since), cap(opened.probe_at));
            if let Some(outage) = &mut self.outage {
                outage.shared.since = outage.shared.since.max(since);
            } else {
                let shared = SharedOutage { since, probe_at };
                self.outage = Some(Outage { shared, confirmed: now, probe: None });
                self.run = 0;
            }
        }
        let probe_granted =
            self.outage.as_mut().is_some_and(|outage| outage.tend(instance, request, members, now));
        let outage = self.outage.as_ref().map(|outage| outage.shared);
        BreakerReply { run: self.run, failure_rate: self.failure_rate, outage, probe_granted }
    }

    fn count(&mut self, request: &BreakerRequest) {
        if request.successes == 0 {
            self.run = self.run.saturating_add(request.failures);
            return;
        }
        let trailing = request.trailing.min(request.failures);
        let failures = request.failures - trailing;
        let results = request.successes.saturating_add(failures);
        // The order within a batch is not known, so each of its results counts as their mean.
        let mean = MILLION * f64::from(failures) / f64::from(results);
        let rate = blend(blend(self.failure_rate.into(), MILLION, self.run), mean, results);
        self.failure_rate = (rate + 0.5).floor() as u32;
        self.run = trailing;
    }
}

impl Outage {
    /// Whether the instance is granted the probe.
    fn tend(
        &mut self,
        instance: &str,
        request: &BreakerRequest,
        members: &BTreeMap<String, Member>,
        now: u64,
    ) -> bool {
        if request.is_open {
            self.confirmed = now;
        }
        self.probe.take_if(|probe| {
            let over = probe.by == instance && !request.probing;
            over || now >= probe.lapses || !members.contains_key(&probe.by)
        });
        let due = self.probe.is_none() && now >= self.shared.probe_at;
        let Some(probe) = request.probe.filter(|_| due) else { return false };
        self.shared.probe_at = after(now, probe.interval);
        self.probe = Some(Probe { by: instance.to_owned(), lapses: after(now, probe.lapse) });
        true
    }
}

/// The moving mean after `times` results of `value`. It squares by hand because `powi` may round
/// differently from the Redis script.
fn blend(mean: f64, value: f64, mut times: u32) -> f64 {
    let (mut kept, mut factor) = (1.0, 31.0 / 32.0);
    while times > 0 {
        if times % 2 == 1 {
            kept *= factor;
        }
        factor *= factor;
        times /= 2;
    }
    value + (mean - value) * kept
}
