//! One counter: what has been spent of it, and the leases on it.

use serde::{Deserialize, Serialize};

use super::leases::Leases;
use super::tally::Tally;
use super::turns::Turns;
use super::{add, cap};
use crate::sync::{Count, CounterReply, CounterRequest, MAX_EXACT};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    tally: Tally,
    reserved: Leases,
    borrowed: Leases,
    pub(super) turns: Turns,
}

impl Counter {
    /// One that stands at this count until `end`, with no leases.
    pub fn at(count: Count, end: u64) -> Self {
        Self { tally: Tally::at(count, end), ..Self::default() }
    }

    pub fn count(&self) -> Count {
        self.tally.count
    }

    /// From then on it is no different from one that was never used.
    pub fn expires(&self) -> u64 {
        let last_lapse = self.reserved.last_lapse().max(self.borrowed.last_lapse());
        last_lapse.max(self.tally.end).max(self.turns.expires)
    }

    pub(super) fn last_serial(&self, instance: &str, asked: &CounterRequest, now: u64) -> u64 {
        let leases = if asked.spending.is_some() { &self.reserved } else { &self.borrowed };
        leases.last_serial(instance, now)
    }

    pub(super) fn lease(
        &mut self,
        instance: &str,
        serial: u64,
        asked: &CounterRequest,
        now: u64,
    ) -> Option<CounterReply> {
        self.borrowed.drop_lapsed(now);
        let Some(spending) = &asked.spending else {
            let mut reply = self.borrowed.remove(instance, asked.is_ranked);
            let reserved = if now < self.tally.end { self.tally.count.reserved } else { 0 };
            reply.granted = grant(asked, add(reserved, add(reply.held, asked.held)));
            let held = add(asked.held, reply.granted);
            self.borrowed.insert(instance, serial, held, asked, now);
            reply.held = add(reply.held, held);
            return Some(CounterReply { borrowed: reply.held, ..reply });
        };
        if !(spending.start..cap(spending.end)).contains(&now) {
            return None;
        }
        let before = self.tally.figures(instance);
        if self.tally.renew(spending, now) {
            self.reserved = Leases::default();
        }
        if spending.set_used.is_some() {
            self.borrowed = Leases::default();
        }
        self.reserved.drop_lapsed(now);
        let mut reply = self.reserved.remove(instance, asked.is_ranked);
        let kept = cap(asked.held.min(spending.taken));
        reply.held = add(reply.held, kept);
        reply.borrowed = self.borrowed.held();

        self.tally.settle(instance, spending, reply.held, now);
        reply.restoring = self.tally.is_restoring(now);
        if !reply.restoring {
            reply.granted = grant(asked, add(self.tally.count.reserved, reply.borrowed));
        }
        self.tally.reserve(instance, reply.granted, spending);
        if self.tally.figures(instance) != before {
            self.tally.count.version = add(self.tally.count.version, 1);
        }
        self.reserved.insert(instance, serial, add(kept, reply.granted), asked, now);
        Some(CounterReply { held: add(reply.held, reply.granted), count: self.count(), ..reply })
    }
}

fn grant(asked: &CounterRequest, in_use: u64) -> u64 {
    let offer = asked.want.min(asked.ceiling.map_or(MAX_EXACT, cap).saturating_sub(in_use));
    if offer < cap(asked.least) { 0 } else { offer }
}
