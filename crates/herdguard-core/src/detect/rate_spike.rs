//! `rate-spike`: calls arrive several times faster than they usually do.
//!
//! The baseline is fed only by counts that have left the window, and by none while the alert
//! fires. A mean that kept moving would take a plateau for normal within minutes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::thresholds::RateSpike;
use super::{Alert, Board, Evidence};
use crate::policy::RouteId;
use crate::time::Time;

const SLOTS: usize = 12;

/// The part of its span that the baseline must have seen before it is believed.
const WARM: f64 = 1.0 / 3.0;

/// The alert ends below this part of the rate that starts it.
const CLEAR: f64 = 2.0 / 3.0;

#[derive(Debug, Default)]
pub(super) struct Detector {
    /// When the current slot began. Nothing is measured before the first call.
    start: Option<Time>,
    current: u64,
    /// The slots before it, oldest first, and how many of them there have been.
    window: [u64; SLOTS],
    filled: usize,
    in_window: u64,
    baseline: f64,
    /// The seconds that the baseline has seen, up to its span.
    seen: f64,
    incident: Option<Incident>,
}

#[derive(Debug, Clone, Copy)]
struct Incident {
    since: Time,
    peak: f64,
    calls: u64,
    /// The end of the last busy slot, and the calls up to it.
    busy: (Time, u64),
    /// When the whole window was last over the line.
    high: Time,
}

fn slot(rule: &RateSpike) -> Duration {
    rule.window.clamp(Duration::from_secs(1), Duration::from_secs(86_400)) / SLOTS as u32
}

/// The calls a second that are usual, and how many seconds of traffic that is a mean of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    pub rate: f64,
    pub seen: f64,
}

impl Detector {
    pub fn baseline(&self) -> Baseline {
        Baseline { rate: self.baseline, seen: self.seen }
    }

    /// Carries on from an earlier process, unless this one has seen more by itself.
    pub fn restore(&mut self, Baseline { rate, seen }: Baseline) {
        if seen > self.seen && rate >= 0.0 {
            (self.baseline, self.seen) = (rate, seen);
        }
    }

    pub fn on_offer(&mut self, at: Time, rule: &RateSpike) {
        self.advance(at, rule);
        self.current += 1;
    }

    fn line(&self, rule: &RateSpike) -> f64 {
        (self.baseline * rule.factor.max(1.0)).max(rule.floor)
    }

    /// Returns when the current slot began.
    fn advance(&mut self, now: Time, rule: &RateSpike) -> Time {
        let (mut start, slot) = (*self.start.get_or_insert(now), slot(rule));
        if now < start + slot {
            return start;
        }
        let seconds = slot.as_secs_f64();
        for _ in 0..=SLOTS {
            if now < start + slot {
                break;
            }
            start += slot;
            let (newest, oldest) = (std::mem::take(&mut self.current), self.window[0]);
            self.window.copy_within(1.., 0);
            self.window[SLOTS - 1] = newest;
            self.in_window = self.in_window + newest - oldest;
            if self.filled == SLOTS {
                self.learn(oldest as f64 / seconds, seconds, rule);
            }
            self.filled = SLOTS.min(self.filled + 1);
            let busy = newest as f64 / seconds > self.line(rule) * CLEAR;
            if let Some(incident) = &mut self.incident {
                incident.calls += newest;
                if busy {
                    incident.busy = (start, incident.calls);
                }
            }
        }
        // After a longer silence the window is empty, and the rest is taken in one step.
        if now >= start + slot {
            self.learn(0.0, now.since(start).as_secs_f64(), rule);
            start = now;
        }
        *self.start.insert(start)
    }

    fn learn(&mut self, rate: f64, seconds: f64, rule: &RateSpike) {
        if self.incident.is_none() {
            self.seen = (self.seen + seconds).min(rule.baseline.as_secs_f64());
            self.baseline += (rate - self.baseline) * (seconds / self.seen).min(1.0);
        }
    }

    /// Dates the spike from the first slot that was over the line.
    fn begin(&self, now: Time, start: Time, rule: &RateSpike) -> Incident {
        let over = self.line(rule) * slot(rule).as_secs_f64();
        let first = self.window.iter().position(|&calls| calls as f64 > over).unwrap_or(SLOTS);
        let calls = self.window[first..].iter().sum();
        let since = start - slot(rule) * (SLOTS - first) as u32;
        Incident { since, peak: 0.0, calls, busy: (now, calls + self.current), high: now }
    }

    pub fn tick(&mut self, now: Time, rule: &RateSpike, board: &mut Board) {
        if self.start.is_none() {
            return;
        }
        let start = self.advance(now, rule);
        let span = slot(rule).as_secs_f64() * SLOTS as f64 + now.since(start).as_secs_f64();
        let (rate, line) = ((self.in_window + self.current) as f64 / span, self.line(rule));
        let warm = self.seen > 0.0 && self.seen >= rule.baseline.as_secs_f64() * WARM;
        if self.incident.is_none() && warm && rate > line {
            self.incident = Some(self.begin(now, start, rule));
        }
        let Some(incident) = &mut self.incident else { return };
        incident.peak = incident.peak.max(rate);
        if rate > line * CLEAR {
            incident.high = now;
        }
        let Incident { since, peak, busy: (last, calls), high, .. } = *incident;
        let accepted = high == now && now.since(since) >= rule.accept_after;
        let over = accepted || (high < now && now.since(high) >= rule.clear_after);
        let (baseline, lasted) = (self.baseline, last.since(since));
        let evidence = Evidence::RateSpike { rate, peak, baseline, calls, accepted, lasted };
        board.post(Alert::new(RouteId::NONE, since, evidence), over);
        if accepted {
            self.baseline = rate.max(calls as f64 / lasted.as_secs_f64().max(span));
        }
        self.incident.take_if(|_| over);
    }
}
