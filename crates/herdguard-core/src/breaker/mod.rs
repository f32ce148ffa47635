//! The breaker of one route: closed, open with one probe at a time, or ramping back up.
//!
//! Transitions are lazy. They happen when a call asks or reports, so an idle breaker costs nothing.

mod history;
mod outage;
mod peers;
mod ramp;

use std::time::Duration;

use self::history::{Finding, History, Mark};
use self::outage::Outage;
use self::peers::Peers;
use self::ramp::Ramp;
use crate::call::CallId;
use crate::event::{EventKind, Trip};
use crate::jitter::Jitter;
use crate::line::Line;
use crate::policy::BreakerPolicy;
use crate::time::Time;
use crate::usual::Usual;

/// The longest that new attempts hold back for the verdict on a suspected outage.
const LONGEST_HUSH: Duration = Duration::from_millis(500);
const SHORTEST_HUSH: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Breaker {
    state: State,
    /// Changes when the breaker opens or closes, so that older results are ignored.
    epoch: u64,
    history: History,
    hush_until: Time,
    peers: Peers,
    jitter: Jitter,
    pub line: Line,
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
pub(crate) struct Applicant {
    pub id: CallId,
    pub first_attempt: bool,
    pub repeat: bool,
    /// Whether it could be retried if this attempt failed.
    pub can_fail: bool,
    /// How long it can wait for the outage to end, with `breaker.wait`.
    pub waits_until: Option<Time>,
    pub is_waiting: bool,
}

/// Why a call cannot pass yet. `turn` is when to ask again, unless woken sooner.
pub(crate) enum Blocked {
    Hushed {
        turn: Time,
    },
    Open {
        turn: Time,
        next_probe: Time,
    },
    /// It could probe, if the fleet gives it the turn.
    NeedsProbe,
    Recovering {
        turn: Time,
    },
}

/// An attempt's receipt, to be handed back with its result.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pass {
    epoch: u64,
    serial: u64,
    pub probe: bool,
}

/// What an attempt says about the upstream's health.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sign {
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
            hush_until: Time::ZERO,
            peers: Peers::default(),
            jitter,
            line: Line::default(),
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
        &mut self,
        call: &Applicant,
        now: Time,
        policy: &BreakerPolicy,
    ) -> Result<(), Blocked> {
        self.settle(now, policy);
        let ahead = self.line.ahead_of(call.id);
        let (turn, blocked) = match &mut self.state {
            State::Closed => (self.hush_until, Blocked::Hushed { turn: self.hush_until }),
            State::Open(outage) => {
                let turn = outage.turn_of(call, ahead, now);
                let peers = &mut self.peers;
                if turn <= now && peers.outage_since.is_some() && now >= peers.probe_granted_until {
                    peers.wants_probe = true;
                    return Err(Blocked::NeedsProbe);
                }
                (turn, Blocked::Open { turn, next_probe: outage.next_probe(now) })
            }
            State::Recovering(ramp) => {
                let turn = ramp.turn_of(ahead, now);
                (turn, Blocked::Recovering { turn })
            }
        };
        if turn > now { Err(blocked) } else { Ok(()) }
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
        self.peers = Peers::default();
    }

    pub fn settle(&mut self, now: Time, policy: &BreakerPolicy) {
        if matches!(&self.state, State::Recovering(r) if r.is_over(self.line.len(), now, policy)) {
            self.state = State::Closed;
        }
    }

    /// An attempt that passed `check` is leaving.
    pub fn on_send(
        &mut self,
        failed_before: bool,
        now: Time,
        usual: &Usual,
        policy: &BreakerPolicy,
    ) -> Pass {
        let (serial, probe) = match &mut self.state {
            State::Closed => {
                if self.peers.starts_test() {
                    self.hush_until =
                        now + (usual.latency() * 2).clamp(SHORTEST_HUSH, LONGEST_HUSH);
                }
                (self.history.on_send(failed_before), false)
            }
            State::Open(outage) => {
                self.peers.probe_granted_until = Time::ZERO;
                (outage.on_probe(now, usual.overdue(), policy, &mut self.jitter), true)
            }
            State::Recovering(ramp) => {
                let serial = self.history.on_send(failed_before);
                ramp.on_send(now, policy);
                if failed_before {
                    ramp.watch(serial, now + usual.overdue());
                }
                (serial, false)
            }
        };
        Pass { epoch: self.epoch, serial, probe }
    }

    /// Returns the change of state that the result caused, if any.
    pub fn on_result(
        &mut self,
        pass: Pass,
        sign: Sign,
        (sent, now): (Time, Time),
        usual: &Usual,
        policy: &BreakerPolicy,
    ) -> Option<EventKind> {
        if pass.epoch != self.epoch {
            return None;
        }
        self.peers.record(pass, sign, sent);
        match &mut self.state {
            State::Closed if sign == Sign::Failure && self.peers.doubts() => {
                let change = self.open(Trip::Fleet, now, policy);
                self.peers.announce = false;
                return change;
            }
            State::Closed => {}
            State::Open(outage) => {
                outage.on_probe_end(pass.serial, now, matches!(sign, Sign::Answer | Sign::Nothing));
                let up = outage.is_answering(sign == Sign::Answer) || sign == Sign::Success;
                up.then(|| self.peers.on_close(sent))?;
                return self.close(now, usual, policy);
            }
            State::Recovering(ramp) => {
                ramp.on_end(
                    pass.serial,
                    matches!(sign, Sign::Success | Sign::Answer),
                    sign == Sign::Failure,
                );
            }
        }
        let mark = match sign {
            Sign::Success => Mark::Success,
            Sign::Failure => Mark::Failure,
            _ => Mark::Neutral,
        };
        match self.history.record(pass.serial, mark, now, policy) {
            Finding::Tripped(trip) if self.peers.explain_away(trip, policy) => {}
            Finding::Tripped(trip) => return self.open(trip, now, policy),
            // On a busy upstream most of an outage's calls leave while the first are failing.
            Finding::Suspect if self.hush_until <= now => {
                self.hush_until = now + (now.since(sent) * 2).min(LONGEST_HUSH);
            }
            Finding::Suspect | Finding::Well => {}
        }
        self.settle(now, policy);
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
        self.peers.announce = true;
        Some(EventKind::BreakerOpened(trip))
    }

    fn close(&mut self, now: Time, usual: &Usual, policy: &BreakerPolicy) -> Option<EventKind> {
        let State::Open(outage) = &self.state else { return None };
        let since = outage.since;
        let rate = usual.rate().unwrap_or_else(|| outage.arrival_rate(now));
        self.enter(State::Recovering(Ramp::new(since, now, rate, usual.latency(), policy)));
        Some(EventKind::BreakerClosed { outage: now.since(since) })
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.epoch += 1;
        self.history = History::new();
        self.hush_until = Time::ZERO;
    }
}
