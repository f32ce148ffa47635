//! Holds and providers' pauses, on their way to and from the rest of the fleet.

use std::time::Duration;

use super::Route;
use crate::exchange::{FleetAsk, FleetReply, Notice, NoticeKind};
use crate::link::StoreClock;
use crate::policy::MAX_PAUSE;
use crate::request::{Credential, Fingerprint};
use crate::time::Time;

/// For one exchange. More than this is an outage, which the breaker's news covers.
const MOST_PENDING: usize = 64;

/// A request's first failure is passed on too, or a stuck one would count towards the breaker
/// once on each instance. Every instance reads every notice, so the whole fleet sends only about
/// this many of them a second.
const FIRST_FAILURES: u32 = 100;
const FIRST_FAILURE_BURST: u32 = 8;
const FIRST_FAILURE_LASTS: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Notices {
    /// The route's slot, the kind, the key and the end.
    pending: Vec<(usize, NoticeKind, u64, Time)>,
    cursor: String,
    ration_due: Time,
}

impl Notices {
    pub fn post(&mut self, slot: usize, kind: NoticeKind, key: u64, until: Time) {
        self.pending.retain(|notice| (notice.0, notice.2) != (slot, key));
        if self.pending.len() < MOST_PENDING {
            self.pending.push((slot, kind, key, until));
        }
    }

    pub fn post_first_failure(&mut self, slot: usize, request: Fingerprint, now: Time, size: u32) {
        let gap = Duration::from_secs(size.into()) / FIRST_FAILURES;
        if size > 1 && self.ration_due <= now + gap * FIRST_FAILURE_BURST {
            self.ration_due = self.ration_due.max(now) + gap;
            let kind = NoticeKind::Hold { failures: 0, doublings: 0 };
            self.post(slot, kind, request.0, now + FIRST_FAILURE_LASTS);
        }
    }

    pub fn fill(&mut self, ask: &mut FleetAsk, routes: &[Route], clock: Option<StoreClock>) {
        ask.cursor.clone_from(&self.cursor);
        // They are kept until an exchange has a chance of delivering them.
        let Some(clock) = clock.filter(|_| !ask.was_down) else { return };
        ask.notices.extend(self.pending.drain(..).filter_map(|(slot, kind, key, until)| {
            let route = routes.get(slot)?.limiter.name().to_owned();
            Some(Notice { route, kind, key, until: clock.to_store(until) })
        }));
    }

    pub fn absorb(&mut self, reply: &FleetReply, routes: &mut [Route], clock: StoreClock) {
        self.cursor.clone_from(&reply.cursor);
        let now = clock.heard;
        for notice in &reply.notices {
            let Some(route) = routes.iter_mut().find(|route| route.limiter.name() == notice.route)
            else {
                continue;
            };
            let (request, until) = (Fingerprint(notice.key), clock.to_local(notice.until));
            match (notice.kind, &route.policy.loops) {
                (NoticeKind::Release, _) => drop(route.loops.on_answer(request, now)),
                _ if until <= now => {}
                (NoticeKind::Hold { failures, doublings }, Some(policy)) => {
                    let until = until.min(now + policy.hold_max);
                    route.loops.adopt(request, (failures, doublings), until, now);
                }
                (NoticeKind::Hold { .. }, None) => {}
                (NoticeKind::Pause { then_test }, _) => {
                    let until = until.min(now + MAX_PAUSE);
                    route.pauses.start(Credential(notice.key), now, until, then_test);
                }
            }
        }
    }
}
