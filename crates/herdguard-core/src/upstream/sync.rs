//! The upstream's side of a sync with its store.
//!
//! A driver waits for [`Upstream::sync_due`], sends the [`Upstream::sync_request`], and gives the
//! result to [`Upstream::on_sync_reply`] or [`Upstream::on_sync_error`], one sync at a time. It
//! also passes on what the store pushes, and each change in the [`FleetState`].

use std::time::Duration;

use super::Upstream;
use super::adapt::fleet_of;
use super::routes::Route;
use crate::call::{EventKind, Label};
use crate::limits::Limiter;
use crate::policy::RouteId;
use crate::sync::{
    Envelope, Exchange, FleetState, IDLE_SYNC_INTERVAL, Notice, Presence, SETTLE_TIME, StoreHealth,
    SyncReply, SyncRequest, When,
};
use crate::time::{Time, times};

/// A sync that is granted this much of a rate does not count against a large fleet's pace. There can
/// be only so many of those, and an instance that carries much of the load needs them.
const LARGE_GRANT: Duration = Duration::from_millis(2);

/// The most notices of hosts' breakers in one sync.
const HOST_POSTS: usize = 200;

impl Upstream {
    /// After a sync with `leaving`: whether there are more labels with leases to give back.
    pub fn has_more_to_return(&self, now: Time) -> bool {
        self.allowances.next_sync() <= now
    }

    pub fn sync_due(&self) -> Time {
        self.store.due()
    }

    /// Whether calls have begun since the last sync, or wait for the next.
    pub fn is_sync_for_calls(&self) -> bool {
        self.store.has_calls || self.load().waiting > 0
    }

    /// Whether the next sync has come forward since this was last called.
    pub fn take_sync_wakeup(&mut self) -> bool {
        self.store.take_wakeup()
    }

    pub fn set_fleet(&mut self, fleet: FleetState, now: Time) {
        let store = &mut self.store;
        let before = std::mem::replace(&mut store.fleet, fleet);
        if (before.epoch, before.is_shared) != (fleet.epoch, fleet.is_shared) {
            store.sync_in_full(now);
        }
        if fleet.is_shared && !store.is_shared {
            self.set_shared(true, now);
        } else if before.position != fleet.position && (store.settling || store.is_down()) {
            self.use_shares(now);
            self.store.sync_by(now);
        }
    }

    fn set_shared(&mut self, is_shared: bool, now: Time) {
        self.store.is_shared = is_shared;
        for limiter in self.routes.limiters(&mut self.limiter).chain(self.allowances.limiters()) {
            limiter.set_shared(now, &self.store);
        }
    }

    fn use_shares(&mut self, last_grant: Time) {
        for limiter in self.routes.limiters(&mut self.limiter).chain(self.allowances.limiters()) {
            limiter.use_shares(last_grant, &self.store);
        }
    }

    /// `leaving` gives every lease back, for a clean stop.
    pub fn sync_request(&mut self, leaving: bool, now: Time) -> SyncRequest {
        let store = &mut self.store;
        store.begin_sync(leaving, now);
        let presence = match (store.is_shared, store.is_down()) {
            (false, _) => Presence::Unnoted,
            (true, false) => Presence::Steady,
            (true, true) => Presence::Returning,
        };
        let mut request = SyncRequest { serial: store.serial, presence, ..Default::default() };
        request.counters.extend(store.busy_request());
        if let Some(paused) = store.set_pause {
            request.facts.push(Envelope::manual_pause(paused, When::ALWAYS));
        } else if store.is_full && store.pause.version > 0 {
            let if_lost = When::Below(store.pause.version);
            request.facts.push(Envelope::manual_pause(store.pause.paused, if_lost));
        }
        self.pauses.add_to_request(&mut request, store);

        let limiters = self.routes.limiters(&mut self.limiter);
        let awaiting_rate = limiters.map(|limiter| limiter.rate_queue.len()).sum();
        let mut posts = Vec::new();
        for limiter in self.routes.limiters(&mut self.limiter) {
            let own = limiter.add_to_request(&mut request, awaiting_rate, now, store);
            posts.extend(own.into_iter().map(|post| ((limiter.route(), Label::NONE), post)));
        }
        let of_labels = self.allowances.add_to_request(&mut request, now, store);
        posts.extend(of_labels.into_iter().map(|post| ((RouteId::NONE, Label::NONE), post)));
        self.routes.on_spend_requested();
        if let Some(clock) = store.clock.filter(|_| !store.is_down()) {
            let mut take_posts = |route: &mut Route| {
                let key = route.key();
                if !route.host.is_none() && posts.len() >= HOST_POSTS {
                    return;
                }
                let reports = route.adaptive.take_posts(fleet_of(store), now);
                posts.extend(reports.into_iter().map(|post| (key, post)));
                let Some((breakers, cx)) = route.breakers_at(now) else { return };
                posts.extend(breakers.take_posts(store, cx).into_iter().map(|post| (key, post)));
            };
            self.routes.iter_mut().for_each(&mut take_posts);
            self.hosts.visit_watched(now, take_posts);
            for (route, post) in posts {
                self.notices.write(&mut request, route, &post, clock);
            }
        }
        self.notices.add_to_request(&mut request, store);
        request
    }

    pub fn on_sync_reply(&mut self, request: &SyncRequest, reply: &SyncReply, now: Time) {
        let (exchange, previous_health) = (Exchange { request, reply }, self.store.health);
        let mut grants = request.turns.iter().zip(&reply.turns);
        let is_free = grants.any(|(asked, got)| times(asked.spacing, got.granted) >= LARGE_GRANT);
        self.store.on_sync_reply(exchange, is_free, now);
        if let StoreHealth::Down { since } = previous_health {
            self.outbox.emit(now, RouteId::NONE, EventKind::StoreUp { outage: now.since(since) });
        }
        self.take_leases(exchange, matches!(previous_health, StoreHealth::Down { .. }), now);
        self.take_written(exchange, now);

        if self.notices.on_sync_reply(request.cursor.unwrap_or_default(), &reply.news)
            && !self.store.is_full
        {
            self.store.sync_in_full(now);
        }
        let has_unsent = self.notices.has_pending() || self.pauses.has_unconfirmed();
        if !self.hear_news(&reply.news, now) || reply.news.has_more || has_unsent {
            self.store.sync_by(now);
        }
        if !reply.news.has_more {
            self.follow_fleet(now);
            self.notices.has_caught_up = true;
        }
        if self.store.is_full && self.store.was_alone && !self.store.fleet.is_shared {
            self.set_shared(false, now);
        }
        self.plan_next_sync(now);
        self.wake_calls_awaiting_store();
    }

    /// The sync failed, or took longer than the store's timeout.
    pub fn on_sync_error(&mut self, now: Time) {
        let was_down = self.store.is_down();
        let interval = self.store.on_sync_error(now);
        if !was_down {
            self.outbox.emit(now, RouteId::NONE, EventKind::StoreDown);
            self.use_shares(self.store.requested_at);
            self.outbox.wakeups.extend(self.allowances.iter().flat_map(Limiter::queue_heads));
            self.routes.iter_mut().for_each(|route| route.breakers.on_store_down());
            self.hosts.visit_watched(now, |host| host.breakers.on_store_down());
        }
        self.routes.on_sync_error();
        self.notices.on_sync_error();
        let retry_at = self.store.requested_at + self.jitter.between(interval / 2, interval);
        self.store.force_sync_by(retry_at.max(now));
        self.wake_calls_awaiting_store();
    }

    fn take_leases(&mut self, exchange: Exchange, was_down: bool, now: Time) {
        // While the fleet settles, even an instance that never lost the store keeps to its share.
        let was_on_share = self.store.settling || was_down;
        self.store.settling = self.store.is_shared && exchange.reply.resume_at > exchange.reply.now;
        if self.store.settling && !was_on_share {
            self.use_shares(now);
        }
        for limiter in self.routes.limiters(&mut self.limiter) {
            for (limit, units) in limiter.on_sync_reply(exchange, now, &self.store) {
                self.outbox.emit(now, limit.route(), EventKind::Drift { limit, units });
            }
        }
        self.routes.on_spend_confirmed();
        for slot in self.allowances.on_sync_reply(exchange, was_down, now, &mut self.store) {
            self.outbox
                .wakeups
                .extend(self.allowances.get(slot).into_iter().flat_map(Limiter::queue_heads));
        }
        if was_on_share && !self.store.settling {
            self.allowances.on_settled(now, &self.store);
        }
    }

    /// Takes the answers to the writes that ask for one: a manual pause, and a claim to probe.
    fn take_written(&mut self, exchange: Exchange, now: Time) {
        for fact in exchange.facts().filter_map(|(_, written)| written.fact.as_ref()) {
            let Some((envelope, _)) = Envelope::read(fact) else { continue };
            match envelope.notice {
                Notice::Paused(paused) => {
                    self.on_manual_pause(paused, fact.version, now);
                    self.store.set_pause.take_if(|set| *set == paused);
                }
                Notice::PausedFor(pause) => self.pauses.hear(&pause, fact.version, true),
                Notice::Probe { lanes, .. } => {
                    let host = self.hosts.get_mut((envelope.route, envelope.host));
                    if let Some(route) = host.or_else(|| self.routes.get_mut(envelope.route)) {
                        route
                            .breakers
                            .on_probe_claim(lanes, envelope.author == self.notices.author);
                    }
                }
                _ => {}
            }
        }
    }

    /// Lets the breakers and the learned limits act on what has been heard.
    pub(super) fn follow_fleet(&mut self, now: Time) {
        let mut follow = |route: &mut Route| {
            if let Some((breakers, cx)) = route.breakers_at(now) {
                breakers.follow_fleet(&self.store, cx);
                route.on_breaker_change(None, now, &mut self.outbox, &mut self.store);
            }
            route.adapt(None, now, &mut self.outbox, &mut self.store);
        };
        self.routes.iter_mut().for_each(&mut follow);
        self.hosts.visit_watched(now, follow);
    }

    fn plan_next_sync(&mut self, now: Time) {
        if self.store.must_poll() {
            let interval = self.jitter.between(IDLE_SYNC_INTERVAL / 5 * 4, IDLE_SYNC_INTERVAL);
            self.store.sync_at_pace(now + interval);
        }
        // Only a reply ends the settling, and an idle upstream would have none.
        if self.store.settling {
            self.store.sync_at_pace(now + SETTLE_TIME);
        }
        for limiter in self.routes.limiters(&mut self.limiter) {
            limiter.plan_sync(now, &mut self.store);
        }
        self.store.sync_by(self.allowances.next_sync());
    }

    fn wake_calls_awaiting_store(&mut self) {
        self.outbox.wakeups.extend(self.store.queue.iter());
        for limiter in self.routes.limiters(&mut self.limiter) {
            self.outbox.wakeups.extend(limiter.queue_heads());
        }
    }
}
