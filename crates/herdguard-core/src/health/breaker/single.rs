//! One breaker: closed, open with one probe at a time, or ramping back up.

use std::time::Duration;

use super::coverage::Coverage;
use super::fleet::FleetView;
use super::history::{Entry, Evidence, Finding, History, Mark};
use super::outage::Outage;
use super::ramp::Ramp;
use super::{Blocked, BreakerState, Candidate, Context, Report, Signal};
use crate::call::{BreakerId, BreakerPermit, Lane, LaneSet, Trip, WaitQueue};
use crate::health::verdict_wait;
use crate::jitter::Jitter;
use crate::policy::BreakerPolicy;
use crate::time::Time;

#[derive(Debug)]
pub(crate) struct Breaker {
    pub id: BreakerId,
    pub queue: WaitQueue,
    pub(super) coverage: Coverage,
    pub(super) state: State,
    pub(super) history: History,
    pub(super) fleet: FleetView,
    pub(super) jitter: Jitter,
    pub(super) verdict_deadline: Time,
    /// When the first attempt in the evidence for its outage was sent.
    pub(super) trouble_since: Time,
    /// The lane of the probe that closed it.
    pub(super) closed_by: Option<Lane>,
    /// When a call last arrived on its lanes.
    pub(super) used_at: Time,
    /// Changes when the breaker opens or closes, so that older results are ignored.
    pub(super) epoch: u64,
}

#[derive(Debug)]
pub(super) enum State {
    Closed,
    Open(Outage),
    Recovering(Ramp),
}

/// What a result, or news from the fleet, has led to.
pub(super) enum Change {
    /// Some of its lanes are failing. The set finds which, and opens a breaker on them.
    Tripped(Trip, Evidence),
    Opened(Trip),
    Closed {
        outage: Duration,
    },
}

impl Breaker {
    pub(super) fn new(id: BreakerId, lanes: LaneSet, jitter: Jitter, now: Time) -> Self {
        Self {
            id,
            queue: WaitQueue::default(),
            coverage: Coverage::new(lanes),
            state: State::Closed,
            history: History::new(),
            fleet: FleetView::default(),
            jitter,
            verdict_deadline: Time::ZERO,
            trouble_since: Time::NEVER,
            closed_by: None,
            used_at: now,
            epoch: 0,
        }
    }

    pub fn state(&self) -> BreakerState {
        match self.state {
            State::Closed => BreakerState::Closed,
            State::Open(_) => BreakerState::Open,
            State::Recovering(_) => BreakerState::Recovering,
        }
    }

    pub(super) fn lanes(&self) -> LaneSet {
        self.coverage.lanes
    }

    /// When its outage began, if it is open or recovering.
    pub(super) fn outage_since(&self) -> Option<Time> {
        match &self.state {
            State::Closed => None,
            State::Open(outage) => Some(outage.since),
            State::Recovering(ramp) => Some(ramp.outage_since),
        }
    }

    pub fn on_arrival(&mut self, repeat: bool, now: Time) {
        self.used_at = now;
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
        let ahead = self.queue.ahead_of(call.place);
        let (ready_at, blocked) = match &self.state {
            State::Open(outage) => {
                let ready_at = outage.ready_at(call, ahead, now, policy);
                if self.fleet.needs_probe_grant(now) {
                    if ready_at <= now {
                        return Err(Blocked::NeedsProbe);
                    }
                } else if outage.allows_early_probe(call, now) {
                    return Ok(());
                }
                let (next_probe, probing_since) = (outage.next_probe(now), outage.probing_since());
                let follows_lull = outage.probe_follows_lull();
                (ready_at, Blocked::Open { ready_at, next_probe, probing_since, follows_lull })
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

    /// Whether a call that has passed `check` must GET the health path before it leaves.
    pub fn needs_health_check(&self, call: &Candidate, policy: &BreakerPolicy) -> bool {
        matches!(&self.state, State::Open(outage) if outage.needs_health_check(call, policy))
    }

    /// Whether the permit is that of its probe in flight.
    pub fn is_probe(&self, permit: BreakerPermit) -> bool {
        (permit.breaker, permit.epoch) == (self.id, self.epoch)
            && matches!(&self.state, State::Open(outage) if outage.is_probe(permit.serial))
    }

    /// Records a result of `check` that is being enforced.
    pub fn on_checked(&mut self, result: Result<(), Blocked>, now: Time, policy: &BreakerPolicy) {
        self.end_ramp_if_over(now, policy);
        match (result, &mut self.state) {
            (Err(Blocked::NeedsProbe), _) => self.fleet.want_probe(),
            (Err(Blocked::Recovering { .. }), State::Recovering(ramp)) => ramp.on_blocked(now),
            _ => {}
        }
    }

    pub(super) fn probe_at(&self) -> Option<Time> {
        match &self.state {
            State::Open(outage) => Some(outage.probe_at),
            _ => None,
        }
    }

    pub(super) fn end_ramp_if_over(&mut self, now: Time, policy: &BreakerPolicy) {
        if matches!(&self.state, State::Recovering(r) if r.is_over(self.queue.len(), now, policy)) {
            self.state = State::Closed;
        }
    }

    /// An attempt that passed `check` is leaving.
    pub fn on_send(&mut self, lane: Lane, failed_before: bool, cx: Context) -> BreakerPermit {
        if let State::Open(outage) = &mut self.state {
            outage.tried_at = cx.now;
        }
        self.give_permit(lane, failed_before, cx)
    }

    pub fn on_health_check(&mut self, lane: Lane, cx: Context) -> BreakerPermit {
        self.give_permit(lane, false, cx)
    }

    fn give_permit(&mut self, lane: Lane, failed_before: bool, cx: Context) -> BreakerPermit {
        let Context { now, baseline, policy } = cx;
        let (serial, probe) = match &mut self.state {
            State::Closed => {
                if self.fleet.starts_test() {
                    self.verdict_deadline = now + verdict_wait(baseline.latency());
                }
                (self.history.on_send(lane, failed_before, now), false)
            }
            State::Open(outage) => {
                self.fleet.on_probe();
                (outage.on_probe(now, baseline.overdue(), policy, &mut self.jitter), true)
            }
            State::Recovering(ramp) => {
                let serial = self.history.on_send(lane, failed_before, now);
                ramp.on_send(now, policy);
                if failed_before {
                    ramp.watch(serial, now + baseline.overdue());
                }
                (serial, false)
            }
        };
        BreakerPermit { breaker: self.id, epoch: self.epoch, serial, probe }
    }

    pub(super) fn on_result(&mut self, report: Report, cx: Context) -> Option<Change> {
        let Report { permit, signal, sent, .. } = report;
        if permit.epoch != self.epoch {
            return None;
        }
        self.fleet.record(permit, signal, sent);
        match &mut self.state {
            State::Closed if signal == Signal::Failure && self.fleet.doubts() => {
                self.open(cx.now, cx);
                self.fleet.announce = false;
                return Some(Change::Opened(Trip::Fleet));
            }
            State::Closed => {}
            State::Open(outage) => {
                let showed_nothing = matches!(signal, Signal::Answer | Signal::Nothing);
                outage.on_probe_end(permit.serial, cx.now, showed_nothing);
                let up = outage.is_answering(signal == Signal::Answer) || signal == Signal::Success;
                return if up { self.close(report, cx) } else { None };
            }
            State::Recovering(ramp) => {
                let answered = matches!(signal, Signal::Success | Signal::Answer);
                ramp.on_end(permit.serial, answered, signal == Signal::Failure);
            }
        }
        let change = self.record(report, false, cx);
        if change.is_none() {
            self.end_ramp_if_over(cx.now, cx.policy);
        }
        change
    }

    /// Puts this result in the place of the success that was reported for the attempt.
    pub(super) fn amend(&mut self, report: Report, cx: Context) -> Option<Change> {
        let Report { permit, signal, lane, .. } = report;
        if let State::Recovering(ramp) = &self.state
            && permit.probe
            && permit.epoch + 1 == self.epoch
            && signal == Signal::Failure
        {
            self.open(ramp.outage_since, cx);
            return Some(Change::Opened(Trip::Probe));
        }
        if permit.epoch != self.epoch || permit.probe {
            return None;
        }
        self.history.retract(lane, Mark::Success, cx.now);
        self.record(report, true, cx)
    }

    fn record(&mut self, report: Report, late: bool, cx: Context) -> Option<Change> {
        let (serial, lane, now) = (report.permit.serial, report.lane, cx.now);
        let mark = match report.signal {
            Signal::Success => Mark::Success,
            Signal::Failure => Mark::Failure,
            _ => Mark::Neutral,
        };
        self.history.record(serial, Entry { lane, sent: report.sent, mark }, now, cx.policy);
        if mark != Mark::Failure {
            return None;
        }
        match self.history.judge(serial, lane, late, cx) {
            Finding::Tripped(trip, evidence) => return Some(Change::Tripped(trip, evidence)),
            // On a busy upstream most of an outage's calls leave while the first are failing.
            Finding::Suspect if self.verdict_deadline <= now => {
                self.verdict_deadline = now + verdict_wait(now.since(report.sent));
            }
            Finding::Suspect | Finding::Well => {}
        }
        None
    }

    /// `since` is when the outage began. A relapse is the same outage, so its probes keep slowing.
    pub(super) fn open(&mut self, since: Time, cx: Context) {
        let outage = Outage::new(since, cx.now, cx.policy, &mut self.jitter);
        self.enter(State::Open(outage));
        self.fleet.announce = true;
    }

    fn close(&mut self, probe: Report, cx: Context) -> Option<Change> {
        let State::Open(outage) = &self.state else { return None };
        let Context { now, baseline, policy } = cx;
        let since = outage.since;
        let rate = baseline.rate().unwrap_or_else(|| outage.arrival_rate(now));
        self.enter(State::Recovering(Ramp::new(since, now, rate, baseline.latency(), policy)));
        self.fleet.on_close(probe.sent);
        self.closed_by = Some(probe.lane);
        Some(Change::Closed { outage: now.since(since) })
    }

    pub(super) fn enter(&mut self, state: State) {
        self.state = state;
        self.epoch += 1;
        self.history = History::new();
        self.verdict_deadline = Time::ZERO;
    }
}
