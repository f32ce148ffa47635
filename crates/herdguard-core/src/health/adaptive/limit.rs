//! One learned limit, or the suspicion of one: its controller, its gate, and its place in the fleet.

use std::collections::BTreeSet;
use std::time::Duration;

use super::control::{Controller, Setting, Signs, Step, Tally};
use super::gate::Gate;
use super::peers::{self, Demand, Peers, REPORTERS, Report};
use super::trail::{Trail, Verdict};
use super::{Attempt, Fleet, Result};
use crate::call::{CallId, Lane, LaneSet, Lesson, Measure};
use crate::policy::Priority;
use crate::time::{Time, from_secs};

/// An attempt that has not been rejected in twice the usual time of a rejection, and this, will not be.
const REJECTION_MARGIN: Duration = Duration::from_millis(50);

/// The demand is counted over this long, and is zero after this much silence.
const DEMAND_TICK: Duration = Duration::from_secs(1);
const DEMAND_MEMORY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Limit {
    pub lanes: LaneSet,
    pub lesson: Lesson,
    pub created: Time,
    /// When it last came into force.
    pub since: Time,
    pub is_announced: bool,
    pub gate: Gate,
    pub tally: Tally,
    /// The first few lanes on which this guard has seen rejections, and the smallest set with all of them.
    pub troubled: Vec<Lane>,
    pub troubled_on: Option<LaneSet>,
    controller: Controller,
    epoch: u64,
    stepped_at: Time,
    trail: Trail,
    rejection_time: Duration,
    /// The attempts in flight that it has admitted, and how many it found in flight when it was made.
    admitted: BTreeSet<CallId>,
    inherited: u32,
    demand: DemandMeter,
    peers: Peers,
    /// When its next report is due, and whether it has anything to report.
    report_at: Time,
    active_at: Time,
    rejections: u32,
    has_served: bool,
}

#[derive(Debug, Default)]
struct DemandMeter {
    rates: Option<Demand>,
    counts: Demand,
    since: Time,
}

impl Limit {
    pub fn new(lanes: LaneSet, lesson: Lesson, in_flight: u32, now: Time) -> Self {
        let mut gate = Gate::default();
        gate.in_flight = in_flight;
        Self {
            lanes,
            lesson,
            created: now,
            since: now,
            is_announced: false,
            gate,
            tally: Tally::default(),
            troubled: Vec::new(),
            troubled_on: None,
            controller: Controller::new(lesson),
            epoch: 0,
            stepped_at: now,
            trail: Trail::new(lesson),
            rejection_time: Duration::ZERO,
            admitted: BTreeSet::new(),
            inherited: in_flight,
            demand: DemandMeter { since: now, ..DemandMeter::default() },
            peers: Peers::default(),
            report_at: now,
            active_at: now,
            rejections: 0,
            has_served: false,
        }
    }

    /// For the whole fleet.
    pub fn setting(&self) -> Option<Setting> {
        self.controller.setting()
    }

    pub fn is_in_force(&self) -> bool {
        self.gate.setting.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.controller.is_over() && self.peers.leader.is_none()
    }

    pub fn is_for_rejections(&self) -> bool {
        matches!(self.lesson, Lesson::Throttling | Lesson::Overload)
    }

    pub fn on_arrival(&mut self, priority: Priority, now: Time) {
        let class = Priority::ALL.iter().position(|&it| it == priority).unwrap_or(0);
        self.demand.counts[class] += 1.0;
        self.active_at = now;
    }

    pub fn on_send(&mut self, call: CallId, now: Time) {
        self.admitted.insert(call);
        self.gate.on_send(now);
        if let Some(cohort) = self.gate.setting.map_or(Some(0), |setting| setting.cohort) {
            self.tally.sent += 1.0;
            self.trail.on_send(call, (self.gate.in_flight, cohort), now);
        }
    }

    /// `was_inherited` says that the attempt was among those in flight when the limit was made.
    pub fn on_result(&mut self, attempt: &Attempt, was_inherited: bool, now: Time) {
        let Attempt { call, sent, took, result, is_distinct, .. } = *attempt;
        let was_admitted = self.admitted.remove(&call);
        if was_admitted || (was_inherited && self.inherited > 0) {
            self.inherited -= u32::from(!was_admitted);
            let goes_on = matches!(result, Result::TimedOut | Result::Abandoned);
            self.tally.answered += f64::from(result == Result::Served);
            self.tally.given_up += f64::from(goes_on);
            self.gate.on_end(goes_on.then(|| sent + self.gate.latency.max(took * 3 / 2)), now);
        }
        if !was_admitted {
            return;
        }
        self.active_at = now;
        let verdict = match result {
            Result::Rejected(lesson) if lesson == self.lesson => {
                self.on_rejection(took, now);
                Verdict::Rejected { took, is_distinct }
            }
            Result::Served => {
                let latency = self.gate.latency;
                self.has_served = true;
                self.gate.latency = if latency.is_zero() { took } else { (latency * 7 + took) / 8 };
                Verdict::Accepted { took }
            }
            Result::TimedOut if self.lesson == Lesson::Queueing => Verdict::TimedOut { took },
            Result::Abandoned => Verdict::Abandoned,
            _ => Verdict::Void,
        };
        self.trail.on_result(call, sent, verdict);
    }

    /// For a rejection, or for the one that the limit was made for.
    pub fn on_rejection(&mut self, took: Duration, now: Time) {
        self.rejection_time = took.max((self.rejection_time * 3 + took) / 4);
        self.rejections = self.rejections.saturating_add(1);
        self.gate.on_rejection(now);
    }

    pub fn is_held_off(&self) -> bool {
        self.controller.is_held_off()
    }

    /// Drops what it has seen, as another limit has just changed what the API is sent.
    pub fn watch_afresh(&mut self) {
        if self.setting().is_none() && !self.controller.is_held_off() {
            (self.controller, self.tally) = (Controller::new(self.lesson), Tally::default());
            self.trail.clear();
        }
    }

    /// Moves the controller on, if this guard leads, and gives the gate its share.
    pub fn advance(&mut self, signs: Signs, may_begin: bool, fleet: Fleet, now: Time) {
        let elapsed = now.since(std::mem::replace(&mut self.stepped_at, now)).as_secs_f64();
        let longest = self.controller.longest_latency().map(from_secs);
        let longest = longest.unwrap_or(self.rejection_time * 2 + REJECTION_MARGIN);
        self.trail.count_into(&mut self.tally, longest, now);
        self.tally.held += f64::from(self.gate.queue.head().is_some());
        self.gate.on_time_passed(elapsed, now);
        self.peers.expire(fleet.size, now);
        let demand = self.demand.read(now);
        if self.peers.leader.is_none() {
            let mut tally = std::mem::take(&mut self.tally);
            if !may_begin && self.setting().is_none() {
                tally.distinct = 0.0;
            }
            let lag =
                if fleet.size > 1 { peers::interval(fleet.size) * 3 / 2 } else { Duration::ZERO };
            let (signs, demand) = (self.peers.signs_with(signs), self.peers.demand_with(demand));
            let (lag, before) = (lag.as_secs_f64(), self.setting().map(|it| it.cohort));
            if self.controller.step(&Step { elapsed, tally, signs, demand, lag }) {
                self.begin_epoch(self.epoch + 1);
                self.report_at = now;
            } else if before != self.setting().map(|it| it.cohort) {
                self.report_at = now;
            }
        }
        let first_guess = self.gate.latency.is_zero().then_some(signs.latency);
        if let Some(latency) = self.controller.expected_latency().or(first_guess) {
            self.gate.latency = from_secs(latency);
        }
        self.gate.setting = self.setting().map(|setting| self.share_of(setting, demand, fleet));
        if self.lesson == Lesson::Relapse {
            self.gate.stagger(f64::from(fleet.rank % fleet.size) / f64::from(fleet.size), now);
        }
    }

    fn begin_epoch(&mut self, epoch: u64) {
        self.epoch = epoch;
        self.trail.clear();
        self.tally = Tally { alarm: self.tally.alarm, ..Tally::default() };
    }

    fn share_of(&self, setting: Setting, demand: Demand, fleet: Fleet) -> Setting {
        let per_second = match setting.measure {
            Measure::Concurrency => setting.value / self.gate.latency.as_secs_f64().max(1e-3),
            _ => setting.value,
        };
        let share = self.peers.share(per_second, demand, !self.is_silenced(fleet));
        let test_every = setting.test_every.map(|gap| gap / share);
        Setting { value: setting.value * share, test_every, ..setting }
    }

    fn is_silenced(&self, fleet: Fleet) -> bool {
        self.peers.is_taken(fleet.rank % REPORTERS, fleet.author, fleet.size)
    }

    /// When it next has something to tell the fleet.
    pub fn report_due(&self, fleet: Fleet) -> Option<Time> {
        let is_leader = self.peers.leader.is_none();
        // A stray rejection is no news, and an outage is the breaker's.
        let is_suspect =
            self.rejections >= 2 && (self.lesson == Lesson::Throttling || self.has_served);
        let is_noteworthy =
            !is_leader || !self.is_for_rejections() || self.is_in_force() || is_suspect;
        let has_news = self.active_at + peers::interval(fleet.size) >= self.report_at
            && (!self.controller.is_held_off() || self.report_at == self.active_at);
        (fleet.size > 1 && is_noteworthy && has_news && !self.is_silenced(fleet))
            .then_some(self.report_at)
    }

    pub fn take_report(&mut self, signs: Signs, fleet: Fleet, now: Time) -> Report {
        self.report_at = now + peers::interval(fleet.size);
        let is_leader = self.peers.leader.is_none();
        Report {
            lesson: self.lesson,
            epoch: self.epoch,
            tally: if is_leader { Tally::default() } else { std::mem::take(&mut self.tally) },
            signs,
            demand: self.demand.read(now),
            controller: is_leader.then(|| self.controller.clone()),
        }
    }

    pub fn hear(&mut self, (author, slot): (u64, u32), report: Report, fleet: Fleet, now: Time) {
        self.peers.hear(author, slot, &report, now);
        let Some(controller) = report.controller else {
            // It has given up the lead, if it had it.
            self.peers.leader.take_if(|leader| *leader == author);
            if self.peers.leader.is_none() {
                let alarm = Tally { alarm: report.tally.alarm, ..Tally::default() };
                self.tally.add(if report.epoch == self.epoch { &report.tally } else { &alarm });
                self.active_at = now;
            }
            return;
        };
        // Of two that lead, the one that has got further goes on.
        let leader = self.peers.leader.unwrap_or(fleet.author);
        let is_new = self.created == now;
        let is_ahead = (report.epoch, leader) > (self.epoch, author);
        if author == leader || is_ahead || is_new {
            self.peers.leader = Some(author);
            self.controller = controller;
            if report.epoch != self.epoch {
                // The change may be for a rejection that another guard has had.
                self.gate.credit = 0.0;
                self.begin_epoch(report.epoch);
            }
        }
    }
}

impl DemandMeter {
    fn read(&mut self, now: Time) -> Demand {
        let span = now.since(self.since);
        let latest = self.counts.map(|count| count / span.max(DEMAND_TICK / 4).as_secs_f64());
        if span >= DEMAND_TICK {
            let earlier = self.rates.unwrap_or(latest);
            let mean = |class: usize| latest[class].midpoint(earlier[class]);
            // A class that has stopped must come to nothing, or it would keep a share for ever.
            let rates = std::array::from_fn(mean).map(|it| if it < 0.01 { 0.0 } else { it });
            let rates = if span < DEMAND_MEMORY { rates } else { Demand::default() };
            *self = Self { rates: Some(rates), counts: Demand::default(), since: now };
        }
        self.rates.unwrap_or(latest)
    }
}
