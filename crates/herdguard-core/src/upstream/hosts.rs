//! On an upstream of many hosts, each host has a copy of its route's health: breakers, a retry
//! budget, the loop guard and pauses. One that is well is soon forgotten.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::outbox::Outbox;
use super::routes::{Route, Routes};
use crate::call::{Event, EventKind, Label, LaneSet};
use crate::jitter::Jitter;
use crate::policy::{Limits, MAX_PAUSE, RouteId, UpstreamPolicy};
use crate::sync::StoreConnection;
use crate::time::Time;

/// Hosts that are well are kept while there are no more than this, and for no longer than this.
const MAX_WELL: usize = 1000;
const MAX_IDLE: Duration = Duration::from_secs(60);

/// Hosts that have failed are kept up to this number, and until any pause on them would be over.
const MAX_TROUBLED: usize = 10_000;
const MAX_TROUBLED_IDLE: Duration = MAX_PAUSE;

/// After a failure or news of one, a host takes part in syncs for this long.
const WATCH_TIME: Duration = Duration::from_secs(60);

pub(super) type HostKey = (RouteId, Label);

#[derive(Debug, Default)]
pub(super) struct Hosts {
    /// The default limit on unanswered attempts, which each host has to itself. `None` for an
    /// upstream of one host.
    limits: Option<Limits>,
    states: BTreeMap<HostKey, Box<Route>>,
    /// Those that may have something to tell the store, or to do on its news.
    watched: BTreeSet<HostKey>,
    /// The number of hosts at which some are next dropped.
    sweep_at: usize,
}

impl Hosts {
    pub fn configure(
        &mut self,
        policy: &UpstreamPolicy,
        routes: &Routes,
        now: Time,
        store: &StoreConnection,
    ) {
        let limits = Limits { max_unanswered: policy.limits.max_unanswered, ..Limits::default() };
        for (&(route, _), host) in &mut self.states {
            host.follow(routes.for_call(route), &limits, now, store);
        }
        self.limits = policy.has_many_hosts.then_some(limits);
    }

    pub fn are_many(&self) -> bool {
        self.limits.is_some()
    }

    /// Finds the host's state on a route, or makes it.
    pub fn open(
        &mut self,
        (route, host): (&Route, Label),
        now: Time,
        store: &StoreConnection,
        (jitter, outbox): (&mut Jitter, &mut Outbox),
    ) -> &mut Route {
        if self.states.len() >= self.sweep_at {
            self.sweep(now, outbox);
        }
        let state = self.states.entry((route.id, host)).or_insert_with(|| {
            let mut state = Box::new(route.for_host(host, jitter));
            state.follow(route, self.limits.as_ref().unwrap_or(&Limits::default()), now, store);
            if let Some((breakers, cx)) = state.breakers_at(now) {
                breakers.follow_fleet(store, cx);
            }
            state
        });
        state.used_at = now;
        state
    }

    pub fn get(&self, key: HostKey) -> Option<&Route> {
        self.states.get(&key).map(|state| &**state)
    }

    pub fn get_mut(&mut self, key: HostKey) -> Option<&mut Route> {
        self.states.get_mut(&key).map(|state| &mut **state)
    }

    /// To be called after anything that may have troubled the host.
    pub fn watch_if_troubled(&mut self, key: HostKey, now: Time) {
        if self.get(key).is_some_and(|state| state.is_troubled(WATCH_TIME, now)) {
            self.watched.insert(key);
        }
    }

    /// Visits the watched ones, and stops watching those that have calmed down.
    pub fn visit_watched(&mut self, now: Time, mut visit: impl FnMut(&mut Route)) {
        self.watched.retain(|key| {
            self.states.get_mut(key).is_some_and(|state| {
                visit(state);
                state.is_troubled(WATCH_TIME, now)
            })
        });
    }

    pub fn on_route(&mut self, route: RouteId) -> impl Iterator<Item = &mut Route> {
        let all = (route, Label::NONE)..=(route, Label(u64::MAX));
        self.states.range_mut(all).map(|(_, state)| &mut **state)
    }

    /// Drops the hosts with no calls that have been idle too long, and the oldest of too many.
    pub fn sweep(&mut self, now: Time, outbox: &mut Outbox) {
        let is_troubled = |state: &Route| state.is_troubled(MAX_TROUBLED_IDLE, now);
        let oldest_kept = |troubled: bool, most: usize, longest: Duration| {
            let alike = self.states.values().filter(|state| is_troubled(state) == troubled);
            let mut times: Vec<_> = alike.map(|state| state.used_at).collect();
            let surplus = times.len().checked_sub(most + 1);
            let last_dropped = surplus.map(|surplus| *times.select_nth_unstable(surplus).1);
            last_dropped
                .map_or(now - longest, |at| (at + Duration::from_nanos(1)).max(now - longest))
        };
        let well = oldest_kept(false, MAX_WELL, MAX_IDLE);
        let troubled = oldest_kept(true, MAX_TROUBLED, MAX_TROUBLED_IDLE);
        self.states.retain(|&(route, host), state| {
            let is_kept = state.has_calls()
                || state.used_at >= if is_troubled(state) { troubled } else { well };
            if !is_kept && state.breakers.count_open() > 0 {
                let outage = now.since(state.used_at);
                let kind = EventKind::BreakerClosed { lanes: LaneSet::ALL, outage };
                outbox.events.push(Event { at: now, route, host, request: None, lane: None, kind });
            }
            is_kept
        });
        self.sweep_at = self.states.len() + (self.states.len() / 4).max(MAX_WELL / 4);
    }
}
