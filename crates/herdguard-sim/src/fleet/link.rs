//! Carries each instance's exchanges to a ledger, as the driver's link does to a store.

use std::time::Duration;

use herdguard_core::exchange::{Ask, Reply};
use herdguard_core::ledger::micros;

use super::timers::{Owner, Ticket, wakes_at};
use super::{Fleet, START, World};

const ROUND_TRIP: Duration = Duration::from_millis(1);

/// The store's clock at the start: 2026-03-10 12:00 UTC, which is far from a month's end.
const CALENDAR: Duration = Duration::from_secs(1_773_144_000);

pub(super) struct Link {
    name: String,
    ledger: usize,
    ticket: Ticket,
    under_way: Option<(Ask, Option<Reply>)>,
}

impl Link {
    pub fn new(instance: usize, shared: bool) -> Self {
        let (name, ledger) = (format!("{instance:04}"), if shared { 0 } else { instance });
        Self { name, ledger, ticket: Ticket::default(), under_way: None }
    }
}

impl<W: World> Fleet<W> {
    pub(super) fn plan_exchange(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        if let Some(link) = instance.link.as_mut().filter(|link| link.under_way.is_none()) {
            let due = instance.core.exchange_due();
            let at = if due <= self.now { self.now } else { wakes_at(due) };
            link.ticket = self.timers.set(at, Owner::Link(index as u32));
        }
    }

    pub(super) fn move_link(&mut self, index: usize, ticket: Ticket) {
        let instance = &mut self.instances[index];
        let Some(link) = instance.link.as_mut().filter(|link| link.ticket == ticket) else {
            return;
        };
        match link.under_way.take() {
            None => {
                let ask = instance.core.ask(false, self.now);
                let ledger = &mut self.ledgers[link.ledger];
                let clock = micros(CALENDAR + self.now.since(START));
                let reply = ledger.apply(&link.name, &ask, clock);
                link.under_way = Some((ask, reply));
                link.ticket = self.timers.set(self.now + ROUND_TRIP, Owner::Link(index as u32));
            }
            Some((ask, Some(reply))) => instance.core.absorb(&ask, &reply, self.now),
            Some((_, None)) => instance.core.miss(self.now),
        }
        self.follow_up(index, None);
        self.plan_exchange(index);
    }
}
