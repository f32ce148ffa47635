//! The upstream's side of an exchange with its store.
//!
//! A driver waits for [`Upstream::exchange_due`], sends the [`Upstream::ask`], and gives the result
//! to [`Upstream::absorb`] or [`Upstream::miss`], one exchange at a time.

use std::time::Duration;

use super::{Route, Upstream};
use crate::event::{Event, EventKind};
use crate::exchange::{Ask, FleetAsk, FleetReply, Reply};
use crate::limits::Limiter;
use crate::link::{BUSY_BEAT, Health, IDLE_BEAT, Seat, StoreClock};
use crate::route::RouteId;
use crate::time::Time;

/// How soon a store that failed is tried again. It must be well within `SETTLE`.
const RETRY: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(20);

impl Upstream {
    pub fn exchange_due(&self) -> Time {
        self.link.due()
    }

    /// Whether the next exchange has come forward since this was last called.
    pub fn take_nudge(&mut self) -> bool {
        self.link.take_nudge()
    }

    /// `leaving` gives everything back, for a clean stop.
    pub fn ask(&mut self, leaving: bool, now: Time) -> Ask {
        let link = &mut self.link;
        let rates_only = link.begin_exchange(leaving, now);
        let was_down = link.is_down();
        let mut ask = Ask {
            serial: link.serial,
            leaving,
            pause: link.pause,
            set_pause: link.set_pause,
            fleet: link.terms.shared.then(|| FleetAsk { was_down, ..FleetAsk::default() }),
            ..Ask::default()
        };
        if !link.terms.shared {
            for limiter in limiters(&mut self.limiter, &mut self.routes) {
                ask.meters.extend(limiter.ask_meters(now));
            }
        }
        // Asking about a lease can shrink it, which costs a sync now and a call's wait later.
        if rates_only {
            return ask;
        }
        let awaiting_turns =
            limiters(&mut self.limiter, &mut self.routes).map(|l| l.rate_line.len()).sum();
        for limiter in limiters(&mut self.limiter, &mut self.routes) {
            if let Some(beat) = limiter.ask(&mut ask, awaiting_turns, now, link) {
                link.want_by(now + beat);
            }
        }
        if let Some(fleet) = &mut ask.fleet {
            for Route { limiter, breaker, usual, policy, .. } in &mut self.routes {
                let ask = |policy| breaker.ask(limiter.name(), now, usual, policy, link.clock);
                fleet.breakers.extend(policy.breaker.as_ref().map(ask));
            }
            self.notices.fill(fleet, &self.routes, link.clock);
        }
        ask
    }

    pub fn absorb(&mut self, ask: &Ask, reply: &Reply, now: Time) {
        let link = &mut self.link;
        let clock =
            StoreClock { reading: reply.now, heard: now, round_trip: now.since(link.asked) };
        let (health, was_paused) = (link.health, link.is_paused());
        (link.health, link.clock, link.news_from) = (Health::Up, Some(clock), link.asked);
        link.pause = reply.pause;
        link.set_pause.take_if(|paused| Some(*paused) == ask.set_pause);
        if link.is_paused() != was_paused {
            self.emit(now, RouteId(0), EventKind::ManualPause { paused: !was_paused });
        }
        if let Health::Down { since } = health {
            self.emit(now, RouteId(0), EventKind::StoreUp { outage: now.since(since) });
        }
        if let Some((ask, reply)) = ask.fleet.as_ref().zip(reply.fleet.as_ref()) {
            self.absorb_fleet(ask, reply, health, clock);
        }

        let routes = self.routes.iter_mut().map(|route| (route.id, &mut route.limiter));
        for (route, limiter) in routes.chain([(RouteId(0), &mut self.limiter)]) {
            limiter.absorb_meters(ask, reply, now, &self.link);
            for (per, units) in limiter.absorb_quotas(ask, reply, now, &self.link) {
                let kind = EventKind::Drift { per, units };
                self.outbox.events.push(Event { at: now, route, request: None, kind });
            }
        }
        self.plan_next_exchange(ask, now);
        self.wake_for_store();
    }

    fn absorb_fleet(&mut self, ask: &FleetAsk, reply: &FleetReply, was: Health, clock: StoreClock) {
        let (now, link) = (clock.heard, &mut self.link);
        let settling = reply.resume_at > clock.reading;
        let seat = Seat { rank: reply.rank, size: reply.size.max(1) };
        let moved = link.hear_of_fleet(seat, settling, now);
        // An instance that never missed the store must keep to its share as well.
        let joins_in = settling && !link.settling && !matches!(was, Health::Down { .. });
        link.settling = settling;
        for limiter in limiters(&mut self.limiter, &mut self.routes) {
            if joins_in || (settling && moved) {
                limiter.start_shares(now, link);
            }
            limiter.absorb_fleet(ask, reply, clock);
        }
        for route in &mut self.routes {
            let mut breakers = ask.breakers.iter().zip(&reply.breakers);
            let found = breakers.find(|(ask, _)| ask.route == route.limiter.name());
            if let Some((news, policy)) = found.zip(route.policy.breaker.as_ref()) {
                let before = route.breaker.probe_at();
                let change = route.breaker.absorb(news, now, policy, link);
                if route.breaker.probe_at() < before {
                    self.outbox.wakeups.extend(route.breaker.line.iter());
                }
                route.on_breaker_change(change, (route.id, None), now, &mut self.outbox, link);
            }
        }
        self.notices.absorb(reply, &mut self.routes, clock);
    }

    fn plan_next_exchange(&mut self, ask: &Ask, now: Time) {
        let link = &mut self.link;
        if link.terms.shared {
            link.want_by(now + self.jitter.between(IDLE_BEAT / 5 * 4, IDLE_BEAT));
        } else {
            link.keeps_rates = limiters(&mut self.limiter, &mut self.routes).any(|l| l.has_rate());
        }
        for limiter in limiters(&mut self.limiter, &mut self.routes) {
            if limiter.has_unstored_rate(now) {
                link.touch();
            }
            if limiter.slots.has_spare() {
                link.want_by(now + BUSY_BEAT);
            }
            for lease in &limiter.leases {
                // The first exchange tells only the time, which names the period to ask about.
                if lease.is_unread() {
                    link.want_by(if ask.quotas.is_empty() { now } else { now + BUSY_BEAT });
                } else if lease.is_unsettled() {
                    link.want_by(now + IDLE_BEAT);
                }
            }
        }
    }

    /// The exchange failed, or took longer than the store's patience.
    pub fn miss(&mut self, now: Time) {
        // Until the store hears that this instance is on its share, it gives those turns to others.
        let retry = if self.link.is_down() { RETRY } else { FIRST_RETRY };
        if !self.link.is_down() {
            self.link.health = Health::Down { since: now };
            self.emit(now, RouteId(0), EventKind::StoreDown);
            for limiter in limiters(&mut self.limiter, &mut self.routes) {
                limiter.start_shares(self.link.asked, &self.link);
            }
            self.routes.iter_mut().for_each(|route| route.breaker.lose_fleet());
        }
        self.link.put_off(now.max(self.link.asked + self.jitter.between(retry / 2, retry)));
        self.wake_for_store();
    }

    fn wake_for_store(&mut self) {
        self.outbox.wakeups.extend(self.link.line.iter());
        for limiter in limiters(&mut self.limiter, &mut self.routes) {
            self.outbox.wakeups.extend(limiter.heads());
        }
    }
}

pub(super) fn limiters<'a>(
    upstream: &'a mut Limiter,
    routes: &'a mut [Route],
) -> impl Iterator<Item = &'a mut Limiter> {
    // The first route stands for the calls that match none, and has no limits of its own.
    routes.iter_mut().skip(1).map(|route| &mut route.limiter).chain([upstream])
}
