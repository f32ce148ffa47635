//! One call's place in the state machine, and what the machine and its driver tell each other.

use std::time::Duration;

use super::cost::{Account, Bill};
use super::decision::{NoRetry, WaitCause};
use super::label::Label;
use super::learned::{AllowanceId, Reading};
use super::level::{Levels, LimitQueue, LimitQueues, QueueKind};
use super::queue::Place;
use super::refusal::{Reason, Refusal};
use super::request::{Idempotency, Request};
use crate::jitter::Jitter;
use crate::policy::{LabelKind, MAX_ATTEMPTS, NonIdempotent, Timeouts};
use crate::time::Time;

/// Unique within an upstream, and larger for later calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u64);

/// What the driver must do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Send an attempt, give it up at `deadline`, and report its outcome.
    Send { attempt: u8, deadline: Time },
    /// GET the path of `breaker.probe` by `deadline`, report its outcome, and poll again.
    CheckHealth { deadline: Time },
    /// Poll again at this time, or sooner if the upstream wakes the call.
    Wait { until: Time },
    /// As `Wait`, but for the store: a sync is due, and its reply will wake the call.
    NeedLease { until: Time },
    /// Nothing was sent, and nothing will be.
    Refuse(Refusal),
    /// Give the caller the last response, or the last fault if there was none. `final_failure`
    /// says that the caller should not retry, as that would only add to the harm.
    Done { final_failure: bool },
}

/// Why the driver is finishing a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The caller has the whole result. Before [`Step::Done`] there is none, so it means `Left`.
    Completed,
    /// The caller hung up, or dropped the call.
    Left,
    /// The upstream broke off, or stalled in, the body of its response.
    CutOff,
    /// A response that began as a success went on to report an error.
    StreamError(StreamError),
    /// The caller's own request broke off, which says nothing about the upstream.
    BadRequest,
}

/// What the error at the end of a stream says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamError {
    Failure,
    RateLimit,
    OutOfCredit,
    /// It does not say whose fault it is. It may only be the news that a job has failed.
    Unexplained,
}

/// How far the attempt in flight has got. A driver that never says is taken to have sent it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Connecting,
    /// It is connected, and the guard is holding it until its departure.
    Held,
    Sent,
}

/// What sets an attempt's deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeLimit {
    Attempt,
    Total,
    Callers,
}

impl TimeLimit {
    /// The setting's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Attempt => "timeout.attempt",
            Self::Total => "timeout.total",
            Self::Callers => "the caller's own timeout",
        }
    }
}

/// Made by `Upstream::begin`. It holds permits until it is given to `Upstream::finish`.
#[derive(Debug)]
pub struct Call {
    pub(crate) id: CallId,
    pub(crate) role: Role,
    /// In observe mode, a refusal on its way from a limit over all upstreams to the call's shadow.
    pub(crate) would_refuse: Option<Box<Refusal>>,
    pub(crate) request: Request,
    /// Set on an upstream of many hosts.
    pub(crate) host: Label,
    /// The caller's own retry of a request that just failed.
    pub(crate) repeat: bool,
    /// The guard has used all of `retry.attempts` on an earlier call of this request.
    pub(crate) was_retried: bool,
    /// The last attempt met a rate limit that said how long to wait.
    pub(crate) was_told_to_wait: bool,
    pub(crate) replayable: bool,
    pub(crate) began: Time,
    pub(crate) deadline: Time,
    pub(crate) attempt_timeout: Duration,
    pub(crate) attempts: Attempts,
    pub(crate) stage: Stage,
    /// How long the attempt in flight has waited for its departure or for its own body.
    pub(crate) held_for: Duration,
    pub(crate) phase: Phase,
    pub(crate) jitter: Jitter,
    pub(crate) stream: Option<StreamHead>,
    pub(crate) last_delay: Duration,
    /// When it stops waiting for an outage to end. Set once it has queued at the breaker.
    pub(crate) outage_deadline: Option<Time>,
    /// What the next attempt is waiting for, so that each wait is reported once.
    pub(crate) waiting_for: Option<WaitCause>,
    /// The refusal to give if the deadline passes while it waits.
    pub(crate) delayed_by: Option<Reason>,
    pub(crate) in_breaker_queue: Option<BreakerId>,
    pub(crate) health_check: Option<Box<HealthCheck>>,
    /// The limit's queue that it waits in.
    pub(crate) in_limit_queue: Option<LimitQueue>,
    /// That one, and any that it has passed and keeps its place in.
    pub(crate) limit_queues: LimitQueues,
    pub(crate) is_in_learned_queues: bool,
    pub(crate) in_allowance: Option<AllowanceId>,
    /// The gauges count its attempt as in flight.
    pub(crate) is_watched: bool,
    /// Those of the response that is about to be reported.
    pub(crate) readings: Vec<Reading>,
    pub(crate) levels: Levels,
    /// For each of its labels that has a level, where the upstream keeps that allowance.
    pub(crate) allowances: [u32; LabelKind::ALL.len()],
    /// The upstream counts it as waiting.
    pub(crate) is_queued: bool,
    /// Set while it is in the queue for the store's next reply.
    pub(crate) awaits_store_since: Option<Time>,
    pub(crate) holds_slots: bool,
    /// Its attempt counts as sent and unanswered.
    pub(crate) is_unanswered: bool,
    /// What its attempts have cost so far.
    pub(crate) units: u64,
    /// Boxed, since most calls are not metered.
    pub(crate) account: Option<Box<Account>>,
}

/// In observe mode a request makes two calls. `upstream/shadow.rs` says why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Enforced,
    /// It is sent and charged, and no policy sees it.
    Observed {
        shadow: CallId,
    },
    /// The policies see it, and it is neither sent nor charged.
    Shadow,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Phase {
    /// The next attempt asks for admission from this time on.
    Waiting { from: Time },
    /// `cost` is what was charged, as a reload can change the route's cost before a refund.
    InFlight { sent: Time, cost: u64, permit: Option<BreakerPermit> },
    /// No attempt will follow. `answered` is set while a good response's body is still arriving.
    Over { step: Step, answered: Option<Answered> },
    /// It holds nothing, and has had its last event.
    Finished,
}

/// What is kept of a good attempt, in case its response goes wrong later.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Answered {
    pub sent: Time,
    pub permit: Option<BreakerPermit>,
    /// The API turned the request down for a reason that waiting does not mend.
    pub rejected: bool,
}

/// Unique within a route, and larger for later breakers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BreakerId(pub u64);

/// The breaker gives one to each attempt, and takes it back with the attempt's result.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BreakerPermit {
    pub breaker: BreakerId,
    /// Tells a result from before the breaker last opened or closed, which is ignored.
    pub epoch: u64,
    pub serial: u64,
    pub probe: bool,
}

/// The first half of a probe. If it passes, the call's own attempt is the second.
#[derive(Debug, Clone, Copy)]
pub(crate) struct HealthCheck {
    pub permit: BreakerPermit,
    pub sent: Time,
}

/// The head of a response whose answer `ends_later`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StreamHead {
    pub status: u16,
    pub sent: Time,
    pub came: Time,
}

/// The attempt bound. Its fields are private to this module and it only counts up, so no path
/// can reset it; and only `take` makes the number that a [`Step::Send`] needs.
#[derive(Debug)]
pub(crate) struct Attempts {
    used: u8,
    allowed: u8,
}

impl Attempts {
    pub fn new(allowed: u8) -> Self {
        Self { used: 0, allowed: allowed.clamp(1, MAX_ATTEMPTS) }
    }

    pub fn used(&self) -> u8 {
        self.used
    }

    pub fn left(&self) -> u8 {
        self.allowed - self.used
    }

    pub fn take(&mut self) -> Option<u8> {
        if self.used >= self.allowed {
            return None;
        }
        self.used += 1;
        Some(self.used)
    }
}

impl Call {
    /// One that is under the usual limits alone, and may make so many attempts.
    pub(crate) fn new(
        id: CallId,
        request: Request,
        (timeouts, attempts): (&Timeouts, u8),
        jitter: Jitter,
        now: Time,
    ) -> Self {
        let stretch = request.stretch();
        let total = timeouts.total(stretch);
        Self {
            id,
            role: Role::Enforced,
            would_refuse: None,
            request,
            host: Label::NONE,
            repeat: false,
            was_retried: false,
            was_told_to_wait: false,
            replayable: true,
            began: now,
            deadline: now + request.timeout.map_or(total, |own| own.min(total)),
            attempt_timeout: timeouts.attempt(stretch),
            stage: Stage::Sent,
            held_for: Duration::ZERO,
            attempts: Attempts::new(attempts),
            phase: Phase::Waiting { from: now },
            jitter,
            stream: None,
            last_delay: Duration::ZERO,
            outage_deadline: None,
            waiting_for: None,
            delayed_by: None,
            in_breaker_queue: None,
            health_check: None,
            in_limit_queue: None,
            limit_queues: LimitQueues::default(),
            is_in_learned_queues: false,
            in_allowance: None,
            is_watched: false,
            readings: Vec::new(),
            levels: Levels::USUAL,
            allowances: [0; LabelKind::ALL.len()],
            is_queued: false,
            awaits_store_since: None,
            holds_slots: false,
            is_unanswered: false,
            units: 0,
            account: None,
        }
    }

    /// In observe mode, the driver must poll this with `Upstream::poll_shadow` until it ends.
    pub fn shadow(&self) -> Option<CallId> {
        match self.role {
            Role::Observed { shadow } => Some(shadow),
            Role::Enforced | Role::Shadow => None,
        }
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.shadow().is_some()
    }

    /// `at_total` has been admitted for it at a limit over all upstreams.
    pub fn on_admitted_at_total(&mut self, at_total: &mut Self) {
        self.would_refuse = at_total.would_refuse.take();
    }

    /// An attempt is leaving, for so many quota units.
    pub(crate) fn begin_charging(&mut self, cost: u64) {
        if let Some(account) = &mut self.account {
            (account.unsettled, account.bill) = (Some(cost), None);
        }
        self.units = self.units.saturating_add(cost);
    }

    pub fn id(&self) -> CallId {
        self.id
    }

    /// What a limit over all upstreams needs to know of its request.
    pub fn request_for_total(&self) -> Request {
        let Request { labels, credential, .. } = self.request;
        Request { labels, credential, is_observed: self.is_observed(), ..Request::default() }
    }

    /// How many attempts have been sent.
    pub fn attempts(&self) -> u8 {
        self.attempts.used()
    }

    /// Lowers its bound on attempts, though not below those that it has made, or below one.
    pub fn limit_attempts(&mut self, most: u8) {
        let Attempts { used, allowed } = &mut self.attempts;
        *allowed = most.max(*used).max(1).min(*allowed);
    }

    /// The body can no longer be sent again, so the current attempt is the last.
    pub fn forbid_replay(&mut self) {
        self.replayable = false;
    }

    /// Gives the cost of the latest attempt. It is settled with that attempt's report or, if its
    /// answer `ends_later`, as the call finishes.
    pub fn set_bill(&mut self, bill: Bill) {
        if let Some(account) = &mut self.account {
            account.bill = Some(bill);
        }
    }

    /// Gives what the latest response's headers say of the provider's limits, before its report.
    pub fn set_readings(&mut self, readings: Vec<Reading>) {
        self.readings = readings;
    }

    pub fn time_left(&self, now: Time) -> Duration {
        self.deadline.since(now)
    }

    /// Time that it has spent waiting for a limit over all upstreams does not count against `wait`.
    pub fn discount_wait(&mut self, began: Time, now: Time) {
        let waited = now.since(began);
        if let Phase::Waiting { from } = &mut self.phase {
            *from = (*from + waited).min(now);
        }
        self.awaits_store_since = self.awaits_store_since.map(|since| since + waited);
    }

    /// What its settled attempts have cost, in billionths.
    pub fn cost(&self) -> u64 {
        self.account.as_ref().map_or(0, |account| account.cost)
    }

    /// Whether an attempt has been admitted and is yet to be charged.
    pub fn is_unsettled(&self) -> bool {
        self.account.as_ref().is_some_and(|account| account.unsettled.is_some())
    }

    pub fn set_stage(&mut self, stage: Stage) {
        self.stage = stage;
    }

    /// What ends the attempt in flight, if no answer does.
    pub fn time_limit(&self) -> TimeLimit {
        match self.phase {
            Phase::InFlight { sent, .. } if sent + self.attempt_timeout < self.deadline => {
                TimeLimit::Attempt
            }
            _ if self.request.timeout.is_some_and(|own| self.began + own <= self.deadline) => {
                TimeLimit::Callers
            }
            _ => TimeLimit::Total,
        }
    }

    /// Whether the caller should be told not to retry, now that the guard will not. That is only
    /// if the guard has made the retries in its place, or if no retry can help soon.
    pub(crate) fn is_final(&self, why: NoRetry, has_profile: bool) -> bool {
        let has_retried = self.was_retried || self.attempts.used() > 1;
        match why {
            NoRetry::OutOfCredit => true,
            // The provider's pause already keeps the retries apart, and it has invited them.
            NoRetry::BudgetEmpty if self.was_told_to_wait => false,
            // With no profile a POST's first failure is left to the SDK, and one must not do worse.
            NoRetry::BudgetEmpty => {
                let is_write = self.request.idempotency != Idempotency::Idempotent;
                self.repeat || has_retried || !(is_write && has_profile)
            }
            // The guard has attempts left that the caller can still use, a little later.
            NoRetry::Blocked(reason) => reason.is_final(),
            NoRetry::HintTooLong => has_retried && self.attempts.left() == 0,
            // With no fingerprint, the caller's retry would be taken for a new request.
            _ => has_retried && (self.attempts.left() == 0 || self.request.fingerprint.is_none()),
        }
    }

    /// The tokens that an attempt is likely to use. Zero if no meter has read it.
    pub(crate) fn tokens(&self) -> u64 {
        self.account.as_ref().map_or(0, |account| account.estimate.tokens)
    }

    pub(crate) fn place(&self) -> Place {
        let labels = &self.request.labels;
        Place { id: self.id, priority: labels.priority, caller: labels.caller }
    }

    pub(crate) fn awaits_reservations(&self) -> bool {
        matches!(self.in_limit_queue, Some(LimitQueue(_, QueueKind::Reservations)))
    }

    pub(crate) fn is_first_attempt(&self) -> bool {
        self.attempts.used() == 0
    }

    /// Whether it may be sent again after the upstream has, or may have, acted on it.
    pub fn is_safe_to_resend(&self, policy: NonIdempotent) -> bool {
        match self.request.idempotency {
            Idempotency::Idempotent => true,
            Idempotency::Keyed => policy != NonIdempotent::Unsent,
            Idempotency::Unsafe | Idempotency::Conditional => policy == NonIdempotent::Always,
            Idempotency::SingleUse => false,
        }
    }
}
