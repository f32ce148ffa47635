//! What the calls that found a lease short have asked for since the last sync.

use std::collections::BTreeMap;

use super::Need;
use crate::call::CallId;

#[derive(Debug, Default)]
pub(super) struct Demand {
    to_spend: Sums,
    /// By call, as one that asks twice must not put twice its bound at risk in a crash.
    to_reserve: BTreeMap<CallId, u64>,
}

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Sums {
    pub total: u64,
    pub cheapest: u64,
    /// The part of `total` that is to be reserved.
    pub to_reserve: u64,
}

impl Sums {
    fn add(&mut self, cost: u64) {
        self.cheapest = if self.total == 0 { cost } else { self.cheapest.min(cost) };
        self.total = self.total.saturating_add(cost);
    }
}

impl Demand {
    pub fn add(&mut self, call: CallId, need: Need, cost: u64) {
        if need.is_reserved {
            self.to_reserve.insert(call, cost);
        } else {
            self.to_spend.add(cost);
        }
    }

    pub fn on_reserved(&mut self, call: CallId) {
        self.to_reserve.remove(&call);
    }

    pub fn is_empty(&self) -> bool {
        self.to_spend.total == 0 && self.to_reserve.is_empty()
    }

    /// Leaves it empty.
    pub fn take(&mut self) -> Sums {
        let Self { to_spend: mut sums, to_reserve } = std::mem::take(self);
        for cost in to_reserve.into_values() {
            sums.add(cost);
            sums.to_reserve = sums.to_reserve.saturating_add(cost);
        }
        sums
    }
}
