//! Admission's checks on what an attempt costs: quotas, spend and tokens. Like those in `decide`,
//! they change nothing.

use super::decide::{Admission, Check, Queue};
use crate::call::{Level, LimitQueue, Reason, Unpriced, WaitCause};
use crate::limits::{Need, QuotaLease, Shortfall, TokensReady};
use crate::policy::{OnLimit, OnUnpriced, Per};
use crate::sync::BUSY_SYNC_INTERVAL;
use crate::time::Time;

const LEVELS: [Level; 2] = [Level::Route, Level::Upstream];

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

    pub fn check_quotas(&mut self) -> Check {
        let needs = self.route.needs(self.call);
        let (mut awaited, mut last_short, mut needs_store) = (None, None, false);
        for level in LEVELS {
            let limiter = self.limiter(level);
            for lease in &limiter.quotas {
                self.effects.quotas_checked += 1;
                let need = needs.of(lease.id.unit);
                // Small calls must not keep an older, larger one from ever fitting.
                let mut must_wait = need.is_reserved
                    && need.most > 0
                    && !lease.retired
                    && limiter.reservation_queue.ahead_of(self.call.id) > 0;
                match lease.check(need, self.now, self.store) {
                    Ok(()) => {}
                    Err(Shortfall::Spent { until, stranded }) => {
                        let retry_at = (lease.id.per != Per::Run).then_some(until);
                        return self.refuse(spent(lease, need, stranded), retry_at);
                    }
                    Err(Shortfall::Reserved) => must_wait = true,
                    Err(Shortfall::NeedsLease { is_blocked }) => {
                        needs_store |= !lease.can_do_without_store(need, self.now);
                        last_short = Some((lease.progressed_at(need), is_blocked));
                    }
                }
                awaited = awaited.or(must_wait.then_some((level, lease.id.unit)));
            }
        }

        if let Some((level, unit)) = awaited {
            let can_join = self.limiter(level).reservation_queue.can_join(self.call.id);
            if self.now >= self.call.deadline || !can_join {
                return self.refuse_briefly(Reason::Reserved(unit));
            }
            let queue = Queue::Limit(LimitQueue::Reservations(level));
            return self.wait_in(queue, WaitCause::Reservations(unit), self.call.deadline);
        }
        let Some((progressed_at, is_blocked)) = last_short else { return Ok(()) };

        // Near the limit leases are tiny, and other calls may take each one. The timeout starts
        // again at each grant, as a store that keeps granting is not down.
        let since = self.call.awaits_store_since.map(|since| since.max(progressed_at));
        let sync_at =
            if is_blocked { self.store.requested_at + BUSY_SYNC_INTERVAL } else { self.now };
        self.await_store(WaitCause::QuotaLease, since, sync_at)?;
        if needs_store { self.refuse_briefly(Reason::Store) } else { Ok(()) }
    }

    pub fn check_tokens(&mut self, deadline: Time) -> Check {
        match self.call.account.as_ref().map_or(0, |account| account.estimate.tokens) {
            0 => Ok(()),
            tokens => LEVELS.into_iter().try_for_each(|it| self.await_tokens(it, tokens, deadline)),
        }
    }

    fn await_tokens(&mut self, level: Level, tokens: u64, mut deadline: Time) -> Check {
        let (limiter, now) = (self.limiter(level), self.now);
        let (mut ready_at, mut needs_store) = (now, false);
        for ready in limiter.tokens_ready(tokens, now, self.store) {
            let (TokensReady::At(at) | TokensReady::AfterSync(at)) = ready;
            ready_at = ready_at.max(at);
            needs_store |= matches!(ready, TokensReady::AfterSync(_));
        }
        let is_first = limiter.token_queue.ahead_of(self.call.id) == 0;
        if ready_at <= now && is_first && !needs_store {
            return Ok(());
        }

        if needs_store {
            deadline = self.shared_wait_deadline(deadline);
        }
        if ready_at > deadline || now >= deadline || !limiter.token_queue.can_join(self.call.id) {
            return self.refuse(Reason::Tokens, Some(ready_at));
        }
        if needs_store {
            self.effects.sync_by = Some(ready_at);
            self.effects.is_routine = true;
        }
        // Otherwise it is woken, by the store's reply or by the call ahead.
        let until = if is_first && !needs_store { ready_at } else { deadline };
        self.wait_in(Queue::Limit(LimitQueue::Tokens(level)), WaitCause::Tokens, until)
    }
}
