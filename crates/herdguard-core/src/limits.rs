//! The concurrency, rate and quota limits of one upstream or one route.

use std::time::Duration;

use crate::call::CallId;
use crate::exchange::{Ask, FleetAsk, FleetReply, MeterAsk, Reply};
use crate::line::Line;
use crate::link::{Link, StoreClock};
use crate::policy::{Limits, Per, RateLimit};
use crate::quota::lease::Lease;
use crate::rate::Meter;
use crate::slots::{Demand, Slots};
use crate::time::Time;
use crate::turns::{HORIZON, Turn, Turns};

#[derive(Debug, Default)]
pub(crate) struct Limiter {
    /// The route's name, or nothing for the upstream. The store's ids begin with it.
    scope: String,
    pub slots: Slots,
    rates: Vec<Rate>,
    pub rate_line: Line,
    pub leases: Vec<Lease>,
}

#[derive(Debug)]
struct Rate {
    /// It leaves the count out, so that instances agree on it while a new count rolls out.
    id: String,
    limit: RateLimit,
    alone: Meter,
    /// In a fleet, these take the place of `alone`.
    turns: Option<Turns>,
    /// The same limit again, applied once a connection is ready. Slow handshakes would otherwise
    /// bunch up attempts that were admitted evenly.
    departures: Meter,
    /// When the burst is whole again, as a store that is not shared has it. `None` until read.
    stored: Option<Time>,
}

/// When the rate lets a call leave.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Readiness {
    pub at: Time,
    /// `at` is a turn that the store granted, which is wasted if no call waits for it.
    pub granted: bool,
    /// If set, `at` is only the earliest, and the store is worth asking from this time on.
    pub ask_at: Option<Time>,
}

impl Limiter {
    pub fn named(scope: &str) -> Self {
        Self { scope: scope.to_owned(), ..Self::default() }
    }

    pub fn name(&self) -> &str {
        &self.scope
    }

    /// Keeps what has been spent, wherever the new limits have a counterpart of an old one.
    pub fn configure(&mut self, limits: &Limits, now: Time, link: &Link) {
        self.slots.set_limit(limits.concurrency, link.terms.shared);
        if link.is_down() {
            self.slots.share_among(link.seat.size);
        }
        let mut old = std::mem::take(&mut self.rates);
        for limit in &limits.rates {
            let twins = self.rates.iter().filter(|rate| rate.limit.limit.per == limit.limit.per);
            let id = format!("{}/{}ms/{}", self.scope, limit.limit.per.as_millis(), twins.count());
            let before = old.iter().position(|rate| rate.id == id).map(|n| old.swap_remove(n));
            self.rates.push(match before {
                Some(rate) if rate.limit == *limit => rate,
                before => Rate::new(id, limit, before, now, link),
            });
        }
        for lease in &mut self.leases {
            let quota = limits.quotas.iter().find(|quota| quota.per == lease.quota.per);
            lease.reconfigure(quota, now, link.clock);
        }
        for quota in &limits.quotas {
            if self.leases.iter().all(|lease| lease.quota.per != quota.per) {
                self.leases.push(Lease::new(quota));
            }
        }
    }

    /// Whether it has a limit that a call can queue for. Most routes have none.
    pub fn has_queues(&self) -> bool {
        self.slots.is_limited() || !self.rates.is_empty()
    }

    pub fn lease(&mut self, per: Per) -> Option<&mut Lease> {
        self.leases.iter_mut().find(|lease| lease.quota.per == per && !lease.retired)
    }

    /// After the older calls that wait.
    pub fn rate_readiness(&mut self, call: CallId, now: Time) -> Readiness {
        let ahead = self.rate_line.ahead_of(call);
        let mut ready = Readiness { at: now, granted: false, ask_at: None };
        for Rate { alone, turns, .. } in &mut self.rates {
            let (at, granted) = match turns.as_mut().map(|turns| (turns.turn(now, ahead), turns)) {
                None => (alone.ready_at(now, ahead), false),
                Some((Turn::Granted(at), _)) => (at, true),
                Some((Turn::Share(at), _)) => (at, false),
                Some((Turn::Unknown(at), turns)) => {
                    ready.ask_at = ready.ask_at.max(Some(turns.worth_asking_at()));
                    (at, false)
                }
            };
            if at > ready.at {
                (ready.at, ready.granted) = (at, granted);
            }
        }
        ready
    }

    /// Returns whether a lease has run low.
    pub fn take(&mut self, cost: u64, now: Time) -> bool {
        self.slots.take();
        for rate in &mut self.rates {
            match &mut rate.turns {
                Some(turns) => turns.take(),
                None => rate.alone.take(now),
            }
        }
        self.leases.iter_mut().fold(false, |low, lease| lease.spend(cost, now) | low)
    }

    pub fn departure_at(&self, now: Time) -> Time {
        self.rates.iter().map(|rate| rate.departures.ready_at(now, 0)).max().unwrap_or(now)
    }

    pub fn book_departure(&mut self, at: Time) {
        self.rates.iter_mut().for_each(|rate| rate.departures.take(at));
    }

    /// Adds this limiter's part, and returns how soon it wants to ask again.
    pub fn ask(
        &mut self,
        ask: &mut Ask,
        awaiting_turns: usize,
        now: Time,
        link: &Link,
    ) -> Option<Duration> {
        for lease in &mut self.leases {
            let id = quota_id(&self.scope, lease);
            ask.quotas.extend(lease.ask(id, ask.leaving, now, link));
        }
        let fleet = ask.fleet.as_mut()?;
        let coming = if self.scope.is_empty() { link.line.len() } else { 0 };
        let demand = Demand { coming, awaiting_turns };
        fleet.slots.extend(self.slots.ask(self.scope.clone(), demand, link.is_down()));

        // Turns from one limit would lapse while the calls wait for a slower one.
        let turns = self.rates.iter().filter_map(|rate| rate.turns.as_ref());
        let all_near = turns.map(Turns::worth_asking_at).all(|at| at <= now + HORIZON / 2);
        let waiting = if all_near && !ask.leaving { self.rate_line.len() } else { 0 };
        let beats = self.rates.iter_mut().filter_map(|rate| {
            let (ask, beat) = rate.turns.as_mut()?.ask(rate.id.clone(), waiting, now, link);
            fleet.rates.push(ask);
            beat
        });
        beats.min()
    }

    /// Takes this limiter's part of a reply, and returns the drift that it found.
    pub fn absorb_quotas(
        &mut self,
        ask: &Ask,
        reply: &Reply,
        now: Time,
        link: &Link,
    ) -> Vec<(Per, u64)> {
        let mut drifts = Vec::new();
        for lease in &mut self.leases {
            let id = quota_id(&self.scope, lease);
            let found = ask.quotas.iter().zip(&reply.quotas).find(|(ask, _)| ask.id == id);
            if let Some((ask, Some(reply))) = found {
                drifts.push((lease.quota.per, lease.absorb(ask, reply, now, link)));
            }
            link.clock.into_iter().for_each(|clock| lease.set_clock(now, clock));
        }
        drifts.retain(|&(_, units)| units > 0);
        drifts
    }

    pub fn ask_meters(&self, now: Time) -> impl Iterator<Item = MeterAsk> {
        self.rates.iter().filter_map(move |rate| rate.ask(now))
    }

    pub fn absorb_meters(&mut self, ask: &Ask, reply: &Reply, now: Time, link: &Link) {
        for (ask, &refill) in ask.meters.iter().zip(&reply.meters) {
            if let Some(rate) = self.rates.iter_mut().find(|rate| rate.id == ask.id) {
                rate.absorb(ask, refill, link.asked, now);
            }
        }
    }

    pub fn has_rate(&self) -> bool {
        !self.rates.is_empty()
    }

    /// Whether a restart now would give back some of a burst.
    pub fn has_unstored_rate(&self, now: Time) -> bool {
        self.rates.iter().any(|rate| rate.is_unstored(now))
    }

    pub fn absorb_fleet(&mut self, ask: &FleetAsk, reply: &FleetReply, clock: StoreClock) {
        let resume_at = reply.resume_at;
        let mut slots = ask.slots.iter().zip(&reply.slots);
        if let Some((ask, &leased)) = slots.find(|(ask, _)| ask.id == self.scope) {
            self.slots.absorb(ask, leased);
        }
        for rate in &mut self.rates {
            let found = ask.rates.iter().zip(&reply.rates).find(|(ask, _)| ask.id == rate.id);
            if let Some((turns, (ask, reply))) = rate.turns.as_mut().zip(found) {
                turns.absorb(ask, reply, resume_at, clock);
            }
        }
    }

    pub fn start_shares(&mut self, last_grant: Time, link: &Link) {
        self.slots.share_among(link.seat.size);
        let turns = self.rates.iter_mut().filter_map(|rate| rate.turns.as_mut());
        turns.for_each(|turns| turns.share_from(last_grant, link));
    }

    /// The calls that a reply may have let through. The rest follow as these leave.
    pub fn heads(&self) -> impl Iterator<Item = CallId> {
        self.slots.line.head().into_iter().chain(self.rate_line.head())
    }
}

fn quota_id(scope: &str, lease: &Lease) -> String {
    format!("{scope}/{}", lease.quota.per.name())
}

impl Rate {
    fn new(id: String, limit: &RateLimit, before: Option<Self>, now: Time, link: &Link) -> Self {
        let mut alone = Meter::new(limit);
        if let Some(before) = &before {
            alone.inherit(&before.alone, now);
        }
        let mut turns = link.terms.shared.then(|| Turns::new(limit));
        if let Some(turns) = turns.as_mut().filter(|_| link.is_down()) {
            turns.share_from(now, link);
        }
        // What the store has was under the old limit, and is to be written over.
        let stored = before.and_then(|before| before.stored).map(|_| Time::ZERO);
        Self { id, limit: *limit, alone, turns, departures: Meter::new(limit), stored }
    }

    fn full_at(&self) -> Time {
        self.alone.full_at().max(self.departures.full_at())
    }

    fn is_unstored(&self, now: Time) -> bool {
        self.stored.is_some_and(|stored| self.full_at() > stored.max(now))
    }

    /// The store is read once, and from then on only told of what it lacks.
    fn ask(&self, now: Time) -> Option<MeterAsk> {
        let refill = self.is_unstored(now).then(|| self.full_at().since(now));
        let longest = self.alone.longest_refill();
        (refill.is_some() || self.stored.is_none()).then(|| MeterAsk {
            id: self.id.clone(),
            refill,
            longest,
        })
    }

    fn absorb(&mut self, ask: &MeterAsk, refill: Duration, asked: Time, now: Time) {
        match (self.stored, ask.refill) {
            (None, _) => {
                self.alone.carry_over(refill, now);
                self.departures.carry_over(refill, now);
                self.stored = Some(now + refill);
            }
            // A reload since the ask may have cut the meter short.
            (Some(_), Some(told)) => self.stored = Some(self.full_at().min(asked + told)),
            (Some(_), None) => {}
        }
    }
}
