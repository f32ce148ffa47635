//! What is due next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use herdguard_core::Time;

const MILLISECOND: u64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Request(u32),
    Link(u32),
}

/// An owner keeps its latest ticket, which is how its earlier timers are cancelled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// Timers that are due together fire in the order in which they were set.
#[derive(Default)]
pub(super) struct Timers {
    heap: BinaryHeap<Reverse<(Time, Ticket, Owner)>>,
    issued: u64,
}

impl Timers {
    pub fn set(&mut self, at: Time, owner: Owner) -> Ticket {
        self.issued += 1;
        if at < Time::NEVER {
            self.heap.push(Reverse((at, Ticket(self.issued), owner)));
        }
        Ticket(self.issued)
    }

    pub fn next_at(&self) -> Time {
        self.heap.peek().map_or(Time::NEVER, |timer| timer.0.0)
    }

    pub fn pop(&mut self) -> Option<(Ticket, Owner)> {
        self.heap.pop().map(|Reverse((_, ticket, owner))| (ticket, owner))
    }
}

/// When a sleep until `at` ends. The runtime's timers go in whole milliseconds.
pub(super) fn wakes_at(at: Time) -> Time {
    Time::from_nanos(at.as_nanos().div_ceil(MILLISECOND).saturating_mul(MILLISECOND))
}
