//! What this process's calls have cost since it started, by route and by model.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use herdguard_core::detect::Names;
use herdguard_core::{Bill, Event, EventKind, RouteId, Tokens, Unpriced};
use herdguard_runtime::driver::{Context, Observer};
use parking_lot::Mutex;

/// Callers choose the names, so any more are counted together.
const MAX_MODELS: usize = 100;
const OTHER_MODELS: &str = "(other)";

#[derive(Default)]
pub struct Costs {
    /// Each is kept alive by its upstream's guard.
    upstreams: Mutex<HashMap<String, Weak<Mutex<Breakdown>>>>,
}

/// One upstream's.
#[derive(Debug, Clone, Default)]
pub struct Breakdown {
    pub by_route: BTreeMap<RouteId, Sum>,
    /// The name is empty for calls that name no model. Unmetered calls are left out.
    pub by_model: BTreeMap<String, Sum>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Sum {
    pub calls: u64,
    pub estimated: u64,
    /// Those that were charged the default price.
    pub unpriced: u64,
    pub unmetered: u64,
    pub tokens: Tokens,
    /// In billionths.
    pub cost: u128,
}

struct Watch(Arc<Mutex<Breakdown>>);

impl Sum {
    fn add(&mut self, bill: &Bill) {
        self.calls += 1;
        self.estimated += u64::from(bill.is_estimate);
        self.unpriced += u64::from(bill.unpriced == Some(Unpriced::Model));
        self.unmetered += u64::from(bill.unpriced == Some(Unpriced::Unmetered));
        self.tokens = self.tokens.plus(bill.tokens);
        self.cost = self.cost.saturating_add(bill.cost.into());
    }
}

impl Breakdown {
    pub fn unmetered(&self) -> u64 {
        self.by_route.values().map(|sum| sum.unmetered).sum()
    }

    fn add(&mut self, route: RouteId, model: &str, bill: &Bill) {
        self.by_route.entry(route).or_default().add(bill);
        if bill.unpriced == Some(Unpriced::Unmetered) {
            return;
        }
        if let Some(sum) = self.by_model.get_mut(model) {
            return sum.add(bill);
        }
        let name = if self.by_model.len() < MAX_MODELS { model } else { OTHER_MODELS };
        self.by_model.entry(name.to_owned()).or_default().add(bill);
    }
}

impl Costs {
    pub fn watch(&self, upstream: &str) -> Arc<dyn Observer> {
        let breakdown = Arc::default();
        self.upstreams.lock().insert(upstream.to_owned(), Arc::downgrade(&breakdown));
        Arc::new(Watch(breakdown))
    }

    pub fn forget_removed(&self) {
        self.upstreams.lock().retain(|_, breakdown| breakdown.strong_count() > 0);
    }

    /// In billionths.
    pub fn total(&self, upstream: &str) -> u128 {
        let breakdown = self.upstreams.lock().get(upstream).and_then(Weak::upgrade);
        breakdown
            .map_or(0, |breakdown| breakdown.lock().by_route.values().map(|sum| sum.cost).sum())
    }

    pub fn of(&self, upstream: &str) -> Breakdown {
        let breakdown = self.upstreams.lock().get(upstream).and_then(Weak::upgrade);
        breakdown.map(|breakdown| breakdown.lock().clone()).unwrap_or_default()
    }
}

impl Observer for Watch {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        for event in events {
            if let EventKind::Charged(bill) = &event.kind {
                self.0.lock().add(event.route, context.model().unwrap_or_default(), bill);
            }
        }
    }
}
