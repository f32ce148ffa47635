//! Admission's checks on what an attempt costs: quotas and spend. Like those in `decide`, they
//! change nothing.

use super::decide::{Admission, Check, Queue};
use crate::call::{Level, LimitQueue, QueueKind, Reason, Role, Unpriced, WaitCause};
use crate::limits::{Need, QuotaLease, Shortfall};
use crate::policy::{OnLimit, OnUnpriced, Per};
use crate::sync::BUSY_SYNC_INTERVAL;

fn spent(lease: &QuotaLease, need: Need, stranded: u64) -> Reason {
    let (id, limit) = (lease.id, lease.quota.limit);
    match lease.quota.currency {
        Some(currency) => {
            let left = lease.left().saturating_sub(stranded);
            Reason::Spend { id, limit, left, needed: need.least, currency }
        }
        None => {
            Reason::Quota { id, limit, max_spend: lease.quota.on_limit == OnLimit::Allow, stranded }
        }
    }
}

impl Admission<'_> {
    /// What the meter has found in the request itself.
    pub fn check_account(&self) -> Check {
        let Some(account) = &self.call.account else { return Ok(()) };
        if let Some(cycle) = account.estimate.cycle.filter(|_| account.is_stuck) {
            return self.refuse(Reason::AgentLoop { repeats: cycle.repeats }, None);
        }
        let metering = &self.route.policy.metering;
        let matters =
            |unpriced: &Unpriced| metering.is_escaped_by(*unpriced == Unpriced::Unmetered);
        match account.estimate.if_lost.unpriced.filter(matters) {
            Some(why) if metering.unpriced == OnUnpriced::Refuse => {
                self.refuse(Reason::Unpriced(why), None)
            }
            _ => Ok(()),
        }
    }

    /// A sync has room for only so many labels. While the call's is waiting to be in one, every reply
    /// shows that the store is not the trouble.
    fn is_next_in_line(&self, level: Level) -> bool {
        let synced_at = self.limiter(level).synced_at;
        matches!(level, Level::Each(_))
            && self.call.awaits_store_since.is_some_and(|it| synced_at <= it)
    }

    pub fn check_quotas(&mut self) -> Check {
        let needs = self.route.needs(self.call);
        let (mut awaited, mut last_short, mut needs_store) = (None, None, false);
        let mut is_next_in_line = false;
        // A shadow spends nothing.
        let needs_lease = self.call.role != Role::Shadow;
        for level in self.call.levels {
            let limiter = self.limiter(level);
            for lease in &limiter.quotas {
                self.effects.quotas_checked += usize::from(needs_lease);
                let need = needs.of(lease.id.unit);
                // Small calls must not keep an older, larger one from ever fitting.
                let mut must_wait = need.reserves_some()
                    && !lease.retired
                    && (self.ahead(LimitQueue(level, QueueKind::Reservations)) > 0
                        || limiter.yields_reservation(self.call.place(), need));
                match lease.check(need, self.now, self.store) {
                    Ok(()) => {}
                    Err(Shortfall::Spent { until, stranded }) => {
                        self.blame(level);
                        let retry_at =
                            (!matches!(lease.id.per, Per::Run | Per::Job)).then_some(until);
                        return self.refuse(spent(lease, need, stranded), retry_at);
                    }
                    Err(Shortfall::Reserved) => must_wait = true,
                    Err(Shortfall::NeedsLease { .. }) if !needs_lease => {}
                    Err(Shortfall::NeedsLease { is_blocked }) => {
                        needs_store |= !lease.can_do_without_store(need, self.now);
                        is_next_in_line |= self.is_next_in_line(level);
                        last_short = Some((lease.progressed_at(need), is_blocked));
                    }
                }
                awaited = awaited.or(must_wait.then_some((level, lease.id.unit)));
            }
        }

        if let Some((level, unit)) = awaited {
            let can_join = self.limiter(level).reservation_queue.can_join(self.call.place());
            if self.now >= self.call.deadline || !can_join {
                self.blame(level);
                return self.refuse_briefly(Reason::Reserved(unit));
            }
            let queue = LimitQueue(level, QueueKind::Reservations);
            // No notice tells that a claim has been withdrawn.
            if self.limiter(level).is_outranked(QueueKind::Reservations, self.call.place()) {
                self.ask_store(queue, self.now);
            }
            return self.wait_in(
                Queue::Limit(queue),
                WaitCause::Reservations(unit),
                self.call.deadline,
            );
        }
        let Some((progressed_at, is_blocked)) = last_short else { return Ok(()) };

        // Near the limit leases are tiny, and other calls may take each one. The timeout starts
        // again at each grant, as a store that keeps granting is not down.
        let progressed_at =
            if is_next_in_line { progressed_at.max(self.store.synced_at) } else { progressed_at };
        let since = self.call.awaits_store_since.map(|since| since.max(progressed_at));
        let sync_at =
            if is_blocked { self.store.requested_at + BUSY_SYNC_INTERVAL } else { self.now };
        self.await_store(WaitCause::QuotaLease, since, sync_at)?;
        if needs_store { self.refuse_briefly(Reason::Store) } else { Ok(()) }
    }
}
