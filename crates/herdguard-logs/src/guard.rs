//! Counts what the guard was offered and what it did, from its access log.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::parse::{Facts, Handling};
use crate::report::{Count, Guarded};

#[derive(Default)]
pub(crate) struct Counts {
    sums: Guarded,
    refused: BTreeMap<u8, u64>,
    would_refuse: BTreeMap<u8, u64>,
}

impl Counts {
    pub fn add(&mut self, facts: &Facts) {
        let sums = &mut self.sums;
        match facts.handling {
            Handling::NotGuarded => {}
            Handling::Attempt => {
                *if facts.attempt > 1 { &mut sums.retries } else { &mut sums.offered } += 1;
                *if facts.unsent { &mut sums.unconnected } else { &mut sums.sent } += 1;
                sums.failed += u64::from(!facts.unsent && facts.outcome.is_failure());
            }
            Handling::Refusal => {
                sums.offered += 1;
                sums.refused += 1;
                *self.refused.entry(facts.reason).or_default() += 1;
            }
            Handling::Joined => {
                sums.offered += 1;
                sums.from_cache += 1;
            }
            Handling::Stale => sums.from_cache += 1,
            Handling::WouldRefuse => *self.would_refuse.entry(facts.reason).or_default() += 1,
        }
    }

    /// `None` if no line was the guard's.
    pub fn finish(&self, upstream: &str, reasons: &[String]) -> Option<Guarded> {
        let named = |counts: &BTreeMap<u8, u64>| {
            let count = |(&reason, &calls): (&u8, &u64)| Count {
                name: reasons.get(usize::from(reason)).cloned().unwrap_or_default(),
                calls,
            };
            let mut counts: Vec<_> = counts.iter().map(count).collect();
            counts.sort_by_key(|count| Reverse(count.calls));
            counts
        };
        (self.sums.offered + self.sums.retries > 0).then(|| Guarded {
            upstream: upstream.to_owned(),
            refused_for: named(&self.refused),
            would_refuse_for: named(&self.would_refuse),
            ..self.sums
        })
    }
}
