//! A gauge for a route as a whole, and one for each of its lanes in recent use.

use std::collections::BTreeMap;
use std::time::Duration;

use super::gauge::Gauge;
use super::{Attempt, Result};
use crate::call::{Lane, LaneSet, Lesson};
use crate::time::Time;

/// Past this many lanes the idle ones are dropped, and until some are, new ones get no gauge.
const MAX_LANES: usize = 256;
const MAX_IDLE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Gauges {
    whole: Gauge,
    lanes: BTreeMap<Lane, Gauge>,
    swept_at: Time,
}

impl Gauges {
    pub fn new() -> Self {
        Self { whole: Gauge::new(Time::ZERO), lanes: BTreeMap::new(), swept_at: Time::ZERO }
    }

    pub fn of_lane(&self, lane: Lane) -> Option<&Gauge> {
        self.lanes.get(&lane)
    }

    /// The gauge that stands for these lanes.
    pub fn of(&self, lanes: LaneSet) -> &Gauge {
        lanes.only_lane().and_then(|lane| self.of_lane(lane)).unwrap_or(&self.whole)
    }

    pub fn on_send(&mut self, lane: Lane, now: Time) {
        self.whole.on_send(now);
        if let Some(gauge) = self.lanes.get_mut(&lane) {
            return gauge.on_send(now);
        }
        if self.lanes.len() >= MAX_LANES && now >= self.swept_at + MAX_IDLE {
            self.swept_at = now;
            self.lanes.retain(|_, gauge| gauge.in_flight > 0 || now < gauge.used_at + MAX_IDLE);
        }
        if self.lanes.len() < MAX_LANES {
            self.lanes.entry(lane).or_insert_with(|| Gauge::new(now)).on_send(now);
        }
    }

    /// Gives the lanes of a queue that has shown itself.
    pub fn on_result(&mut self, attempt: &Attempt, now: Time) -> Option<(LaneSet, Lesson)> {
        let Attempt { lane, sent, took, result, .. } = *attempt;
        let read = |gauge: &mut Gauge| {
            gauge.on_end(sent);
            if let Result::Rejected(_) = result {
                gauge.rejected_at = Some(now);
            }
            gauge.on_latency(lane, took, result, now)
        };
        let (of_all, of_lane) = (read(&mut self.whole), self.lanes.get_mut(&lane).and_then(read));
        // A queue that many lanes stand in gets no shorter if one of them holds back.
        of_all.or(of_lane.filter(|_| !self.whole.suspects_many()))
    }

    pub fn on_outage_end(&mut self, lanes: LaneSet) {
        let within = self.lanes.iter_mut().filter(|(lane, _)| lanes.contains(**lane));
        within.map(|(_, gauge)| gauge).chain([&mut self.whole]).for_each(Gauge::on_outage_end);
    }
}
