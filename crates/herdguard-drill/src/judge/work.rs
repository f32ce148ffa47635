//! Recognising one piece of work across calls that may differ.
//!
//! Whatever names a piece of work never comes again once it has succeeded. That may be a whole
//! request, less its clock readings, or one part such as an order's number. If it does come again
//! after a failure, the program has not moved on.

use std::collections::{BTreeMap, BTreeSet};

use herdguard_core::Idempotency;

use super::chains::Chain;
use crate::trace::{Call, Trace};

/// It takes this many successes to see a program move on.
const ENOUGH: usize = 2;

/// Stands for the code that probably made a call.
pub type Site<'a> = Vec<&'a str>;

pub fn site_of(call: &Call) -> Site<'_> {
    let path = call.label.split('?').next().unwrap_or_default();
    path.split('/').filter(|part| !part.contains(|c: char| c.is_ascii_digit())).collect()
}

/// The values of something that may name the work.
#[derive(Default)]
struct Name {
    served: BTreeSet<(usize, u64)>,
    /// For each process, when its first few successes arrived.
    successes: BTreeMap<usize, Vec<f64>>,
    /// Whether a value came again after its success, as those of a poll do.
    recurs: bool,
}

impl Name {
    fn see(&mut self, call: &Call, value: u64) {
        self.recurs = self.recurs || self.served.contains(&(call.process, value));
        if !self.recurs && call.served_at().is_some() {
            self.served.insert((call.process, value));
            let successes = self.successes.entry(call.process).or_default();
            successes.extend((successes.len() < ENOUGH).then_some(call.at));
        }
    }

    fn names_work(&self) -> bool {
        !self.recurs && self.successes.values().any(|times| times.len() >= ENOUGH)
    }
}

/// What names the work at each site.
pub struct Work<'a> {
    /// Each site's whole requests as a name, and its calls.
    sites: BTreeMap<Site<'a>, (Name, Vec<&'a Call>)>,
}

impl<'a> Work<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        let mut sites: BTreeMap<Site, (Name, Vec<&Call>)> = BTreeMap::new();
        for call in &trace.calls {
            let (name, calls) = sites.entry(site_of(call)).or_default();
            name.see(call, call.timeless);
            calls.push(call);
        }
        Self { sites }
    }

    fn name(&self, call: &'a Call) -> Option<&Name> {
        self.sites.get(&site_of(call)).map(|(name, _)| name).filter(|name| name.names_work())
    }

    /// What a call shares with its retries. A clock counts unless the rest names the work.
    pub fn identity(&self, call: &'a Call) -> u64 {
        if self.name(call).is_some() { call.timeless } else { call.request }
    }

    /// Whether the program left earlier requests like this one behind for good. A round of polls
    /// would come back to those before it came back to this one.
    pub fn moved_on_before(&self, call: &'a Call) -> bool {
        let successes = self.name(call).and_then(|name| name.successes.get(&call.process));
        successes.and_then(|times| times.last()).is_some_and(|&at| at < call.at)
    }

    /// Why requests that were counted as new ones may be retries.
    pub fn doubt(&self, site: &[&Chain]) -> Option<String> {
        let plain = site.iter().all(|chain| !chain.is_retried());
        let repeated = most_repeated(site).filter(|_| plain).and_then(|(call, count)| {
            let alike = |chain: &&&Chain| chain.first.timeless == call.timeless;
            let how = if site.iter().filter(alike).any(|c| c.first.request != call.request) {
                "with only a timestamp changed"
            } else if call.idempotency != Idempotency::Idempotent {
                "unchanged, as it also is after a success"
            } else {
                return None;
            };
            let label = &call.label;
            Some(format!(
                "{label} was sent {count} times {how}; retries cannot be told from new requests"
            ))
        });
        repeated.or_else(|| self.stalled_part(site)).or_else(|| self.woken_part(site))
    }

    /// A request that changes only once it fails, as with a count of attempts.
    fn woken_part(&self, site: &[&Chain]) -> Option<String> {
        let first = site.first()?.first;
        let (_, calls) = self.sites.get(&site_of(first))?;
        let own = |call: &&Call| call.process == first.process;
        let healthy = calls.iter().copied().filter(own).take_while(|call| !call.faulted);
        let steady = healthy.clone().count() >= ENOUGH
            && healthy.clone().all(|call| call.timeless == first.timeless);
        let mut later = site.iter().map(|chain| chain.first).filter(own);
        (steady && later.any(|call| call.timeless != first.timeless)).then(|| {
            format!(
                "{} changed only once it failed; its calls may be retries that change their URL \
                 or body",
                first.label
            )
        })
    }

    /// A part that stood still while another moved. Either of the two may name the work.
    fn stalled_part(&self, site: &[&Chain]) -> Option<String> {
        let first = site.get(1)?.first;
        let (_, calls) = self.sites.get(&site_of(first))?;
        let mut names: BTreeMap<u32, Name> = BTreeMap::new();
        for call in calls {
            for part in call.parts.iter() {
                names.entry(part.place).or_default().see(call, part.value.into());
            }
        }
        names.retain(|_, name| name.names_work());
        let (mut seen, mut repeats) = (BTreeMap::new(), BTreeMap::new());
        for call in site.iter().map(|chain| chain.first) {
            for part in call.parts.iter().filter(|part| names.contains_key(&part.place)) {
                let before = seen.insert((call.process, part.place, part.value), call.timeless);
                if before.is_some_and(|before| before != call.timeless) {
                    *repeats.entry(part.place).or_insert(0) += 1;
                }
            }
        }
        // Random values repeat now and then, but a program that retries does so as a rule.
        repeats.into_values().any(|count: usize| 3 * count >= site.len()).then(|| {
            format!(
                "part of {} changed with every success but not with every failure; its calls may \
                 be retries that change their URL or body",
                first.label
            )
        })
    }
}

/// The request that one process began most often, if more than once. A POST comes before a poll.
fn most_repeated<'a>(site: &[&Chain<'a>]) -> Option<(&'a Call, usize)> {
    let mut counts = BTreeMap::new();
    for call in site.iter().map(|chain| chain.first) {
        counts.entry((call.process, call.timeless)).or_insert((call, 0)).1 += 1;
    }
    let repeated = counts.into_values().filter(|&(_, count)| count > 1);
    repeated.max_by_key(|&(call, count)| (call.idempotency != Idempotency::Idempotent, count))
}

/// What to say of a site that passes with no retries.
pub fn no_retries(site: &[&Chain]) -> String {
    match most_repeated(site) {
        Some(_) => "it repeated its polls as it does after a success".to_owned(),
        None => "it did not retry".to_owned(),
    }
}
