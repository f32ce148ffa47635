//! Which learned limits a call is under, and how limits come and go.
//!
//! A rejection is watched on its own lane and on a wider set. The wider limit comes into force only
//! if several lanes are rejected, and then leaves out the lanes that are known to be well.

use std::time::Duration;

use super::control::{Setting, Signs};
use super::gauge::Gauge;
use super::gauges::Gauges;
use super::limit::Limit;
use super::peers::{REPORTERS, Report};
use super::{Attempt, Fleet, Result};
use crate::call::{
    CallId, EventKind, LANES_TO_WIDEN, Label, Lane, LaneSet, Learned, Lesson, Place, Request,
};
use crate::health::turn::{Applicant, Turn};
use crate::policy::RouteId;
use crate::sync::{Notice, Post};
use crate::time::Time;

/// With those that are only suspected.
const MAX_LIMITS: usize = 128;

/// The lanes that a wider limit knows by name.
const MAX_TROUBLED: usize = 32;

/// The most reports in one sync.
const MAX_REPORTS: usize = 16;

/// A breaker that opens this soon after it closed has had a relapse.
const RELAPSE_TIME: Duration = Duration::from_secs(30);

/// A relapse is put down to the load if the last success came this soon after its peak.
const LOAD_TIME: Duration = Duration::from_secs(3);

/// A lane's timeouts count towards a limit that comes into force this soon after them.
const TIMEOUT_MEMORY: Duration = Duration::from_secs(30);

/// For how long after it opened a breaker counts as having tripped.
const TRIP_MEMORY: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(crate) struct Adaptive {
    gauges: Gauges,
    limits: Vec<Limit>,
    /// The lanes and the time of the last breaker to close, and of the last to open.
    closed: Option<(LaneSet, Time)>,
    opened: Option<(LaneSet, Time)>,
    /// What has happened since the route last took these.
    pub events: Vec<EventKind>,
    pub wakeups: Vec<CallId>,
}

impl Adaptive {
    pub fn new() -> Self {
        Self {
            gauges: Gauges::new(),
            limits: Vec::new(),
            closed: None,
            opened: None,
            events: Vec::new(),
            wakeups: Vec::new(),
        }
    }

    /// Whether it has no limit, and suspects none.
    pub fn is_calm(&self) -> bool {
        self.limits.is_empty()
    }

    fn covers(&self, limit: &Limit, lane: Lane) -> bool {
        if !limit.lanes.contains(lane) {
            return false;
        }
        if limit.lanes.only_lane().is_some() {
            return true;
        }
        let gauge = self.gauges.of_lane(lane);
        if !limit.is_for_rejections() {
            // Timeouts give a limit with no trial, so it spares the lanes whose callers wait.
            let is_patient = |it: &Gauge| {
                !it.is_new() && it.timed_out_at.is_none_or(|at| at + TIMEOUT_MEMORY < limit.since)
            };
            let is_untried = limit.gate.setting.is_some_and(|it| it.lesson == Lesson::Timeouts);
            return !(is_untried && gauge.is_some_and(is_patient));
        }

        let is_wide = limit.troubled_on.is_some_and(|lanes| lanes.contains(lane))
            && (!limit.is_in_force() || limit.troubled.len() >= LANES_TO_WIDEN);
        let is_suspect = limit.troubled.contains(&lane)
            || gauge
                .is_some_and(|gauge| gauge.is_thin() && gauge.rejected_at >= Some(limit.created))
            || (is_wide && gauge.is_none_or(|gauge| gauge.is_new()));
        let is_own = |it: &Limit| it.lesson == limit.lesson && it.lanes == lane.into();
        is_suspect && !self.limits.iter().any(|it| is_own(it) && it.is_in_force())
    }

    fn change_covering(&mut self, lane: Lane, mut change: impl FnMut(&mut Limit)) {
        for index in 0..self.limits.len() {
            if self.covers(&self.limits[index], lane) {
                change(&mut self.limits[index]);
            }
        }
    }

    /// The call's turn at the first limit that stops it, and how many limits come before that one.
    pub fn check(&self, call: &Applicant, now: Time) -> (Turn, usize) {
        let lane = call.request.lane();
        let limits = self.limits.iter().enumerate();
        limits
            .filter(|(_, limit)| limit.is_in_force() && self.covers(limit, lane))
            .map(|(index, limit)| (limit.gate.check(call, now), index))
            .find(|&(turn, _)| turn != Turn::Now)
            .unwrap_or((Turn::Now, usize::MAX))
    }

    /// The call waits for the limit at `stopped_at`, and keeps its place at those before it.
    pub fn stand(&mut self, (lane, place): (Lane, Place), stopped_at: usize, now: Time) {
        for index in 0..self.limits.len() {
            let belongs = index <= stopped_at && self.covers(&self.limits[index], lane);
            let limit = &mut self.limits[index];
            let was_in = limit.gate.queue.contains(place);
            if belongs && limit.is_in_force() {
                self.wakeups.extend(limit.gate.queue.stand(place, index < stopped_at));
                if !was_in && index == stopped_at && limit.gate.on_joined(now) {
                    self.wakeups.extend(limit.gate.queue.iter());
                }
            } else if was_in {
                self.wakeups.extend(limit.gate.queue.leave(place, false));
            }
        }
    }

    pub fn leave(&mut self, place: Place, is_served: bool) {
        for limit in self.limits.iter_mut().filter(|limit| limit.gate.queue.contains(place)) {
            self.wakeups.extend(limit.gate.queue.leave(place, is_served));
        }
    }

    pub fn on_refused(&mut self, stopped_at: usize, now: Time) {
        if let Some(limit) = self.limits.get_mut(stopped_at) {
            limit.tally.held += 1.0;
            limit.gate.on_refused(now);
        }
    }

    /// A caller has hung up while it waited here.
    pub fn on_given_up(&mut self, place: Place, now: Time) {
        for limit in self.limits.iter_mut().filter(|limit| limit.gate.queue.contains(place)) {
            if limit.gate.on_given_up(now) {
                self.wakeups.extend(limit.gate.queue.iter());
            }
        }
    }

    pub fn on_arrival(&mut self, request: &Request, now: Time) {
        self.change_covering(request.lane(), |it| it.on_arrival(request.labels.priority, now));
    }

    pub fn on_send(&mut self, lane: Lane, call: CallId, now: Time) {
        self.gauges.on_send(lane, now);
        self.change_covering(lane, |limit| limit.on_send(call, now));
    }

    pub fn on_result(&mut self, attempt: &Attempt, now: Time) {
        let queue = self.gauges.on_result(attempt, now);
        for limit in &mut self.limits {
            let was_counted = limit.lanes.only_lane().is_none_or(|lane| lane == attempt.lane);
            limit.on_result(attempt, was_counted && attempt.sent <= limit.created, now);
            if limit.lanes.contains(attempt.lane) {
                let sheds = attempt.result == Result::TimedOut && limit.gate.on_given_up(now);
                self.wakeups.extend(limit.gate.queue.iter().take(if sheds {
                    usize::MAX
                } else {
                    0
                }));
                self.wakeups.extend(limit.gate.queue.head());
            }
        }
        if let Some((lanes, lesson)) = queue {
            self.raise_alarm(lanes, Lesson::Queueing, lesson, now);
        }
        if let Result::Rejected(lesson) = attempt.result {
            self.suspect(attempt, lesson, now);
        }
    }

    fn suspect(&mut self, &Attempt { lane, took, .. }: &Attempt, lesson: Lesson, now: Time) {
        // One account's throttling says nothing of another's, nor one model's of another's.
        let account = Some(lane.account).filter(|_| lesson == Lesson::Throttling);
        let wider = LaneSet { account, endpoint: None, model: Some(lane.model) };
        let is_thin = self.gauges.of_lane(lane).is_none_or(Gauge::is_thin);
        for lanes in [wider, lane.into()] {
            let Some(limit) = self.find_or_add(lanes, lesson, now) else { continue };
            if limit.created == now {
                limit.on_rejection(took, now);
            }
            limit.troubled_on = Some(limit.troubled_on.map_or(lane.into(), |it| it.with(lane)));
            // A limit in force has no room for a busy lane, which can learn one of its own.
            let may_join = is_thin || !limit.is_in_force();
            if may_join && limit.troubled.len() < MAX_TROUBLED && !limit.troubled.contains(&lane) {
                limit.troubled.push(lane);
            }
        }
    }

    fn raise_alarm(&mut self, lanes: LaneSet, family: Lesson, lesson: Lesson, now: Time) {
        let includes = |limit: &Limit| limit.lesson == family && limit.lanes.includes(lanes);
        let lanes = self.limits.iter().find(|it| includes(it)).map_or(lanes, |limit| limit.lanes);
        if let Some(limit) = self.find_or_add(lanes, family, now) {
            limit.tally.alarm = Some(lesson);
        }
    }

    fn find_or_add(&mut self, lanes: LaneSet, lesson: Lesson, now: Time) -> Option<&mut Limit> {
        let found = self.limits.iter().position(|it| (it.lanes, it.lesson) == (lanes, lesson));
        if found.is_none() && self.limits.len() >= MAX_LIMITS {
            // The wider ones are kept, as they are what learns from many thin lanes.
            let is_spare = |it: &Limit| !it.is_in_force() && it.lanes.only_lane().is_some();
            let spare = self.limits.iter().rposition(is_spare)?;
            self.limits.remove(spare);
        }
        let index = found.unwrap_or_else(|| {
            self.limits.push(Limit::new(lanes, lesson, self.gauges.of(lanes).in_flight, now));
            self.limits.len() - 1
        });
        self.limits.get_mut(index)
    }

    pub fn on_breaker_closed(&mut self, lanes: LaneSet, now: Time) {
        self.closed = Some((lanes, now));
        self.gauges.on_outage_end(lanes);
    }

    pub fn on_breaker_opened(&mut self, lanes: LaneSet, now: Time) {
        self.opened = Some((lanes, now));
        let is_relapse = self
            .closed
            .take()
            .is_some_and(|(closed, at)| now < at + RELAPSE_TIME && closed.nests_with(lanes));
        let gauge = self.gauges.of(lanes);
        // One call at a time is no load, and nor is one that the API has borne for a while.
        let is_under_load =
            gauge.signs().peak >= 2.0 && gauge.served_at < gauge.peak_at + LOAD_TIME;
        if is_relapse && is_under_load {
            self.raise_alarm(lanes, Lesson::Relapse, Lesson::Relapse, now);
        }
    }

    fn signs(&self, lanes: LaneSet, now: Time) -> Signs {
        let has_tripped = self
            .opened
            .is_some_and(|(opened, at)| now < at + TRIP_MEMORY && opened.nests_with(lanes));
        Signs { has_tripped, ..self.gauges.of(lanes).signs() }
    }

    /// Lanes that are rejected together may share one limit, so that is tried first.
    fn may_begin(&self, limit: &Limit) -> bool {
        let is_shared = |it: &Limit| it.troubled.len() > 1;
        let Some(lane) = limit.lanes.only_lane() else { return is_shared(limit) };
        let is_next =
            |it: &Limit| it.lanes.contains(lane) && !it.is_in_force() && !it.is_held_off();
        !self.limits.iter().any(|it| it.lesson == limit.lesson && is_shared(it) && is_next(it))
    }

    /// Moves on the limits over this lane, or else all. Gives the time of the next report.
    pub fn advance(&mut self, lane: Option<Lane>, fleet: Fleet, now: Time) -> Option<Time> {
        let mut began = Vec::new();
        for index in 0..self.limits.len() {
            let lanes = self.limits[index].lanes;
            if lane.is_some_and(|lane| !lanes.contains(lane)) {
                continue;
            }
            let (signs, may_begin) = (self.signs(lanes, now), self.may_begin(&self.limits[index]));
            let limit = &mut self.limits[index];
            let before = limit.gate.setting;
            limit.advance(signs, may_begin, fleet, now);
            match (before, limit.gate.setting) {
                (None, Some(_)) => {
                    limit.since = now;
                    began.push((lanes, limit.lesson));
                }
                (Some(setting), None) => {
                    self.wakeups.extend(std::mem::take(&mut limit.gate.queue).iter());
                    if std::mem::take(&mut limit.is_announced) {
                        self.events.push(EventKind::LimitLifted { lanes, lesson: setting.lesson });
                    }
                }
                (Some(before), Some(after))
                    if before.test_every.is_some() != after.test_every.is_some() =>
                {
                    self.wakeups.extend(limit.gate.queue.head());
                }
                _ => {}
            }
            // Only a call can give its lanes a name.
            if let Some(Setting { lesson, measure, .. }) =
                limit.gate.setting.filter(|_| lane.is_some())
                && !std::mem::replace(&mut limit.is_announced, true)
            {
                self.events.push(EventKind::LimitLearned { lanes, lesson, measure });
            }
        }
        for (lanes, lesson) in began {
            let others = self
                .limits
                .iter_mut()
                .filter(|it| it.lesson == lesson && it.lanes.nests_with(lanes));
            others.for_each(Limit::watch_afresh);
        }
        self.limits.retain(|limit| !limit.is_over());
        self.limits.iter().filter_map(|limit| limit.report_due(fleet)).min()
    }

    pub fn take_posts(&mut self, fleet: Fleet, now: Time) -> Vec<Post> {
        let is_due =
            |index: &usize| self.limits[*index].report_due(fleet).is_some_and(|at| at <= now);
        let mut due: Vec<_> = (0..self.limits.len()).filter(is_due).collect();
        due.sort_by_key(|&index| self.limits[index].report_due(fleet));
        let post = |index: usize| {
            let (lanes, lesson) = (self.limits[index].lanes, self.limits[index].lesson);
            let signs = self.signs(lanes, now);
            let report =
                serde_json::to_value(self.limits[index].take_report(signs, fleet, now)).ok()?;
            Some(Notice::Learning { lanes, lesson, slot: fleet.rank % REPORTERS, report }.at(now))
        };
        due.into_iter().take(MAX_REPORTS).filter_map(post).collect()
    }

    /// A report that cannot be read is another version's.
    pub fn hear(&mut self, notice: &Notice, author: u64, fleet: Fleet, now: Time) {
        let Notice::Learning { lanes, lesson, slot, ref report } = *notice else { return };
        let Ok(report) = <Report as serde::Deserialize>::deserialize(report) else { return };
        let is_known = self.limits.iter().any(|it| (it.lanes, it.lesson) == (lanes, lesson));
        if (is_known || report.controller.is_some())
            && let Some(limit) = self.find_or_add(lanes, lesson, now)
        {
            limit.hear((author, slot), report, fleet, now);
        }
    }

    pub fn learned(
        &self,
        (route, host): (RouteId, Label),
        now: Time,
    ) -> impl Iterator<Item = Learned> {
        self.limits.iter().filter_map(move |limit| {
            let setting = limit.setting()?;
            Some(Learned {
                route,
                host,
                lanes: limit.lanes,
                lesson: setting.lesson,
                measure: setting.measure,
                limit: setting.value,
                is_on_trial: setting.is_on_trial,
                age: now.since(limit.since),
            })
        })
    }

    /// For a route on which it has been switched off. The gauges go on counting.
    pub fn reset(&mut self) {
        for limit in self.limits.drain(..) {
            if let Some(setting) = limit.gate.setting.filter(|_| limit.is_announced) {
                self.events
                    .push(EventKind::LimitLifted { lanes: limit.lanes, lesson: setting.lesson });
            }
        }
    }
}
