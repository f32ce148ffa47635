//! The checks at which a call queues: concurrency, rate and quota, alone or in a fleet.

use std::time::Duration;

use super::Turn;
use super::admit::{Check, SOON, Stop};
use crate::call::{LimitLine, Scope};
use crate::link::BUSY_BEAT;
use crate::policy::OnLimit;
use crate::quota::lease::Short;
use crate::refusal::Reason;
use crate::time::Time;
use crate::turns::HORIZON;

/// How often an instance that is short of slots asks whether the fleet has freed one.
const SLOTS_RECHECK: Duration = Duration::from_millis(20);

/// Keeps a fleet from asking for the same turns at the same instant.
const ASK_SPREAD: Duration = Duration::from_millis(10);

impl Turn<'_> {
    /// Waits for an exchange at `ask_at`. It passes once the call has waited as long as it may.
    pub(super) fn await_store(&mut self, reason: Reason, ask_at: Time) -> Check {
        let since = self.call.awaits_store_since.unwrap_or(self.now);
        let until = (since + self.link.terms.patience).min(self.call.deadline);
        if self.link.is_down() || self.now >= until || !self.link.line.join(self.call.id) {
            return Ok(());
        }
        self.call.awaits_store_since = Some(since);
        self.link.want_by(ask_at);
        Err(Stop::NeedLease(reason, until))
    }

    pub(super) fn check_quota(&mut self) -> Check {
        let (now, mut short) = (self.now, None::<(bool, bool, Time)>);
        for lease in self.route.limiter.leases.iter_mut().chain(&mut self.limiter.leases) {
            match lease.check(self.route.cost, now, self.link) {
                Ok(()) => {}
                Err(Short::Spent { until }) => {
                    let (per, limit) = (lease.quota.per, lease.quota.limit);
                    let max_spend = lease.quota.on_limit == OnLimit::Allow;
                    return Err(Stop::Refuse(Reason::Quota { per, limit, max_spend }, Some(until)));
                }
                Err(Short::Ask) => {
                    let blocks = lease.quota.ceiling().is_some() || short.is_some_and(|(b, ..)| b);
                    short = Some((blocks, lease.is_restoring(), lease.granted_at));
                }
            }
        }
        let Some((blocks, restoring, granted_at)) = short else { return Ok(()) };
        // Near the limit leases are tiny, and a store that keeps granting them is not down.
        self.call.awaits_store_since = self.call.awaits_store_since.map(|at| at.max(granted_at));
        self.await_store(Reason::Store, if restoring { self.link.asked + BUSY_BEAT } else { now })?;
        if blocks { Err(Stop::Refuse(Reason::Store, Some(now + SOON))) } else { Ok(()) }
    }

    /// However short `wait` is, a call gets one answer from the store before it is refused.
    fn shared_patience(&self, since: Time, patience: Time) -> Time {
        let unanswered = !self.link.is_down() && self.link.news_from <= since;
        let least = if unanswered { self.link.terms.patience } else { HORIZON };
        patience.max((since + least).min(self.call.deadline))
    }

    pub(super) fn check_slots(&mut self, scope: Scope, since: Time, mut patience: Time) -> Check {
        let id = self.call.id;
        let slots = &self.limiter(scope).slots;
        if slots.has_room_for(id) {
            return Ok(());
        }
        if slots.is_shared() {
            let knows = slots.was_denied || self.link.asked > since;
            patience = self.shared_patience(since, patience);
            self.link.want_by(if knows { self.link.asked + SLOTS_RECHECK } else { self.now });
        }
        if self.now < patience && self.queue(LimitLine::Slots(scope)) {
            Err(Stop::Wait(Reason::Concurrency, patience))
        } else {
            // A slot lease that lapsed while the call queued for a turn is not what kept it.
            let for_rate = matches!(self.call.in_limit_line, Some(LimitLine::Rate(_)));
            let reason = if for_rate { Reason::Rate } else { Reason::Concurrency };
            Err(Stop::Refuse(reason, Some(self.now + SOON)))
        }
    }

    /// A call that cannot leave in time is refused at once, not after a useless wait.
    pub(super) fn check_rate(&mut self, scope: Scope, since: Time, mut patience: Time) -> Check {
        let (id, now) = (self.call.id, self.now);
        let ready = self.limiter(scope).rate_readiness(id, now);
        if ready.at <= now && ready.ask_at.is_none() {
            return Ok(());
        }
        if self.link.terms.shared {
            patience = self.shared_patience(since, patience);
        }
        if ready.granted {
            patience = (patience + HORIZON).min(self.call.deadline);
        }
        if ready.at > patience || now >= patience || !self.queue(LimitLine::Rate(scope)) {
            return Err(Stop::Refuse(Reason::Rate, Some(ready.at)));
        }
        let Some(ask_at) = ready.ask_at else { return Err(Stop::Wait(Reason::Rate, ready.at)) };
        let spread = if ask_at > now { self.call.jitter.up_to(ASK_SPREAD) } else { Duration::ZERO };
        self.link.want_by(ask_at + spread);
        Err(Stop::Wait(Reason::Rate, patience))
    }

    fn queue(&mut self, line: LimitLine) -> bool {
        if self.call.in_limit_line != Some(line) {
            self.leave_limit_line();
        }
        let id = self.call.id;
        let joined = self.limit_line(line).join(id);
        self.call.in_limit_line = joined.then_some(line);
        joined
    }
}
