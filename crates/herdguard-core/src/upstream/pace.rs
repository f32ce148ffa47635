//! Admission's checks on how fast attempts leave: concurrency, rates and tokens. Like those in
//! `decide`, they change nothing.

use std::time::Duration;

use super::decide::{Admission, Check, Queue};
use crate::call::{Level, LimitQueue, QueueKind, Reason, WaitCause};
use crate::limits::{GRANT_HORIZON, TokensReady, YIELD_RECHECK};
use crate::time::Time;

/// How often an instance that is short of slots asks whether the fleet has freed one.
const SLOTS_RECHECK: Duration = Duration::from_millis(20);

/// The jitter that keeps a fleet from asking for the same rate permits at the same instant.
const SYNC_JITTER: Duration = Duration::from_millis(10);

impl Admission<'_> {
    /// The narrower limits come first, so that a call which they stop holds up no other label's or
    /// lane's.
    pub fn check_pace(&mut self, deadline: Time) -> Check {
        let tokens = self.call.tokens();
        for level in self.call.levels.of_labels() {
            self.blame(level);
            self.check_concurrency(level, deadline)?;
            self.keep_place(level, QueueKind::Concurrency);
            self.check_rate(level, deadline)?;
            self.keep_place(level, QueueKind::Rate);
            self.check_tokens(level, tokens, deadline)?;
        }
        self.blame(Level::Upstream);
        self.check_learned(deadline)?;
        let mut shared = self.call.levels.shared();
        shared.clone().try_for_each(|level| self.check_concurrency(level, deadline))?;
        shared.clone().try_for_each(|level| self.check_rate(level, deadline))?;
        shared.try_for_each(|level| self.check_tokens(level, tokens, deadline))
    }

    /// A call stays in its label's queue while it waits at later checks. Otherwise a whole burst would
    /// pass on one free slot or permit, and fill the queues that other labels wait in.
    fn keep_place(&mut self, level: Level, kind: QueueKind) {
        let limiter = self.limiter(level);
        let is_limited = match kind {
            QueueKind::Concurrency => limiter.concurrency.is_limited(),
            _ => limiter.has_rate(),
        };
        if is_limited {
            self.effects.passed = self.effects.passed.with(LimitQueue(level, kind));
        }
    }

    /// Asks for a routine sync at `at`, or a little later if another instance's caller comes first.
    pub(super) fn ask_store(&mut self, LimitQueue(level, kind): LimitQueue, mut at: Time) {
        if self.limiter(level).is_outranked(kind, self.call.place()) {
            at = at.max(self.store.requested_at + YIELD_RECHECK);
        }
        (self.effects.sync_by, self.effects.is_routine) = (Some(at), true);
    }

    fn check_concurrency(&mut self, level: Level, mut deadline: Time) -> Check {
        let (slots, place) = (&self.limiter(level).concurrency, self.call.place());
        let is_apart = || self.route.breakers.is_apart_from_backlog(self.call.request.lane());
        let queue = LimitQueue(level, QueueKind::Concurrency);
        if !slots.is_limited()
            || slots.has_room_behind(self.ahead(queue))
            || (slots.has_reserve() && is_apart())
        {
            return Ok(());
        }
        if slots.is_shared() {
            deadline = self.shared_wait_deadline(deadline);
            // A sync that began after the call did may have left its label out.
            let is_in_queue =
                self.call.in_limit_queue.is_some() || !matches!(level, Level::Each(_));
            let has_asked =
                slots.was_denied() || (is_in_queue && self.store.requested_at > self.since);
            let recheck_at = self.store.requested_at + SLOTS_RECHECK;
            self.ask_store(queue, if has_asked { recheck_at } else { self.now });
        }
        if self.now >= deadline {
            // If it queued for the rate and the slot lease shrank meanwhile, the rate is the cause.
            if let Some(LimitQueue(level, QueueKind::Rate)) = self.call.in_limit_queue {
                self.blame(level);
                return self.refuse_briefly(Reason::Rate);
            }
            return self.refuse_briefly(Reason::Concurrency);
        }
        if !slots.queue.can_join(place) {
            return self.refuse_briefly(Reason::Concurrency);
        }
        self.wait_in(Queue::Limit(queue), WaitCause::Concurrency, deadline)
    }

    /// A call that cannot leave in time is refused at once, not after a useless wait.
    fn check_rate(&mut self, level: Level, mut deadline: Time) -> Check {
        let (limiter, place, now) = (self.limiter(level), self.call.place(), self.now);
        if !limiter.has_rate() {
            return Ok(());
        }
        let queue = LimitQueue(level, QueueKind::Rate);
        let ready = limiter.rate_readiness(self.ahead(queue), now);
        if ready.at <= now && ready.sync_at.is_none() {
            return Ok(());
        }
        if self.store.is_shared {
            deadline = self.shared_wait_deadline(deadline);
        }
        if ready.granted {
            deadline = (deadline + GRANT_HORIZON).min(self.call.deadline);
        }
        if ready.at > deadline || now >= deadline || !limiter.rate_queue.can_join(place) {
            return self.refuse(Reason::Rate, Some(ready.at));
        }
        let Some(sync_at) = ready.sync_at else {
            return self.wait_in(Queue::Limit(queue), WaitCause::Rate, ready.at);
        };
        self.ask_store(queue, sync_at);
        self.effects.sync_jitter = (sync_at > now).then_some(SYNC_JITTER);
        self.wait_in(Queue::Limit(queue), WaitCause::Rate, deadline)
    }

    fn check_tokens(&mut self, level: Level, tokens: u64, mut deadline: Time) -> Check {
        if tokens == 0 {
            return Ok(());
        }
        let (limiter, place, now) = (self.limiter(level), self.call.place(), self.now);
        let (mut ready_at, mut needs_store) = (now, false);
        for ready in limiter.tokens_ready(tokens, now, self.store) {
            let (TokensReady::At(at) | TokensReady::AfterSync(at)) = ready;
            ready_at = ready_at.max(at);
            needs_store |= matches!(ready, TokensReady::AfterSync(_));
        }
        let queue = LimitQueue(level, QueueKind::Tokens);
        let is_first = self.ahead(queue) == 0;
        if ready_at <= now && is_first && !needs_store {
            return Ok(());
        }

        if needs_store {
            deadline = self.shared_wait_deadline(deadline);
        }
        if ready_at > deadline || now >= deadline || !limiter.token_queue.can_join(place) {
            return self.refuse(Reason::Tokens, Some(ready_at));
        }
        if needs_store {
            self.ask_store(queue, ready_at);
        }
        // Otherwise it is woken, by the store's reply or by the call ahead.
        let until = if is_first && !needs_store { ready_at } else { deadline };
        self.wait_in(Queue::Limit(queue), WaitCause::Tokens, until)
    }
}
