//! Watches the latency and the load of some lanes, for the signs of a queue inside the API.
//!
//! Calls differ in size, so a high mean says nothing. In a queue that is growing, even the quickest
//! call is slower than most were a moment ago, and ever more are in flight.

use std::time::Duration;

use super::Result;
use super::control::Signs;
use crate::call::{Lane, LaneSet, Lesson};
use crate::time::Time;

/// A round of results takes at least this long, or a third of the latency, and has this many.
const SHORTEST_ROUND: Duration = Duration::from_millis(250);
const LEAST_RESULTS: u32 = 5;

/// A queue is worth a limit once the quickest call takes this many times the usual, and this much
/// longer, with this many in flight.
const INFLATED: f64 = 3.0;
const LEAST_DELAY: f64 = 0.25;
const LEAST_IN_FLIGHT: u32 = 4;

/// With this many in flight, the default limit on unanswered attempts keeps a queue from growing.
const FULL: u32 = 1000;

/// A caller who leaves sooner has not timed out.
const LEAST_TIMEOUT: Duration = Duration::from_millis(900);

/// A mean that is this many times the last is no queue.
const JUMP: f64 = 4.0;

/// The usual latency follows a higher one over about this many seconds.
const ADAPTATION: f64 = 60.0;

/// A lane with fewer results than this is too new to be called healthy.
const KNOWN_AFTER: u8 = 8;

#[derive(Debug)]
pub(super) struct Gauge {
    pub in_flight: u32,
    /// Attempts from before this are not counted.
    pub created: Time,
    pub used_at: Time,
    pub rejected_at: Option<Time>,
    pub timed_out_at: Option<Time>,

    results: u8,
    peak: u32,
    top: u32,
    last_latency: Duration,
    pub peak_at: Time,
    pub served_at: Time,
    usual: f64,
    round: Round,
    /// The mean latency and the attempts in flight at the end of the last round, and of the one before.
    earlier: [(f64, u32); 2],
    throughput: f64,
    /// The rounds in a row in which the queue has grown, and the lanes that they were on.
    growing: u8,
    growing_on: Option<LaneSet>,
}

#[derive(Debug, Default)]
struct Round {
    began: Time,
    results: u32,
    timeouts: u32,
    /// The timeouts that count towards the breaker. If all are, it is left to that.
    overdue: u32,
    sum: Duration,
    least: Option<Duration>,
    lanes: Option<LaneSet>,
    /// Those with timeouts. The callers on the others may be content to wait.
    late_lanes: Option<LaneSet>,
}

impl Gauge {
    pub fn new(now: Time) -> Self {
        Self {
            in_flight: 0,
            created: now,
            used_at: now,
            rejected_at: None,
            timed_out_at: None,

            results: 0,
            peak: 0,
            top: 0,
            last_latency: Duration::ZERO,
            peak_at: now,
            served_at: now,
            usual: 0.0,
            round: Round::default(),
            earlier: [(0.0, 0); 2],
            throughput: 0.0,
            growing: 0,
            growing_on: None,
        }
    }

    pub fn is_new(&self) -> bool {
        self.results < KNOWN_AFTER
    }

    /// Whether it has too few calls to learn a limit from soon.
    pub fn is_thin(&self) -> bool {
        self.throughput < 2.0
    }

    /// Whether a queue seems to be growing on more than one lane.
    pub fn suspects_many(&self) -> bool {
        self.growing_on.is_some_and(|lanes| lanes.only_lane().is_none())
    }

    pub fn signs(&self) -> Signs {
        let round = &self.round;
        let latency = if self.usual > 0.0 { self.earlier[0].0 } else { round.mean() };
        Signs {
            load: self.throughput * latency,
            latency,
            usual_latency: self.usual,
            peak: self.peak.into(),
            top: self.top.into(),
            last_latency: self.last_latency.as_secs_f64(),
            in_flight: self.in_flight.into(),
            ..Signs::default()
        }
    }

    pub fn on_outage_end(&mut self) {
        (self.peak, self.top) = (0, 0);
        (self.round, self.growing, self.growing_on) = (Round::default(), 0, None);
    }

    pub fn on_send(&mut self, now: Time) {
        self.in_flight += 1;
        self.top = self.top.max(self.in_flight);
        self.used_at = now;
    }

    pub fn on_end(&mut self, sent: Time) {
        if sent >= self.created {
            self.in_flight = self.in_flight.saturating_sub(1);
        }
    }

    /// To be called after `on_end`. Gives the lanes of a queue.
    pub fn on_latency(
        &mut self,
        lane: Lane,
        took: Duration,
        result: Result,
        now: Time,
    ) -> Option<(LaneSet, Lesson)> {
        let has_timed_out = match result {
            Result::Served => false,
            Result::TimedOut => true,
            Result::Abandoned if took >= LEAST_TIMEOUT => true,
            _ => return None,
        };
        self.results = self.results.saturating_add(1);
        if !has_timed_out {
            (self.served_at, self.last_latency) = (now, took);
            if self.in_flight + 1 >= self.peak {
                (self.peak, self.peak_at) = (self.in_flight + 1, now);
            }
        }
        let round = &mut self.round;
        if round.results == 0 {
            round.began = now;
        }
        round.results += 1;
        round.timeouts += u32::from(has_timed_out);
        round.overdue += u32::from(result == Result::TimedOut);
        round.sum = round.sum.saturating_add(took);
        round.least = Some(round.least.map_or(took, |least| least.min(took)));
        round.lanes = Some(round.lanes.map_or(lane.into(), |lanes| lanes.with(lane)));
        if has_timed_out {
            self.timed_out_at = Some(now);
            round.late_lanes = Some(round.late_lanes.map_or(lane.into(), |lanes| lanes.with(lane)));
        }
        let span = now.since(round.began);
        if span < SHORTEST_ROUND || round.results < LEAST_RESULTS || span < round.least? / 3 {
            return None;
        }
        self.end_round(span.as_secs_f64())
    }

    fn end_round(&mut self, span: f64) -> Option<(LaneSet, Lesson)> {
        let round = std::mem::take(&mut self.round);
        let (mean, least, lanes) = (round.mean(), round.least?.as_secs_f64(), round.lanes?);
        // A queue grows by degrees.
        if mean > self.earlier[0].0 * JUMP {
            self.earlier = [(mean, self.in_flight); 2];
        }
        let (mean_before, in_flight_before) = self.earlier[1];
        self.earlier = [(mean, self.in_flight), self.earlier[0]];
        self.throughput = f64::from(round.results - 1) / span;

        let is_growing = least > mean_before * 1.01 && self.in_flight > in_flight_before;
        self.growing = if is_growing { self.growing.saturating_add(1) } else { 0 };
        self.growing_on = Some(self.growing_on.map_or(lanes, |known| known.union(lanes)))
            .filter(|_| self.growing > 0);
        let is_inflated = self.usual > 0.0
            && least >= (self.usual * INFLATED).max(self.usual + LEAST_DELAY)
            && self.in_flight >= LEAST_IN_FLIGHT;
        let is_full = self.in_flight >= FULL;
        if round.timeouts == 0 && !(is_full && is_inflated) {
            let weight = if mean < self.usual { 0.25 } else { (span / ADAPTATION).min(0.1) };
            self.usual += (mean - self.usual) * if self.usual > 0.0 { weight } else { 1.0 };
        }

        // Callers who give up keep the calls in flight from growing, though the queue still does.
        let some_time_out = round.timeouts * 2 >= round.results && round.overdue < round.results;
        match (is_inflated, some_time_out) {
            (true, true) => Some((round.late_lanes?, Lesson::Timeouts)),
            (true, false) if is_full => Some((lanes, Lesson::Queueing)),
            (true, false) if self.growing >= 3 => Some((self.growing_on?, Lesson::Queueing)),
            _ => None,
        }
    }
}

impl Round {
    fn mean(&self) -> f64 {
        self.sum.as_secs_f64() / f64::from(self.results.max(1))
    }
}
