//! A route's breakers and the store: which breaker a notice is for, and what they all have to say.

use std::time::Duration;

use super::blame::Blame;
use super::fleet::Claim;
use super::set::{Breakers, Cause};
use super::single::Breaker;
use super::{BreakerState, Context};
use crate::call::{BreakerId, Lane, LaneSet};
use crate::sync::{Heard, Notice, Post, StoreConnection};
use crate::time::Time;

/// Lanes that began to fail this close together, on any instances, are in one outage.
const SAME_OUTAGE: Duration = Duration::from_secs(5);

/// A large fleet's results are sampled. Its instances share this many facts, and each can be written
/// again only after `CROWD_TIME` for each instance that must then hear of it.
const RESULT_SLOTS: u32 = 16;
const CROWD_TIME: Duration = Duration::from_micros(800);

impl Breakers {
    pub fn take_posts(&mut self, store: &StoreConnection, cx: Context) -> Vec<Post> {
        let crowd = CROWD_TIME * if store.is_large_fleet() { store.fleet.size } else { 0 };
        let mut posts = Vec::new();
        if let Some(results) = self.results.take_news() {
            let slot = store.fleet.position.rank % RESULT_SLOTS;
            posts.push(Notice::Results { slot, results }.at_unless_within(cx.now, crowd));
        }
        for breaker in self.iter_mut() {
            breaker.add_posts(&mut posts, crowd, cx);
        }
        posts
    }

    pub fn plan_sync(&self, now: Time, store: &mut StoreConnection) {
        if self.results.has_news() {
            store.sync_soon();
        }
        store.sync_by(self.iter().map(Breaker::next_sync).min().unwrap_or(Time::NEVER).max(now));
    }

    /// The breakers that stand for exactly these lanes. The whole one does only while it is open.
    fn on_lanes(&mut self, lanes: LaneSet) -> impl Iterator<Item = &mut Breaker> {
        let whole = Some(&mut self.whole).filter(|it| it.state() == BreakerState::Open);
        self.partial.iter_mut().chain(whole).filter(move |it| it.lanes() == lanes)
    }

    /// Notes a notice, which `follow_fleet` then acts on.
    pub fn hear(&mut self, heard: &Heard, cx: Context) {
        // Only a changed setting or a jump of the clock puts a probe further off.
        let latest = cx.now + cx.policy.probe_max;
        match *heard.notice {
            Notice::Results { results, .. } if !heard.is_restart => {
                self.results.hear(results, heard.author);
            }
            Notice::Outage { lanes, ref spared, age } => {
                self.watch(lanes, spared, cx);
                let since = (heard.moment - age).min(cx.now);
                for breaker in self.on_lanes(lanes) {
                    breaker.fleet.hear_of_outage(since, heard.moment.min(latest));
                    breaker.fleet.is_restored = heard.is_restart;
                }
            }
            Notice::Probe { lanes, early } => {
                for breaker in self.on_lanes(lanes) {
                    breaker.fleet.hear_of_probe((heard.moment - early).min(latest));
                }
            }
            Notice::Recovery(lanes) => {
                self.results.end_run();
                for breaker in self.iter_mut().filter(|it| lanes.includes(it.lanes())) {
                    breaker.fleet.hear_of_recovery();
                }
            }
            _ => {}
        }
    }

    /// Adds a breaker on lanes that have failed for another instance, unless one covers them.
    fn watch(&mut self, lanes: LaneSet, spared: &[Lane], cx: Context) {
        let is_known =
            |it: &Breaker| it.state() == BreakerState::Open && it.lanes().includes(lanes);
        if self.iter().any(is_known) || self.partial.iter().any(|it| it.lanes() == lanes) {
            return;
        }
        let history = &self.whole.history;
        let blame = Blame::of(&history.latest_evidence(lanes, cx.policy), cx.policy);
        let last_result = history.last_result(lanes).copied();
        let breaker = self.partial_on(lanes, cx.now);
        breaker.fleet.start_from(last_result);
        for lane in blame.healthy().chain(spared.iter().copied()) {
            breaker.coverage.spare(lane);
        }
    }

    pub fn on_probe_claim(&mut self, lanes: LaneSet, won: bool) {
        for breaker in self.on_lanes(lanes) {
            if let Claim::Asked(next) = breaker.fleet.claim {
                breaker.fleet.claim = if won { Claim::Won(next) } else { Claim::Lost };
            }
        }
    }

    /// After each reply, and each piece of news.
    pub fn follow_fleet(&mut self, store: &StoreConnection, cx: Context) {
        self.results.has_peers = store.fleet.size > 1 && !store.is_down();
        let mut has_new_lanes = false;
        let ids: Vec<_> = self.iter().map(|breaker| breaker.id).collect();
        for &id in &ids {
            let is_widespread = self.results.is_widespread();
            let Some(breaker) = self.get_mut(id) else { continue };
            has_new_lanes |= std::mem::take(&mut breaker.fleet.is_new);
            let previous_probe_at = breaker.probe_at();
            let change = breaker.follow_fleet(is_widespread, store, cx);
            let woken = if breaker.probe_at() < previous_probe_at { usize::MAX } else { 1 };
            let woken: Vec<_> = breaker.queue.iter().take(woken).collect();
            self.wakeups.extend(woken);
            if let Some(change) = change {
                self.on_change(id, change);
            }
        }
        for id in ids.into_iter().filter(|_| has_new_lanes) {
            self.judge_by_fleet(id, cx);
        }
    }

    /// The fleet's run of failures is the evidence, so one failure of this instance's is enough.
    pub(super) fn judge_by_fleet(&mut self, watcher: BreakerId, cx: Context) {
        let Some(trip) = self.results.trip() else { return };
        let Some(breaker) = self.get_mut(watcher).filter(|it| it.is_failing()) else { return };
        let evidence = breaker.history.latest_evidence(LaneSet::ALL, cx.policy);
        let mut blame = Blame::of(&evidence, cx.policy);
        let is_new = |it: &&Breaker| it.outage_since().is_none_or(|at| at + SAME_OUTAGE > cx.now);
        for lane in self.partial.iter().filter(is_new).filter_map(|it| it.lanes().only_lane()) {
            blame.add_failing(lane);
        }
        if let Some((lanes, _)) = evidence.last().and_then(|last| blame.around(last.lane)) {
            self.open_on(lanes, Cause { watcher, trip, evidence: &evidence, blame }, cx);
        }
    }

    /// Without a store each instance probes for itself.
    pub fn on_store_down(&mut self) {
        self.results.has_peers = false;
        for breaker in self.iter_mut() {
            breaker.fleet.on_store_down();
        }
    }
}
