//! What the policies make of the store's facts: the fleet's news, and what an earlier process left.

use std::time::Duration;

use super::Upstream;
use super::adapt::fleet_of;
use super::hosts::HostKey;
use super::routes::Route;
use crate::call::EventKind;
use crate::health::pause::{Place, Wait};
use crate::limits::Limiter;
use crate::policy::{MAX_PAUSE, RouteId};
use crate::sync::{Envelope, Fact, Heard, ManualPause, News, Notice, StoreConnection};
use crate::time::Time;

/// Instances that are told to read a counter do so this far apart.
const READ_SPACING: Duration = Duration::from_micros(500);

impl Upstream {
    /// Takes news that the store has pushed.
    pub fn on_news(&mut self, news: &News, now: Time) {
        if self.notices.has_caught_up && self.hear_news(news, now) {
            self.follow_fleet(now);
        } else {
            self.store.sync_at_pace(now);
        }
    }

    /// Returns false, having heard none of it, if earlier news is missing.
    pub(super) fn hear_news(&mut self, news: &News, now: Time) -> bool {
        let Some(facts) = self.notices.take_unread(news) else { return false };
        for fact in facts {
            self.hear(fact, now);
        }
        true
    }

    fn hear(&mut self, fact: &Fact, now: Time) {
        let Some(((envelope, moment), clock)) = Envelope::read(fact).zip(self.store.clock) else {
            return;
        };
        if envelope.author == self.notices.author {
            return;
        }
        let Envelope { author, route, host, ref notice } = envelope;
        let (moment, is_restart) = (clock.to_local(moment), !self.notices.has_caught_up);
        match notice {
            Notice::Paused(paused) => self.on_manual_pause(*paused, fact.version, now),
            Notice::PausedFor(pause) => self.pauses.hear(pause, fact.version, false),
            Notice::Counted(key) => self.on_counted(route, key, moment, false, now),
            Notice::Recall(key) => self.on_counted(route, key, now, !is_restart, now),
            _ if host.is_none() => {
                if let Some(route) = self.routes.get_mut(route) {
                    route.hear(&Heard { notice, author, moment, is_restart }, &self.store, now);
                }
            }
            _ => {
                self.hear_of_host((route, host), &Heard { notice, author, moment, is_restart }, now)
            }
        }
    }

    /// A host that this instance is not calling is taken up only for news that would stop a call.
    fn hear_of_host(&mut self, key @ (route, host): HostKey, heard: &Heard, now: Time) {
        let Self { routes, hosts, store, jitter, outbox, .. } = self;
        let stops_calls = matches!(
            heard.notice,
            Notice::Outage { .. } | Notice::Hold { .. } | Notice::ProviderPause { .. }
        );
        if let Some(route) = routes.get(route).filter(|_| stops_calls && hosts.are_many()) {
            hosts.open((route, host), now, store, (jitter, outbox));
        }
        if let Some(state) = hosts.get_mut(key) {
            state.troubled_at = Some(now);
            state.hear(heard, store, now);
            hosts.watch_if_troubled(key, now);
        }
    }

    pub(super) fn on_manual_pause(&mut self, paused: bool, version: u64, now: Time) {
        let was_paused = self.store.is_paused();
        if version > self.store.pause.version {
            self.store.pause = ManualPause { paused, version };
        }
        if self.store.is_paused() != was_paused {
            self.outbox.emit(now, RouteId::NONE, EventKind::ManualPause { paused: !was_paused });
        }
    }

    fn on_counted(&mut self, route: RouteId, key: &str, at: Time, is_recall: bool, now: Time) {
        let Self { limiter, routes, allowances, store, jitter, .. } = self;
        let mut hear = |limiter: &mut Limiter, store: &mut StoreConnection| {
            let Some(lease) = limiter.quotas.iter_mut().find(|it| it.key == key) else { return };
            if is_recall {
                lease.on_recall(now);
            }
            lease.on_counted(at + jitter.up_to(READ_SPACING * store.fleet.size));
            store.sync_by(lease.next_sync());
        };
        match (allowances.slot_of(key), routes.get_mut(route)) {
            (Some(slot), _) => allowances.change(slot, store, hear).unwrap_or_default(),
            (None, Some(route)) if route.id != RouteId::NONE => hear(&mut route.limiter, store),
            (None, _) => hear(limiter, store),
        }
    }
}

impl Route {
    fn hear(&mut self, heard: &Heard, store: &StoreConnection, now: Time) {
        let Heard { notice, moment, is_restart, .. } = *heard;
        match *notice {
            // A hold for rejections depends on their pace, which is each instance's own.
            Notice::Hold { is_rejected: true, .. } if !is_restart => {}
            Notice::Hold { .. } => {
                if let Some(policy) = &self.policy.loops {
                    self.loops.adopt(notice, moment.min(now + policy.hold_max), now);
                }
            }
            Notice::Learning { .. } if self.policy.adaptive => {
                self.adaptive.hear(notice, heard.author, fleet_of(store), now);
            }
            Notice::Failing(request) => self.loops.mark_failing(request, now),
            Notice::Release(request) => {
                self.loops.on_answer(request, None, now);
            }
            Notice::ProviderPause { credential, place, then_test } if moment > now => {
                let place = place.map(|(lane, bucket)| Place { lane, bucket });
                let wait =
                    Wait { credential, place, until: moment.min(now + MAX_PAUSE), then_test };
                self.pauses.start(wait, self.baseline.latency(), now);
            }
            _ => {
                if let Notice::Recovery(lanes) = *notice
                    && is_restart
                {
                    self.loops.on_outage_end(lanes, |_| {});
                }
                if let Some((breakers, cx)) = self.breakers_at(now) {
                    breakers.hear(heard, cx);
                }
            }
        }
    }
}
