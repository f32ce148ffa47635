//! The way back after an outage. Concurrency grows with each success, so an API with cold caches
//! answers slowly and is given little, and a warm one is at full load in a few round trips.

use std::time::Duration;

use crate::policy::BreakerPolicy;
use crate::time::Time;

/// A ramp that has held nobody back for this long has nothing left to protect.
const QUIET: Duration = Duration::from_secs(10);

/// Even a quiet upstream's queue leaves this many calls a second.
const SLOWEST_PACE: f64 = 10.0;

/// How many repeats can be overdue without taking up the ramp. More than a few is a slow API.
const MAX_SUSPECTS: usize = 8;

#[derive(Debug)]
pub(super) struct Ramp {
    pub outage_since: Time,
    started: Time,
    limit: u32,
    in_flight: u32,
    /// Repeats in flight, and when each is overdue and gives up its slot. Two stuck requests that
    /// hang would otherwise fill a new ramp until they timed out.
    suspects: Vec<(u64, Time)>,
    successes: u32,
    pressed_at: Time,
    /// With `breaker.wait`, the time between attempts at twice the usual rate.
    pace: Option<Duration>,
    next_send: Time,
}

impl Ramp {
    pub fn new(
        outage_since: Time,
        now: Time,
        usual_rate: f64,
        usual_latency: Duration,
        policy: &BreakerPolicy,
    ) -> Self {
        // An API whose calls take a minute cannot afford many doublings.
        let usual_concurrency = usual_rate * usual_latency.as_secs_f64();
        let pace = Duration::from_nanos((1e9 / (usual_rate * 2.0).max(SLOWEST_PACE)) as u64);
        Self {
            outage_since,
            started: now,
            limit: ((usual_concurrency / 8.0) as u32).saturating_add(2),
            in_flight: 0,
            suspects: Vec::new(),
            successes: 0,
            pressed_at: now,
            pace: (!policy.wait.is_zero()).then_some(pace),
            next_send: now,
        }
    }

    /// When the call may leave; `Time::NEVER` means once another has left or ended.
    pub fn ready_at(&self, ahead: usize, now: Time) -> Time {
        let lapses = || self.suspects.iter().map(|&(_, lapses)| lapses);
        let lapsed = lapses().filter(|&at| at <= now).count() as u32;
        if ahead > 0 {
            Time::NEVER
        } else if self.in_flight.saturating_sub(lapsed) >= self.limit {
            lapses().filter(|&at| at > now).min().unwrap_or(Time::NEVER)
        } else {
            self.next_send.max(now)
        }
    }

    /// The ramp has delayed or refused a call, so it is still needed.
    pub fn on_blocked(&mut self, now: Time) {
        self.pressed_at = now;
    }

    pub fn on_send(&mut self, now: Time, policy: &BreakerPolicy) {
        self.in_flight += 1;
        if let Some(pace) = self.pace {
            // If demand has truly doubled, a fixed pace would never empty the queue.
            let waits = now.since(self.started).as_secs() / policy.wait.max(QUIET).as_secs();
            let pace = pace / (1 << waits.min(20));
            // Timers fire up to a millisecond or two late, which must not slow the pace.
            self.next_send = self.next_send.max(now - Duration::from_millis(2)) + pace;
        }
    }

    pub fn watch(&mut self, serial: u64, lapses: Time) {
        if self.suspects.len() < MAX_SUSPECTS {
            self.suspects.push((serial, lapses));
        }
    }

    pub fn on_end(&mut self, serial: u64, answered: bool, failed: bool) {
        self.suspects.retain(|&(suspect, _)| suspect != serial);
        debug_assert!(self.in_flight > 0, "an attempt ended that the ramp never admitted");
        self.in_flight = self.in_flight.saturating_sub(1);
        self.successes = self.successes.saturating_add(answered.into());
        self.limit = (self.limit.saturating_add(answered.into()) - u32::from(failed)).max(1);
    }

    pub fn is_over(&self, waiting: usize, now: Time, policy: &BreakerPolicy) -> bool {
        let proven = self.successes >= policy.window && self.in_flight <= self.limit / 2;
        let quiet = self.in_flight == 0 && now.since(self.pressed_at) >= QUIET;
        waiting == 0 && (proven || quiet)
    }
}
