//! What is due next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use herdguard_core::Time;

const MILLISECOND: u64 = 1_000_000;

/// The span of one batch of timers, in nanoseconds: about 17 ms.
const BATCH: u64 = 1 << 24;

type Timer = Reverse<(Time, Ticket, Owner)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Request(u32),
    SyncState(u32),
}

/// An owner keeps its latest ticket, which is how its earlier timers are cancelled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// Timers that are due together fire in the order in which they were set.
#[derive(Default)]
pub(super) struct Timers {
    /// Only the batches up to `sorted_to` are kept in order. One heap of all the timers of a
    /// collapse is too large for the processor's cache.
    heap: BinaryHeap<Timer>,
    sorted_to: u64,
    later: BTreeMap<u64, Vec<Timer>>,
    issued: u64,
}

impl Timers {
    pub fn set(&mut self, at: Time, owner: Owner) -> Ticket {
        self.issued += 1;
        let (timer, batch) = (Reverse((at, Ticket(self.issued), owner)), at.as_nanos() / BATCH);
        if batch <= self.sorted_to {
            self.heap.push(timer);
        } else if at < Time::NEVER {
            self.later.entry(batch).or_default().push(timer);
        }
        Ticket(self.issued)
    }

    pub fn next_at(&mut self) -> Time {
        if self.heap.is_empty()
            && let Some((batch, timers)) = self.later.pop_first()
        {
            self.sorted_to = batch;
            self.heap.extend(timers);
        }
        self.heap.peek().map_or(Time::NEVER, |timer| timer.0.0)
    }

    /// The timer that `next_at` has just named.
    pub fn pop(&mut self) -> Option<(Ticket, Owner)> {
        self.heap.pop().map(|Reverse((_, ticket, owner))| (ticket, owner))
    }
}

/// When a sleep until `at` ends. The runtime's timers go in whole milliseconds.
pub(super) fn wakes_at(at: Time) -> Time {
    Time::from_nanos(at.as_nanos().div_ceil(MILLISECOND).saturating_mul(MILLISECOND))
}
