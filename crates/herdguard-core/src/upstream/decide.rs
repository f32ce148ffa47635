//! Admission's decision: whether a call's next attempt may leave, must wait, or is refused.
//!
//! Everything here reads the upstream through shared references, so a decision can be reported
//! without being enforced, and no check can use up what a later one refuses. `admit` applies it.

use std::time::Duration;

use super::Upstream;
use super::adapt::Progress;
use super::pauses::Pauses;
use super::routes::Route;
use crate::call::{
    Call, CallerRetries, Decision, Level, LimitQueue, LimitQueues, NoRetry, Phase, Reason, Subset,
    WaitCause,
};
use crate::health::breaker::{self, Candidate};
use crate::health::pause;
use crate::limits::{Allowances, GRANT_HORIZON, Limiter};
use crate::sync::StoreConnection;
use crate::time::Time;

/// The wait that a refusal advises when nothing says how long its cause will last.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);

/// How often a retry that waited out an outage checks whether the budget has refilled.
const BUDGET_RECHECK: Duration = Duration::from_millis(100);

/// What enforcing a decision must do besides sending or refusing. The checks fill it in.
#[derive(Debug, Default)]
pub(super) struct Effects {
    /// The breaker's answer, if the call got that far.
    pub breaker: Option<Result<(), breaker::Blocked>>,
    /// How many quotas were checked, in the order of the call's levels.
    pub quotas_checked: usize,
    /// Where a call that is to wait does so.
    pub queue: Option<Queue>,
    /// The queues in which it keeps its place meanwhile.
    pub passed: LimitQueues,
    /// Set if it got as far as the learned limits, and there are any.
    pub learned: Option<Progress>,
    /// The most jitter to add to the wait.
    pub wait_jitter: Option<Duration>,
    /// A sync is wanted by this time, plus a jitter of up to `sync_jitter`.
    pub sync_by: Option<Time>,
    pub sync_jitter: Option<Duration>,
    /// It is for slots or rate permits, so it keeps to the fleet's pace.
    pub is_routine: bool,
    /// Whose limit or pause stopped the attempt, if not the whole upstream's.
    pub scope: Option<Subset>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Queue {
    Store { since: Time },
    Breaker { outage_deadline: Option<Time> },
    Limit(LimitQueue),
    Learned,
}

/// `Err` holds the decision of a check that stops the attempt.
pub(super) type Check = Result<(), Decision>;

pub(super) struct Admission<'a> {
    pub now: Time,
    /// When this attempt first asked for admission.
    pub since: Time,
    pub call: &'a Call,
    pub route: &'a Route,
    route_on_all_hosts: &'a Limiter,
    allowances: &'a Allowances,
    limiter: &'a Limiter,
    pauses: &'a Pauses,
    pub store: &'a StoreConnection,
    pub effects: Effects,
}

impl Decision {
    /// A retry is never refused, as its caller already has a result to be given.
    pub(super) fn refusal(call: &Call, reason: Reason, retry_at: Option<Time>) -> Self {
        if call.is_first_attempt() {
            Self::Refuse { reason, retry_at }
        } else {
            Self::GiveUp(NoRetry::Blocked(reason))
        }
    }
}

impl Upstream {
    /// What [`Upstream::poll`] would do with the call now. `None` if the call is not asking for
    /// admission, because an attempt is in flight or the call is over.
    pub fn decide(&self, call: &Call, now: Time) -> Option<Decision> {
        match call.phase {
            Phase::Waiting { from } if now < from => {
                Some(Decision::Wait { cause: WaitCause::Backoff, until: from })
            }
            Phase::Waiting { from } => Some(self.check_admission(call, from, now).0),
            Phase::InFlight { .. } | Phase::Over { .. } | Phase::Finished => None,
        }
    }

    pub(super) fn check_admission(
        &self,
        call: &Call,
        since: Time,
        now: Time,
    ) -> (Decision, Effects) {
        let route = self.routes.for_call(call.request.route);
        let mut admission = Admission {
            now,
            since: if call.awaits_reservations() { now } else { since },
            call,
            route: self.hosts.get((route.id, call.host)).unwrap_or(route),
            route_on_all_hosts: &route.limiter,
            allowances: &self.allowances,
            limiter: &self.limiter,
            pauses: &self.pauses,
            store: &self.store,
            effects: Effects::default(),
        };
        let decision = admission.check_all().err().unwrap_or(Decision::Send);
        (decision, admission.effects)
    }
}

impl<'a> Admission<'a> {
    /// The checks, in order. The first that stops the attempt gives the decision.
    fn check_all(&mut self) -> Check {
        // An operator's pause is an order and not a policy, so it holds in observe mode too.
        if self.call.is_observed() {
            return self.check_manual_pause();
        }
        let wait_deadline = self.wait_deadline(self.route.policy.wait);
        self.check_retry_is_possible()?;
        self.check_store_is_fresh()?;
        self.check_manual_pause()?;
        self.check_labels()?;
        self.check_loop()?;
        self.check_account()?;
        self.check_provider_pause(wait_deadline)?;
        self.check_breaker(wait_deadline)?;
        // Quotas come before the queues, so that no call waits only to find its quota spent.
        self.check_quotas()?;
        self.check_pace(wait_deadline)?;
        self.check_time_is_left()?;
        self.check_budget()
    }

    /// The latest that the attempt can leave, if it may wait this long. A call that waits out an
    /// outage may take as long at the other checks, or the queue that drains after the outage
    /// would be refused at the rate limit.
    fn wait_deadline(&self, wait: Duration) -> Time {
        let outage_deadline = self.call.outage_deadline.unwrap_or(Time::ZERO);
        (self.since + wait).max(outage_deadline).min(self.call.deadline)
    }

    /// Extends a deadline for a limit that the fleet shares. However short `wait` is, a call gets
    /// one reply from the store before it is refused.
    pub fn shared_wait_deadline(&self, deadline: Time) -> Time {
        // A label may be left out of the first sync, or need a second for its next limit.
        let has_labels = self.call.levels.of_labels().next().is_some();
        let awaits_reply =
            !self.store.is_down() && (self.store.synced_at <= self.since || has_labels);
        let reply_time = self.store.params.timeout + self.store.pace();
        let least = if awaits_reply { reply_time } else { GRANT_HORIZON };
        deadline.max((self.since + least).min(self.call.deadline))
    }

    pub fn limiter(&self, level: Level) -> &'a Limiter {
        match level {
            Level::Each(kind) => {
                let allowance = self.allowances.get(self.call.allowances[kind as usize]);
                debug_assert!(allowance.is_some(), "an allowance was forgotten while it was open");
                allowance.unwrap_or(self.limiter)
            }
            Level::Route => &self.route.limiter,
            Level::RouteOnAllHosts => self.route_on_all_hosts,
            Level::Upstream => self.limiter,
        }
    }

    /// How many calls go before this one. One that waits at a later check has had its turn here, or
    /// calls that stand in a different order in two queues could chase each other for ever.
    pub fn ahead(&self, queue @ LimitQueue(level, kind): LimitQueue) -> usize {
        if self.call.in_limit_queue.is_some_and(|waits_in| waits_in.is_after(queue)) {
            return 0;
        }
        self.limiter(level).queue(kind).ahead_of(self.call.place())
    }

    /// A refusal from here on is for a limit of this level.
    pub fn blame(&mut self, level: Level) {
        self.effects.scope =
            if let Level::Each(kind) = level { Some(Subset::Label(kind)) } else { None };
    }

    pub fn refuse(&self, reason: Reason, retry_at: Option<Time>) -> Check {
        Err(Decision::refusal(self.call, reason, retry_at))
    }

    pub fn refuse_briefly(&self, reason: Reason) -> Check {
        self.refuse(reason, Some(self.now + DEFAULT_RETRY_AFTER))
    }

    pub fn wait_in(&mut self, queue: Queue, cause: WaitCause, until: Time) -> Check {
        self.effects.queue = Some(queue);
        Err(Decision::Wait { cause, until })
    }

    /// Waits for the reply to a sync at `sync_at`. It passes once the store's timeout has run from
    /// `since`, or from now if the call is not waiting for the store yet.
    pub fn await_store(&mut self, cause: WaitCause, since: Option<Time>, sync_at: Time) -> Check {
        let since = since.unwrap_or(self.now);
        let until = (since + self.store.params.timeout).min(self.call.deadline);
        if self.store.is_down()
            || self.now >= until
            || !self.store.queue.can_join(self.call.place())
        {
            return Ok(());
        }
        self.effects.queue = Some(Queue::Store { since });
        self.effects.sync_by = Some(sync_at);
        Err(Decision::NeedLease { cause, until })
    }

    fn check_retry_is_possible(&self) -> Check {
        if self.call.is_first_attempt() {
            Ok(())
        } else if self.now >= self.call.deadline {
            Err(Decision::GiveUp(NoRetry::Deadline))
        } else if !self.call.replayable {
            Err(Decision::GiveUp(NoRetry::BodyNotKept))
        } else {
            Ok(())
        }
    }

    /// A call in a limit's queue passed this check before it queued. Waiting again could cost it
    /// its permit, or a second timeout on a store that has frozen.
    fn check_store_is_fresh(&mut self) -> Check {
        if self.call.in_limit_queue.is_some() || !self.store.is_stale(self.now) {
            return Ok(());
        }
        self.await_store(WaitCause::StoreSync, self.call.awaits_store_since, self.now)
    }

    fn check_manual_pause(&mut self) -> Check {
        if !self.store.is_paused() {
            let Some(scope) = self.pauses.covering(&self.call.request) else { return Ok(()) };
            self.effects.scope = Some(scope);
        }
        self.refuse(Reason::ManualPause, None)
    }

    /// A label that is new here may have used up a slow rate's burst before, which the store knows.
    fn check_labels(&mut self) -> Check {
        if let Some(kind) = self.allowances.missing(&self.call.request) {
            return self.refuse(Reason::Unlabelled(kind), None);
        }
        let mut levels = self.call.levels.of_labels();
        if self.call.in_limit_queue.is_some()
            || !levels.any(|level| self.limiter(level).has_unread_rate(self.store))
        {
            return Ok(());
        }
        self.await_store(WaitCause::StoreSync, self.call.awaits_store_since, self.now)
    }

    fn check_loop(&self) -> Check {
        let Some(request) = self.call.request.fingerprint else { return Ok(()) };
        let Some(policy) = &self.route.policy.loops else { return Ok(()) };
        let request = (request, self.call.request.other_headers);
        match self.route.loops.check(request, self.call.is_first_attempt(), self.now, policy) {
            Ok(()) => Ok(()),
            Err((reason, until)) => self.refuse(reason, Some(until)),
        }
    }

    /// A paused call waits in no queue, as calls on other accounts must not line up behind it.
    fn check_provider_pause(&mut self, mut deadline: Time) -> Check {
        let retry = &self.route.policy.retry;
        if !self.call.is_first_attempt() {
            deadline = deadline.max(self.wait_deadline(retry.cap));
        }
        match self.route.pauses.check(&self.call.request, self.now) {
            Ok(()) => Ok(()),
            Err(pause::Blocked::Until(end)) if end < deadline => {
                self.effects.wait_jitter = Some(retry.base.min(deadline.since(end)));
                Err(Decision::Wait { cause: WaitCause::ProviderPause, until: end })
            }
            Err(pause::Blocked::Until(end)) => self.refuse(Reason::ProviderPause, Some(end)),
            Err(pause::Blocked::ByTest) => self.refuse_briefly(Reason::ProviderPause),
            // A wider pause is only suspected, so a call that cannot wait for the verdict is sent.
            Err(pause::Blocked::AwaitingVerdict(until)) if until >= deadline => Ok(()),
            Err(pause::Blocked::AwaitingVerdict(until)) => {
                Err(Decision::Wait { cause: WaitCause::PauseVerdict, until })
            }
        }
    }

    fn check_breaker(&mut self, wait_deadline: Time) -> Check {
        let Some(policy) = &self.route.policy.breaker else { return Ok(()) };
        let (call, now) = (self.call, self.now);
        let outage_deadline = (!policy.wait.is_zero())
            .then(|| call.outage_deadline.unwrap_or(now + policy.wait).min(call.deadline));
        let resendable = call.is_safe_to_resend(self.route.policy.retry.non_idempotent);
        let breaker = self.route.breakers.of(call.request.lane());
        if call.health_check.as_ref().is_some_and(|check| breaker.is_probe(check.permit)) {
            return Ok(());
        }
        let candidate = Candidate {
            place: call.place(),
            first_attempt: call.is_first_attempt(),
            repeat: call.repeat,
            can_fail: call.attempts.left() > 1 && call.replayable && resendable,
            waits_until: outage_deadline,
            is_waiting: call.in_breaker_queue.is_some(),
        };
        let result = breaker.check(&candidate, now, policy);
        self.effects.breaker = Some(result);
        let Err(blocked) = result else {
            let checks_first = breaker.needs_health_check(&candidate, policy);
            return if checks_first { Err(Decision::CheckHealth) } else { Ok(()) };
        };

        let soon = now + DEFAULT_RETRY_AFTER;
        let mut deadline = outage_deadline.unwrap_or(Time::ZERO);
        let (cause, reason, ready_at, retry_at) = match blocked {
            // An outage is only suspected, so a call that cannot wait for the verdict is sent.
            breaker::Blocked::AwaitingVerdict { ready_at } if ready_at >= wait_deadline => {
                return Ok(());
            }
            breaker::Blocked::AwaitingVerdict { ready_at } => {
                return Err(Decision::Wait { cause: WaitCause::BreakerVerdict, until: ready_at });
            }
            breaker::Blocked::NeedsProbe => {
                self.await_store(WaitCause::ProbeGrant, call.awaits_store_since, now)?;
                (WaitCause::BreakerOpen, Reason::BreakerOpen, soon, soon)
            }
            breaker::Blocked::Open { ready_at, next_probe, probing_since, follows_lull } => {
                // A refusal would use up one of the caller's few retries, just as the API may be back.
                let retries = call.repeat || call.request.caller_retries != CallerRetries::Unknown;
                if let Some(sent) = probing_since.filter(|_| retries || follows_lull) {
                    deadline = deadline.max(wait_deadline.min(sent + self.route.policy.wait));
                }
                (WaitCause::BreakerOpen, Reason::BreakerOpen, ready_at, next_probe)
            }
            breaker::Blocked::Recovering { ready_at } => {
                deadline = deadline.max(wait_deadline);
                (WaitCause::Recovering, Reason::Recovering, ready_at, soon)
            }
        };
        if now >= deadline || !breaker.queue.can_join(call.place()) {
            return self.refuse(reason, Some(retry_at));
        }
        self.wait_in(Queue::Breaker { outage_deadline }, cause, ready_at.min(deadline))
    }

    /// An attempt with no time left would be paid for, and its answer thrown away.
    fn check_time_is_left(&self) -> Check {
        match self.call.delayed_by {
            Some(reason) if self.now >= self.call.deadline => self.refuse_briefly(reason),
            _ => Ok(()),
        }
    }

    fn check_budget(&self) -> Check {
        let retry = &self.route.policy.retry;
        if self.call.is_first_attempt() || self.route.budget.allows_retry(self.now, retry) {
            return Ok(());
        }
        // After an outage, the first attempts that queued behind it refill the budget as they leave.
        let recheck_at = self.now + BUDGET_RECHECK;
        if self.call.outage_deadline.is_some_and(|deadline| recheck_at < deadline) {
            return Err(Decision::Wait { cause: WaitCause::RetryBudget, until: recheck_at });
        }
        Err(Decision::GiveUp(NoRetry::BudgetEmpty))
    }
}
