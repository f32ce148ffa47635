//! Learns a concurrency from an API that went down again as the load came back.
//!
//! The limit starts just under the most that the API was seen to bear. Another test can cost another
//! outage, so it is held for a while before it is probed, and for longer while the API is slow, as
//! one with cold caches is.
//!
//! An API can also go up and down whatever its load. So the limit leaves room for all the calls at
//! their usual latency, unless the API is cold or has gone down twice at the same load.

use serde::{Deserialize, Serialize};

use super::{CALM, HoldOff, Overflow, Setting, Step, growth};
use crate::call::{Lesson, Measure};

const FIRST_HOLD: f64 = 2.0;
const LONGEST_HOLD: f64 = 120.0;

/// An API at this multiple of its usual latency is cold, and time passes this much slower for it.
const COLD: f64 = 1.5;
const COLD_SLOWDOWN: f64 = 10.0;

/// The limit is at most this share of the load at which the API went down.
const MARGIN: f64 = 0.75;
const FLEET_MARGIN: f64 = 0.45;

const HEADROOM: f64 = 1.25;

/// The guards of a fleet see one relapse within this time of each other.
const SAME_RELAPSE: f64 = 2.0;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(in crate::health::adaptive) struct Relapse {
    value: Option<f64>,
    /// The value as it was set, before it grew.
    set_to: f64,
    /// The most in flight before the last relapse, and whether the one before had as many.
    peak: f64,
    is_repeated: bool,
    floor: f64,
    /// Since the last relapse, and whether that has yet to be acted on.
    relapse_age: Option<f64>,
    is_pending: bool,
    /// Relapses that the limit, as it was set, did not prevent.
    strikes: u8,
    hold: f64,
    /// The seconds of service since it was set.
    quiet: f64,
    since_success: f64,
    usual_latency: f64,
    latency: f64,
    pub(super) hold_off: HoldOff,
    /// Since the limit last held a call up.
    pub(super) calm: f64,
}

impl Relapse {
    pub fn setting(&self) -> Option<Setting> {
        Some(Setting {
            lesson: Lesson::Relapse,
            measure: Measure::Concurrency,
            value: self.value?.max(self.floor).round(),
            test_every: None,
            overflow: Overflow::Refused,
            is_on_trial: false,
            cohort: Some(0),
        })
    }

    pub fn longest_latency(&self) -> f64 {
        (self.latency * 8.0).max(1.0)
    }

    pub fn step(&mut self, step: &Step) -> bool {
        let Step { elapsed, ref tally, .. } = *step;
        self.hold_off.pass(elapsed);
        self.relapse_age = self.relapse_age.map(|age| age + elapsed);
        self.since_success += elapsed;
        // While the breaker is open the limit holds nobody up, and is needed all the more.
        let is_needed = tally.held > 0.0 || (tally.accepted == 0.0 && step.signs.has_tripped);
        self.calm = if is_needed { 0.0 } else { self.calm + elapsed };

        let usual_load = step.demand * self.usual_latency;
        self.floor =
            if self.is_repeated || self.is_cold() { 0.0 } else { usual_load * HEADROOM + 1.0 };

        if tally.alarm.is_some() && self.relapse_age.is_none_or(|age| age >= SAME_RELAPSE) {
            (self.relapse_age, self.is_pending) = (Some(0.0), !self.hold_off.is_on());
        }
        if self.is_pending && self.relapse_age >= Some(step.lag) {
            self.is_pending = false;
            self.on_relapse(step);
            return true;
        }
        if self.calm >= CALM && self.value.take().is_some() {
            return true;
        }
        if tally.accepted > 0.0 {
            self.latency += (tally.latency() - self.latency) * (tally.accepted / 8.0).min(1.0);
            self.grow();
        }
        false
    }

    fn on_relapse(&mut self, Step { signs, lag, .. }: &Step) {
        let last_peak = std::mem::replace(&mut self.peak, signs.peak);
        self.is_repeated = signs.peak >= 8.0 && (signs.peak - last_peak).abs() <= signs.peak / 10.0;
        // The guards of a fleet did not all have their most in flight at the same moment.
        let margin = if *lag > 0.0 { FLEET_MARGIN } else { MARGIN };
        let borne = signs.peak.min(signs.top * margin);
        let borne =
            self.value.map_or(borne, |value| (value * margin).min(borne.max(self.set_to * margin)));
        let was_no_help = self.value.is_some_and(|value| value.round() <= self.set_to.round());
        self.strikes = if was_no_help { self.strikes + 1 } else { 0 };
        if self.strikes >= if self.is_cold() { 4 } else { 2 } {
            self.hold_off.begin();
            self.value = None;
            return;
        }
        if self.value.is_none() {
            (self.usual_latency, self.latency) = (signs.usual_latency, signs.last_latency);
        }
        self.set_to = borne.max(1.0);
        self.hold = (self.hold * 2.0).clamp(FIRST_HOLD, LONGEST_HOLD);
        (self.value, self.quiet, self.calm) = (Some(self.set_to), 0.0, 0.0);
    }

    fn is_cold(&self) -> bool {
        self.latency > self.usual_latency * COLD
    }

    fn grow(&mut self) {
        let served_for = std::mem::take(&mut self.since_success).min(1.0);
        let ticks = if self.is_cold() { served_for / COLD_SLOWDOWN } else { served_for };
        self.quiet += ticks;
        if let Some(value) = self.value.as_mut().filter(|_| self.quiet > self.hold) {
            *value = (*value * growth(20.0 + self.quiet - self.hold, ticks)).min(1e9);
        }
    }
}
