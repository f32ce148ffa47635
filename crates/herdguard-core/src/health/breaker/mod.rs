//! The breaker of one route: closed, open with one probe at a time, or ramping back up.
//!
//! Transitions are lazy. They happen when a call asks or reports, so an idle breaker costs nothing.

mod fleet;
mod history;
mod outage;
mod ramp;

use std::time::Duration;

use self::fleet::FleetView;
use self::history::{Finding, History, Mark};
use self::outage::Outage;
use self::ramp::Ramp;
use crate::call::WaitQueue;
use crate::call::{BreakerPermit, CallId};
use crate::call::{EventKind, Trip};
use crate::health::Baseline;
use crate::jitter::Jitter;
use crate::policy::BreakerPolicy;
use crate::time::Time;

/// The longest that new attempts hold back for the verdict on a suspected outage.
const MAX_VERDICT_WAIT: Duration = Duration::from_millis(500);
const MIN_VERDICT_WAIT: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Breaker {
    state: State,
    /// Changes when the breaker opens or closes, so that older results are ignored.
    epoch: u64,
    history: History,
    verdict_deadline: Time,
    fleet: FleetView,
    jitter: Jitter,
    pub queue: WaitQueue,
}

#[derive(Debug)]
enum State {
    Closed,
    Open(Outage),
    Recovering(Ramp),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BreakerState {
    Closed,
    Open,
    Recovering,
}

/// What the breaker needs to know of a call that asks to pass.
pub(crate) struct Candidate {
    pub id: CallId,
    pub first_attempt: bool,
    pub repeat: bool,
    /// Whether it could be retried if this attempt failed.
    pub can_fail: bool,
    /// How long it can wait for the outage to end, with `breaker.wait`.
    pub waits_until: Option<Time>,
    pub is_waiting: bool,
}

/// Why a call cannot pass yet. `ready_at` is when to ask again, unless woken sooner.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Blocked {
    AwaitingVerdict {
        ready_at: Time,
    },
    Open {
        ready_at: Time,
        next_probe: Time,
    },
    /// It could probe, if the fleet gives it the turn.
    NeedsProbe,
    Recovering {
        ready_at: Time,
    },
}

/// What an attempt says about the upstream's health.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Success,
    /// A 4xx that is about the request.
    Answer,
    Failure,
    /// The same request has failed before, and has been counted.
    RepeatedFailure,
    /// A rate limit or an empty account.
    Declined,
    /// The caller left early.
    Nothing,
}

impl Breaker {
    pub fn new(jitter: Jitter) -> Self {
        Self {
            state: State::Closed,
            epoch: 0,
            history: History::new(),
            verdict_deadline: Time::ZERO,
            fleet: FleetView::default(),
            jitter,
            queue: WaitQueue::default(),
        }
    }

    pub fn state(&self) -> BreakerState {
        match self.state {
            State::Closed => BreakerState::Closed,
            State::Open(_) => BreakerState::Open,
            State::Recovering(_) => BreakerState::Recovering,
        }
    }

    pub fn on_arrival(&mut self, repeat: bool) {
        if let State::Open(outage) = &mut self.state {
            outage.on_arrival(repeat);
        }
    }

    pub fn check(
        &self,
        call: &Candidate,
        now: Time,
        policy: &BreakerPolicy,
    ) -> Result<(), Blocked> {
        let ahead = self.queue.ahead_of(call.id);
        let (ready_at, blocked) = match &self.state {
            State::Open(outage) => {
                let ready_at = outage.ready_at(call, ahead, now);
                if ready_at <= now && self.fleet.needs_probe_grant(now) {
                    return Err(Blocked::NeedsProbe);
                }
                (ready_at, Blocked::Open { ready_at, next_probe: outage.next_probe(now) })
            }
            State::Recovering(ramp) if !ramp.is_over(self.queue.len(), now, policy) => {
                let ready_at = ramp.ready_at(ahead, now);
                (ready_at, Blocked::Recovering { ready_at })
            }
            State::Closed | State::Recovering(_) => {
                let ready_at = self.verdict_deadline;
                (ready_at, Blocked::AwaitingVerdict { ready_at })
            }
        };
        if ready_at > now { Err(blocked) } else { Ok(()) }
    }

    /// Records a result of `check` that is being enforced.
    pub fn on_checked(&mut self, result: Result<(), Blocked>, now: Time, policy: &BreakerPolicy) {
        self.end_ramp_if_over(now, policy);
        match (result, &mut self.state) {
            (Err(Blocked::NeedsProbe), _) => self.fleet.wants_probe = true,
            (Err(Blocked::Recovering { .. }), State::Recovering(ramp)) => ramp.on_blocked(now),
            _ => {}
        }
    }

    pub fn probe_at(&self) -> Option<Time> {
        match &self.state {
            State::Open(outage) => Some(outage.probe_at),
            _ => None,
        }
    }

    /// For a breaker that has been switched off.
    pub fn reset(&mut self) {
        self.enter(State::Closed);
        self.fleet = FleetView::default();
    }

    pub fn end_ramp_if_over(&mut self, now: Time, policy: &BreakerPolicy) {
        if matches!(&self.state, State::Recovering(r) if r.is_over(self.queue.len(), now, policy)) {
            self.state = State::Closed;
        }
    }

    /// An attempt that passed `check` is leaving.
    pub fn on_send(
        &mut self,
        failed_before: bool,
        now: Time,
        baseline: &Baseline,
        policy: &BreakerPolicy,
    ) -> BreakerPermit {
        let (serial, probe) = match &mut self.state {
            State::Closed => {
                if self.fleet.starts_test() {
                    self.verdict_deadline =
                        now + (baseline.latency() * 2).clamp(MIN_VERDICT_WAIT, MAX_VERDICT_WAIT);
                }
                (self.history.on_send(failed_before), false)
            }
            State::Open(outage) => {
                self.fleet.probe_granted_until = Time::ZERO;
                (outage.on_probe(now, baseline.overdue(), policy, &mut self.jitter), true)
            }
            State::Recovering(ramp) => {
                let serial = self.history.on_send(failed_before);
                ramp.on_send(now, policy);
                if failed_before {
                    ramp.watch(serial, now + baseline.overdue());
                }
                (serial, false)
            }
        };
        BreakerPermit { epoch: self.epoch, serial, probe }
    }

    /// Returns the change of state that the result caused, if any.
    pub fn on_result(
        &mut self,
        permit: BreakerPermit,
        signal: Signal,
        sent: Time,
        now: Time,
        baseline: &Baseline,
        policy: &BreakerPolicy,
    ) -> Option<EventKind> {
        if permit.epoch != self.epoch {
            return None;
        }
        self.fleet.record(permit, signal, sent);
        match &mut self.state {
            State::Closed if signal == Signal::Failure && self.fleet.doubts() => {
                let change = self.open(Trip::Fleet, now, policy);
                self.fleet.announce = false;
                return change;
            }
            State::Closed => {}
            State::Open(outage) => {
                outage.on_probe_end(
                    permit.serial,
                    now,
                    matches!(signal, Signal::Answer | Signal::Nothing),
                );
                let up = outage.is_answering(signal == Signal::Answer) || signal == Signal::Success;
                up.then(|| self.fleet.on_close(sent))?;
                return self.close(now, baseline, policy);
            }
            State::Recovering(ramp) => {
                ramp.on_end(
                    permit.serial,
                    matches!(signal, Signal::Success | Signal::Answer),
                    signal == Signal::Failure,
                );
            }
        }
        let mark = match signal {
            Signal::Success => Mark::Success,
            Signal::Failure => Mark::Failure,
            _ => Mark::Neutral,
        };
        match self.history.record(permit.serial, mark, now, policy) {
            Finding::Tripped(trip) if self.fleet.explain_away(trip, policy) => {}
            Finding::Tripped(trip) => return self.open(trip, now, policy),
            // On a busy upstream most of an outage's calls leave while the first are failing.
            Finding::Suspect if self.verdict_deadline <= now => {
                self.verdict_deadline = now + (now.since(sent) * 2).min(MAX_VERDICT_WAIT);
            }
            Finding::Suspect | Finding::Well => {}
        }
        self.end_ramp_if_over(now, policy);
        None
    }

    pub fn open(&mut self, trip: Trip, now: Time, policy: &BreakerPolicy) -> Option<EventKind> {
        let since = match &self.state {
            State::Closed => now,
            State::Open(_) => return None,
            // A relapse is the same outage, so its probes keep slowing down.
            State::Recovering(ramp) => ramp.outage_since,
        };
        let outage = Outage::new(since, now, policy, &mut self.jitter);
        self.enter(State::Open(outage));
        self.fleet.announce = true;
        Some(EventKind::BreakerOpened(trip))
    }

    fn close(
        &mut self,
        now: Time,
        baseline: &Baseline,
        policy: &BreakerPolicy,
    ) -> Option<EventKind> {
        let State::Open(outage) = &self.state else { return None };
        let since = outage.since;
        let rate = baseline.rate().unwrap_or_else(|| outage.arrival_rate(now));
        self.enter(State::Recovering(Ramp::new(since, now, rate, baseline.latency(), policy)));
        Some(EventKind::BreakerClosed { outage: now.since(since) })
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.epoch += 1;
        self.history = History::new();
        self.verdict_deadline = Time::ZERO;
    }
}
