//! The leases of one kind on one counter.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{add, cap, micros};
use crate::sync::{CounterReply, CounterRequest};

/// By instance. A lease that holds nothing is kept for its serial.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leases(BTreeMap<String, Lease>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Lease {
    serial: u64,
    held: u64,
    is_short: bool,
    from: u64,
    lasts: u64,
}

impl Lease {
    fn lapses(&self) -> u64 {
        add(self.from, self.lasts)
    }
}

impl Leases {
    /// A serial lapses with its lease, so an instance that starts counting again gets back in.
    pub fn last_serial(&self, instance: &str, now: u64) -> u64 {
        self.0.get(instance).filter(|lease| now < lease.lapses()).map_or(0, |lease| lease.serial)
    }

    pub fn last_lapse(&self) -> u64 {
        self.0.values().map(Lease::lapses).max().unwrap_or(0)
    }

    pub fn drop_lapsed(&mut self, now: u64) {
        self.0.retain(|_, lease| {
            // A clock that was set back must not keep a dead instance's lease until it catches up.
            lease.from = lease.from.min(now);
            now < lease.lapses()
        });
    }

    pub fn held(&self) -> u64 {
        self.0.values().fold(0, |sum, lease| add(sum, lease.held))
    }

    /// Takes the instance's lease out, and says what the others have.
    pub fn remove(&mut self, instance: &str, is_ranked: bool) -> CounterReply {
        self.0.remove(instance);
        let mut reply = CounterReply { held: self.held(), ..CounterReply::default() };
        for (id, lease) in self.0.iter().filter(|(_, lease)| lease.held > 0 || lease.is_short) {
            reply.others += 1;
            reply.others_short += u32::from(lease.is_short);
            reply.rank += u32::from(is_ranked && id.as_str() < instance);
        }
        reply
    }

    pub fn insert(&mut self, id: &str, serial: u64, held: u64, asked: &CounterRequest, now: u64) {
        let (is_short, lasts) = (held < cap(asked.need), micros(asked.lasts));
        if lasts > 0 {
            self.0.insert(id.to_owned(), Lease { serial, held, is_short, from: now, lasts });
        }
    }
}
