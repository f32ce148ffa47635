//! What one breaker tells the store, and what it makes of the store's news.
//!
//! Each instance's own breaker decides for it. The store adds a record of the outage, which others
//! adopt and which outlasts a restart, and hands out the one probe. An instance that has succeeded
//! since an outage began ignores it, so one with a broken network cannot shut the others off.

use std::time::Duration;

use super::history::Entry;
use super::outage::Outage;
use super::single::{Breaker, Change, State};
use super::{Context, Signal};
use crate::call::{BreakerPermit, LaneSet, Trip};
use crate::sync::{Notice, Post, StoreConnection};
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct FleetView {
    /// Whether the last result that counts was a success, and when the latest success was sent.
    last_succeeded: Option<bool>,
    success_sent: Option<Time>,
    /// The store's record, if it has one and is up.
    outage: Option<SharedOutage>,
    /// The store is up and other instances use it, so they may be probing too.
    is_shared: bool,
    /// An attempt has gone to see whether the store's outage is ours too.
    tested: bool,
    /// News that the breaker has yet to act on.
    pub is_new: bool,
    pub is_restored: bool,
    has_ended: bool,
    /// What the store has yet to be told.
    pub announce: bool,
    recovered: bool,
    pub claim: Claim,
}

#[derive(Debug, Clone, Copy)]
struct SharedOutage {
    since: Time,
    probe_at: Time,
}

/// This instance's claim to the fleet's one probe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Claim {
    #[default]
    None,
    Wanted,
    /// With the time of the probe after it.
    Asked(Time),
    Won(Time),
    Lost,
    /// A probe may leave until `usable_until`. The store keeps others out until `lapses`.
    Held {
        usable_until: Time,
        lapses: Time,
    },
}

impl FleetView {
    /// For a breaker that a notice has called for, with the last result on its lanes.
    pub fn start_from(&mut self, last: Option<Entry>) {
        self.is_new = true;
        self.last_succeeded = last.map(|last| !last.is_failure());
        self.success_sent = last.filter(|last| !last.is_failure()).map(|last| last.sent);
    }

    pub fn hear_of_outage(&mut self, since: Time, probe_at: Time) {
        let known = self.outage.unwrap_or(SharedOutage { since, probe_at });
        let (since, probe_at) = (since.max(known.since), probe_at.max(known.probe_at));
        (self.outage, self.has_ended) = (Some(SharedOutage { since, probe_at }), false);
    }

    pub fn hear_of_probe(&mut self, next: Time) {
        if let Some(outage) = &mut self.outage {
            outage.probe_at = next;
        }
    }

    pub fn hear_of_recovery(&mut self) {
        self.has_ended |= self.outage.take().is_some();
    }

    /// Whether there is still an outage to follow, or a recovery to report.
    pub fn is_unsettled(&self, now: Time) -> bool {
        let expires = |it: SharedOutage| it.probe_at + Notice::OUTAGE_AFTERLIFE;
        self.recovered || self.outage.is_some_and(|outage| now < expires(outage))
    }

    pub fn on_store_down(&mut self) {
        (self.outage, self.claim) = (None, Claim::None);
        self.announce = true;
    }

    /// The store has an outage that this instance has neither met nor disproved.
    pub fn doubts(&self) -> bool {
        self.outage.is_some_and(|outage| self.success_sent < Some(outage.since))
    }

    /// Whether a probe would first need the store's permission.
    pub fn needs_probe_grant(&self, now: Time) -> bool {
        self.is_shared && self.outage.is_some() && now >= self.probe_granted_until()
    }

    fn probe_granted_until(&self) -> Time {
        match self.claim {
            Claim::Held { usable_until, .. } => usable_until,
            _ => Time::ZERO,
        }
    }

    pub fn want_probe(&mut self) {
        if !matches!(self.claim, Claim::Asked(_)) {
            self.claim = Claim::Wanted;
        }
    }

    pub fn on_probe(&mut self) {
        if let Claim::Held { usable_until, .. } = &mut self.claim {
            *usable_until = Time::ZERO;
        }
        // A crash must not bring the next probe forward. In a fleet, the claim sees to that.
        self.announce |= !self.is_shared;
    }

    /// Whether this attempt is the one to settle the doubt.
    pub fn starts_test(&mut self) -> bool {
        self.doubts() && !std::mem::replace(&mut self.tested, true)
    }

    pub fn record(&mut self, permit: BreakerPermit, signal: Signal, sent: Time) {
        match signal {
            Signal::Success => self.on_success(sent),
            Signal::Failure => {
                self.last_succeeded = Some(false);
                self.announce |= permit.probe;
            }
            _ => {}
        }
    }

    fn on_success(&mut self, sent: Time) {
        self.last_succeeded = Some(true);
        self.success_sent = self.success_sent.max(Some(sent));
        self.recovered |= self.outage.is_some() && !self.doubts();
    }

    pub fn on_close(&mut self, sent: Time) {
        self.on_success(sent);
        (self.recovered, self.announce) = (self.outage.is_some(), false);
    }
}

impl Breaker {
    /// `crowd` is how soon after another instance's like notice one may be left out.
    pub(super) fn add_posts(&mut self, posts: &mut Vec<Post>, crowd: Duration, cx: Context) {
        let (lanes, now) = (self.lanes(), cx.now);
        if std::mem::take(&mut self.fleet.recovered) {
            self.fleet.outage = None;
            posts.push(Notice::Recovery(lanes).at(now));
        }
        if let State::Open(own) = &self.state
            && std::mem::take(&mut self.fleet.announce)
        {
            let known = self.fleet.outage.filter(|_| self.fleet.is_shared);
            let since = known.map_or(own.since, |known| known.since.max(own.since));
            let probe_at = known.map_or(own.probe_at, |known| known.probe_at).max(now);
            self.fleet.outage = Some(SharedOutage { since, probe_at });
            let (spared, age) = (self.coverage.spared().collect(), probe_at.since(since));
            posts.push(Notice::Outage { lanes, spared, age }.at_unless_within(probe_at, crowd));
        }
        posts.extend(self.claim_post(lanes, cx));
    }

    /// Claims the probe, or gives it up once it has ended.
    fn claim_post(&mut self, lanes: LaneSet, cx: Context) -> Option<Post> {
        let Context { now, baseline, policy } = cx;
        match (self.fleet.claim, &self.state) {
            // One that is still `Asked` got no answer, as when it had expired on its arrival.
            (Claim::Wanted | Claim::Asked(_), State::Open(outage)) => {
                let (interval, lapse) =
                    outage.probe_terms(now, baseline.overdue(), policy, &mut self.jitter);
                self.fleet.claim = Claim::Asked(now + interval);
                let notice = Notice::Probe { lanes, early: lapse.saturating_sub(interval) };
                Some(notice.at_unless_within(now + lapse, lapse))
            }
            (Claim::Held { lapses, .. }, _) if self.claim_ends() <= now => {
                self.fleet.claim = Claim::None;
                let next = self.fleet.outage.map_or(now, |outage| outage.probe_at);
                (now < lapses).then(|| Notice::Probe { lanes, early: Duration::ZERO }.at(next))
            }
            _ => None,
        }
    }

    /// When a claim that is held is of no more use.
    fn claim_ends(&self) -> Time {
        match (self.fleet.claim, &self.state) {
            (Claim::Held { .. }, State::Open(outage)) if outage.is_probing() => Time::NEVER,
            (Claim::Held { usable_until, .. }, _) => usable_until,
            _ => Time::NEVER,
        }
    }

    /// When the store should next be told something.
    pub(super) fn next_sync(&self) -> Time {
        let is_open = matches!(self.state, State::Open(_));
        let has_news = self.fleet.recovered || (self.fleet.announce && is_open);
        if has_news { Time::ZERO } else { self.claim_ends() }
    }

    /// Acts on what has been heard. `is_widespread` says that many instances are failing, so this
    /// one need not see for itself.
    pub(super) fn follow_fleet(
        &mut self,
        is_widespread: bool,
        store: &StoreConnection,
        cx: Context,
    ) -> Option<Change> {
        let Context { now, baseline, policy } = cx;
        let fleet = &mut self.fleet;
        let has_ended = std::mem::take(&mut fleet.has_ended);
        let is_restored = std::mem::take(&mut fleet.is_restored);
        // News can still be pushed to an instance whose syncs fail, and that can claim no probe.
        fleet.is_shared = store.is_shared && !store.is_down();
        fleet.tested &= fleet.outage.is_some();
        let is_denied = fleet.claim == Claim::Lost;
        match (fleet.claim, &self.state) {
            (Claim::Won(next), State::Open(outage)) => {
                let lapses = store.requested_at + baseline.overdue().max(policy.probe_max);
                fleet.claim = Claim::Held { usable_until: now + outage.grace(), lapses };
                fleet.hear_of_probe(next);
            }
            (Claim::Won(_) | Claim::Lost, _) => fleet.claim = Claim::None,
            _ => {}
        }
        if let State::Open(own) = &mut self.state {
            match fleet.outage {
                Some(_) if !fleet.is_shared || now < fleet.probe_granted_until() => {}
                Some(shared) => own.follow(shared.probe_at, is_denied, now, store.fleet.size),
                None if has_ended => own.hear_of_recovery(now),
                None => {}
            }
            return None;
        }
        let is_failing = is_widespread || fleet.last_succeeded != Some(true);
        let shared = fleet.outage.filter(|_| is_failing && fleet.doubts())?;
        let mut outage = Outage::new(shared.since, now, policy, &mut self.jitter);
        outage.probe_at = shared.probe_at;
        self.enter(State::Open(outage));
        self.fleet.announce = false;
        let age = now.since(shared.since);
        Some(Change::Opened(if is_restored { Trip::Restored { age } } else { Trip::Fleet }))
    }

    pub(super) fn is_failing(&self) -> bool {
        self.fleet.last_succeeded == Some(false) && !matches!(self.state, State::Open(_))
    }
}
