//! Which breaker a call is under, and how breakers come and go.
//!
//! A route has one breaker over all of its lanes, which mostly just watches. When that finds some
//! lanes failing, it opens a *partial* breaker on those alone, which goes again once they recover.

use std::time::Duration;

use super::blame::Blame;
use super::fleet::FleetView;
use super::history::{Entry, Mark};
use super::results::FleetResults;
use super::single::{Breaker, Change, State};
use super::{BreakerState, Context, Report, Signal};
use crate::call::{BreakerId, CallId, EventKind, Lane, LaneSet, Trip, WaitQueue};
use crate::jitter::Jitter;
use crate::time::Time;

const MAX_PARTIAL: usize = 64;

/// One failure may be chance, however many other lanes are failing.
const MIN_FAILURES: u64 = 2;

/// An open breaker whose lanes have had no call for this long is dropped.
const MAX_UNUSED: Duration = Duration::from_secs(60 * 60);

const FEW_IN_FLIGHT: usize = 128;

/// A lane is in recent use if it had an attempt this soon before the route's last call.
const RECENT_USE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Breakers {
    pub(super) whole: Breaker,
    pub(super) partial: Vec<Breaker>,
    pub(super) results: FleetResults,
    last_id: BreakerId,
    /// What has happened since the route last took these.
    pub events: Vec<EventKind>,
    pub wakeups: Vec<CallId>,
}

impl Breakers {
    pub fn new(jitter: Jitter) -> Self {
        let id = BreakerId(0);
        Self {
            whole: Breaker::new(id, LaneSet::ALL, jitter, Time::ZERO),
            partial: Vec::new(),
            results: FleetResults::default(),
            last_id: id,
            events: Vec::new(),
            wakeups: Vec::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Breaker> {
        self.partial.iter().chain([&self.whole])
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Breaker> {
        self.partial.iter_mut().chain([&mut self.whole])
    }

    pub(super) fn get_mut(&mut self, id: BreakerId) -> Option<&mut Breaker> {
        self.iter_mut().find(|breaker| breaker.id == id)
    }

    /// `None` once the breaker has gone, which woke the calls in its queue.
    pub fn queue_mut(&mut self, id: BreakerId) -> Option<&mut WaitQueue> {
        Some(&mut self.get_mut(id)?.queue)
    }

    pub fn waiting(&self) -> usize {
        self.iter().map(|breaker| breaker.queue.len()).sum()
    }

    /// The place in `iter` of the strictest breaker that covers the lane.
    fn place_of(&self, lane: Lane) -> usize {
        if self.partial.is_empty() {
            return 0;
        }
        let covering = self.iter().enumerate().filter(|(_, it)| it.coverage.covers(lane));
        let strictest = covering.min_by_key(|(_, breaker)| leniency(breaker.state()));
        strictest.map_or(self.partial.len(), |(place, _)| place)
    }

    /// The breaker that a call on this lane must pass.
    pub fn of(&self, lane: Lane) -> &Breaker {
        self.partial.get(self.place_of(lane)).unwrap_or(&self.whole)
    }

    pub fn of_mut(&mut self, lane: Lane) -> &mut Breaker {
        let place = self.place_of(lane);
        self.partial.get_mut(place).unwrap_or(&mut self.whole)
    }

    /// The route's state, which is that of the least restricted lane in recent use.
    pub fn state(&self) -> BreakerState {
        let strictest = self.iter().map(Breaker::state).min_by_key(|&state| leniency(state));
        let strictest = strictest.unwrap_or(BreakerState::Closed);
        if strictest == BreakerState::Closed {
            return strictest;
        }
        let last_call = self.iter().map(|breaker| breaker.used_at).max().unwrap_or(Time::ZERO);
        let in_use = self.iter().flat_map(|it| it.history.lanes_used_since(last_call - RECENT_USE));
        let mut state = strictest;
        for lane in in_use {
            state = std::cmp::max_by_key(state, self.of(lane).state(), |&state| leniency(state));
            if state == BreakerState::Closed {
                break;
            }
        }
        state
    }

    /// Whether the calls that fill the upstream are on other lanes. Either this one is being served
    /// and has few in flight, or no account has any in flight on its endpoint and model.
    pub fn is_apart_from_backlog(&self, lane: Lane) -> bool {
        let history = &self.of(lane).history;
        if history.has_succeeded(lane) {
            return history.in_flight(lane.into()) < FEW_IN_FLIGHT;
        }
        history.in_flight(LaneSet { account: None, ..lane.into() }) == 0
            && history.in_flight(LaneSet::ALL) > 0
    }

    /// Whether all are closed, and have nothing to tell the store.
    pub fn is_calm(&self) -> bool {
        self.partial.is_empty()
            && self.whole.state() == BreakerState::Closed
            && self.whole.next_sync() == Time::NEVER
    }

    pub fn count_open(&self) -> usize {
        self.iter().filter(|breaker| breaker.state() == BreakerState::Open).count()
    }

    pub fn on_result(&mut self, report: Report, cx: Context) {
        let Report { permit, lane, signal, sent } = report;
        for breaker in &mut self.partial {
            breaker.coverage.on_result(lane, signal);
            let left_before_it = breaker.id > permit.breaker && sent > breaker.trouble_since;
            if signal == Signal::Success && left_before_it && breaker.state() == BreakerState::Open
            {
                breaker.coverage.spare(lane);
            }
        }
        let Some(breaker) = self.get_mut(permit.breaker) else { return };
        let counts = permit.epoch == breaker.epoch && !permit.probe;
        let change = breaker.on_result(report, cx);
        let head = breaker.queue.head();
        self.wakeups.extend(head);
        if counts {
            self.results.record(signal);
        }
        if let Some(change) = change {
            self.follow_result(change, report, cx);
        }
        if counts && signal == Signal::Failure {
            self.judge_by_fleet(permit.breaker, cx);
        }
    }

    /// For an attempt that was reported as a success, and whose response then turned to an error.
    pub fn amend(&mut self, report: Report, cx: Context) {
        let change = self.get_mut(report.permit.breaker).and_then(|it| it.amend(report, cx));
        if let Some(change) = change {
            self.follow_result(change, report, cx);
        }
    }

    /// A caller's own retry has succeeded, so the failure before it cost nobody a call.
    pub fn forgive_failure(&mut self, lane: Lane, now: Time) {
        self.of_mut(lane).history.retract(lane, Mark::Failure, now);
    }

    fn follow_result(&mut self, change: Change, report: Report, cx: Context) {
        let id = report.permit.breaker;
        let Change::Tripped(trip, evidence) = change else { return self.on_change(id, change) };
        if self.results.explain_away(trip, cx.policy) {
            return;
        }
        let blame = Blame::of(&evidence, cx.policy);
        if let Some((lanes, MIN_FAILURES..)) = blame.around(report.lane) {
            self.open_on(lanes, Cause { watcher: id, trip, evidence: &evidence, blame }, cx);
        }
    }

    /// Opens the breaker on exactly these lanes, unless an open one includes them.
    pub(super) fn open_on(&mut self, lanes: LaneSet, cause: Cause, cx: Context) {
        let is_open = |it: &Breaker| it.state() == BreakerState::Open;
        let covers = |it: &Breaker| match lanes.only_lane() {
            Some(lane) => it.coverage.covers(lane),
            None => it.lanes().includes(lanes),
        };
        if self.iter().any(|breaker| is_open(breaker) && covers(breaker)) {
            return;
        }
        let Some(watcher) = self.get_mut(cause.watcher) else { return };
        let since = watcher.outage_since().unwrap_or(cx.now);
        // If the probe's lane has not failed since, its success may be all that closed the breaker.
        let probed =
            watcher.closed_by.filter(|&lane| watcher.history.last_result(lane.into()).is_none());
        let breaker = self.partial_on(lanes, cx.now);
        breaker.open(since, cx);
        let first_failure = cause.evidence.iter().find(|entry| entry.is_failure());
        breaker.trouble_since = first_failure.map_or(cx.now, |entry| entry.sent);
        for lane in cause.blame.healthy().chain(probed) {
            breaker.coverage.spare(lane);
        }
        let id = breaker.id;
        self.on_change(id, Change::Opened(cause.trip));
    }

    /// Opens the breaker over the whole route.
    pub fn open_all(&mut self, trip: Trip, cx: Context) {
        if self.whole.state() != BreakerState::Open {
            self.whole.open(self.whole.outage_since().unwrap_or(cx.now), cx);
            self.on_change(self.whole.id, Change::Opened(trip));
        }
    }

    /// Follows up a breaker that has opened or closed.
    pub(super) fn on_change(&mut self, id: BreakerId, change: Change) {
        let Some(lanes) = self.get_mut(id).map(|breaker| breaker.lanes()) else { return };
        match change {
            Change::Tripped(..) => {}
            Change::Opened(trip) => {
                // Any waiting call may now be under another breaker, or be its probe.
                let waiting: Vec<_> =
                    self.iter().flat_map(|breaker| breaker.queue.iter()).collect();
                self.wakeups.extend(waiting);
                self.partial.retain(|other| other.id == id || !lanes.includes(other.lanes()));
                self.events.push(EventKind::BreakerOpened { lanes, trip });
            }
            Change::Closed { outage } => {
                for other in self.iter_mut().filter(|other| other.id != id) {
                    other.history.forget(lanes);
                }
                self.results.end_run();
                self.events.push(EventKind::BreakerClosed { lanes, outage });
            }
        }
    }

    /// Finds or adds the partial breaker on exactly these lanes.
    pub(super) fn partial_on(&mut self, lanes: LaneSet, now: Time) -> &mut Breaker {
        let found = self.partial.iter().position(|breaker| breaker.lanes() == lanes);
        let place = found.unwrap_or_else(|| {
            if self.partial.len() >= MAX_PARTIAL {
                let least_used = self.partial.iter().min_by_key(|it| it.used_at).map(|it| it.id);
                self.drop_partial(now, |breaker| Some(breaker.id) == least_used);
            }
            self.last_id.0 += 1;
            self.partial.push(Breaker::new(self.last_id, lanes, self.whole.jitter.fork(), now));
            self.partial.len() - 1
        });
        &mut self.partial[place]
    }

    fn drop_partial(&mut self, now: Time, is_unwanted: impl Fn(&Breaker) -> bool) {
        for breaker in self.partial.extract_if(.., |breaker| is_unwanted(breaker)) {
            self.wakeups.extend(breaker.queue.iter());
            if let State::Open(outage) = &breaker.state {
                let (lanes, outage) = (breaker.lanes(), now.since(outage.since));
                self.whole.history.forget(lanes);
                self.events.push(EventKind::BreakerClosed { lanes, outage });
            }
        }
    }

    /// Ends the ramps that are over, and drops the partial breakers that have nothing left to do.
    /// `has_store` says that the store can be told of a recovery.
    pub fn tidy(&mut self, has_store: bool, cx: Context) {
        for breaker in self.iter_mut() {
            breaker.end_ramp_if_over(cx.now, cx.policy);
        }
        if !self.partial.is_empty() {
            self.drop_partial(cx.now, |breaker| {
                let is_done = breaker.state() == BreakerState::Closed
                    && !(has_store && breaker.fleet.is_unsettled(cx.now));
                is_done || (breaker.queue.len() == 0 && cx.now.since(breaker.used_at) >= MAX_UNUSED)
            });
        }
    }

    /// For a route whose breaker has been switched off.
    pub fn reset(&mut self) {
        self.partial.clear();
        self.whole.enter(State::Closed);
        self.whole.fleet = FleetView::default();
    }
}

/// Why a breaker is to open.
pub(super) struct Cause<'a> {
    /// The breaker that gathered the evidence.
    pub watcher: BreakerId,
    pub trip: Trip,
    pub evidence: &'a [Entry],
    pub blame: Blame,
}

fn leniency(state: BreakerState) -> u8 {
    match state {
        BreakerState::Open => 0,
        BreakerState::Recovering => 1,
        BreakerState::Closed => 2,
    }
}
