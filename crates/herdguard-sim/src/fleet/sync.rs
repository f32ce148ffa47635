//! Carries each instance's syncs to a ledger, as the driver does to a store.

use std::time::Duration;

use herdguard_core::StoreParams;
use herdguard_core::ledger::micros;
use herdguard_core::sync::{FleetState, News, SyncReply, SyncRequest};

use super::timers::{Owner, Ticket, wakes_at};
use super::{CALENDAR, Fleet, START, World};

const ROUND_TRIP: Duration = Duration::from_millis(1);

pub(super) struct SyncState {
    name: String,
    ledger: usize,
    ticket: Ticket,
    under_way: Option<(SyncRequest, Option<SyncReply>)>,
}

/// No instance joins or leaves, so each knows its place from the start.
pub(super) fn fleet_state(params: StoreParams, instance: usize) -> FleetState {
    let mut fleet = FleetState { hears_news: params.shared, ..FleetState::assumed(params) };
    fleet.position.rank = instance as u32 % fleet.size;
    fleet
}

impl SyncState {
    pub fn new(instance: usize, shared: bool) -> Self {
        let (name, ledger) = (format!("{instance:04}"), if shared { 0 } else { instance });
        Self { name, ledger, ticket: Ticket::default(), under_way: None }
    }
}

impl<W: World> Fleet<W> {
    pub(super) fn plan_sync(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        if let Some(sync) = instance.sync.as_mut().filter(|sync| sync.under_way.is_none()) {
            let due = instance.core.sync_due();
            let at = if due <= self.now { self.now } else { wakes_at(due) };
            sync.ticket = self.timers.set(at, Owner::SyncState(index as u32));
        }
    }

    pub(super) fn move_link(&mut self, index: usize, ticket: Ticket) {
        let instance = &mut self.instances[index];
        let Some(sync) = instance.sync.as_mut().filter(|sync| sync.ticket == ticket) else {
            return;
        };
        let mut pushed = None;
        match sync.under_way.take() {
            None => {
                let request = instance.core.sync_request(false, self.now);
                let ledger = &mut self.ledgers[sync.ledger];
                let clock = micros(CALENDAR + self.now.since(START));
                let before = ledger.head.latest;
                let reply = ledger.apply(&sync.name, &request, clock);
                pushed = Some(ledger.news_since(before)).filter(|news| !news.facts.is_empty());
                sync.under_way = Some((request, reply));
                sync.ticket =
                    self.timers.set(self.now + ROUND_TRIP, Owner::SyncState(index as u32));
            }
            Some((request, Some(reply))) => instance.core.on_sync_reply(&request, &reply, self.now),
            Some((_, None)) => instance.core.on_sync_error(self.now),
        }
        self.follow_up(index, None);
        self.plan_sync(index);
        if let Some(news) = pushed.filter(|_| self.ledgers.len() < self.instances.len()) {
            self.push(&news);
        }
    }

    fn push(&mut self, news: &News) {
        for index in 0..self.instances.len() {
            self.steer(index, |core, now| core.on_news(news, now));
        }
    }
}
