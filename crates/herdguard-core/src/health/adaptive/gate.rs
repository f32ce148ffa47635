//! Holds calls to this guard's share of a learned limit.

use std::time::Duration;

use super::control::{Overflow, Setting};
use crate::call::{Measure, Reason, WaitQueue};
use crate::health::turn::{Applicant, Turn};
use crate::time::{Time, from_secs};

/// Timers fire this much late, which must not slow the pace.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// The first call in the queue asks this often, which is what moves the controller on.
const RECHECK: Duration = Duration::from_millis(100);

/// The seconds of an unused rate that can be saved up.
const MAX_CREDIT: f64 = 30.0;

/// A backlog that reaches a new high at least this often, for this long, will not clear by itself.
const NEW_HIGH_EVERY: Duration = Duration::from_secs(3);
const GROWTH_TIME: Duration = Duration::from_secs(8);

/// Nor is one worth keeping once this many callers have given up.
const MAX_GIVEN_UP: u8 = 3;

/// Shedding ends once it has had nothing to refuse for this long.
const SHEDDING_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Gate {
    pub queue: WaitQueue,
    /// With this guard's share as its value.
    pub setting: Option<Setting>,
    pub in_flight: u32,
    /// The usual time that an attempt takes.
    pub latency: Duration,
    last_send: Time,
    /// No slot is free before this.
    rests_until: Time,
    /// A fraction of a slot is a slot for part of the time. This is when it was last taken.
    fraction_taken: Time,
    /// Until when the API may be working on each attempt that was given up, which keeps its slot.
    abandoned: Vec<Time>,
    /// The permits that have gone unused since the last rejection. An API that takes bursts has
    /// saved them up, so they serve the calls that would otherwise be refused.
    pub credit: f64,
    backlog: Backlog,
}

/// A queue that has been moved out of the API is as patient as the API's own. A burst, or a fixed
/// number of workers, then loses no call. Only a lasting overload is shed.
#[derive(Debug, Default)]
struct Backlog {
    high: usize,
    high_at: Time,
    growing_since: Time,
    given_up: u8,
    sheds_until: Time,
}

impl Gate {
    pub fn check(&self, call: &Applicant, now: Time) -> Turn {
        let Some(setting) = self.setting else { return Turn::Now };
        let ahead = self.queue.ahead_of(call.place);
        let (ready_at, likely_at) = match setting.measure {
            Measure::Concurrency => self.slot_at(setting.value, ahead, now),
            _ => self.permit_at(setting, ahead, now),
        };
        if ready_at <= now {
            return Turn::Now;
        }

        let is_shedding = now < self.backlog.sheds_until
            && setting.measure == Measure::Concurrency
            && setting.overflow != Overflow::Sent;
        let (deadline, is_hopeless) = match setting.overflow {
            // A longer queue would serve no more calls, and only serve them later.
            _ if is_shedding => (call.waits_until, ahead as f64 >= (setting.value / 3.0).max(2.0)),
            Overflow::Waits => (call.waits_until.max(call.deadline - self.latency * 2), false),
            _ => (call.waits_until, likely_at > call.waits_until),
        };
        let is_late = now >= deadline || !self.queue.can_join(call.place);
        let may_refuse = match setting.overflow {
            Overflow::Sent => false,
            Overflow::Refused => true,
            Overflow::Waits => is_shedding || !setting.is_on_trial,
        };
        let has_credit = self.credit >= 2.0 && setting.test_every.is_none();
        if (is_late && !may_refuse) || ((is_late || is_hopeless) && has_credit) {
            return Turn::Now;
        }
        let reason = Reason::Learned(setting.lesson, setting.measure);
        if is_late || (is_hopeless && may_refuse) {
            return Turn::Never { reason, retry_at: likely_at };
        }
        // Any other is woken as it comes to the front.
        let is_first = self.queue.head().is_none_or(|head| head == call.place.id) || ahead == 0;
        let until = if is_first { ready_at.min(now + RECHECK).min(deadline) } else { deadline };
        Turn::Later { reason, until }
    }

    /// When the call can leave, and when that is likely to be.
    fn permit_at(&self, setting: Setting, ahead: usize, now: Time) -> (Time, Time) {
        let after =
            |gap: f64| (self.last_send + from_secs(gap)).max(now) + from_secs(gap * ahead as f64);
        let likely_at = after(1.0 / setting.value);
        (setting.test_every.map_or(likely_at, after), likely_at)
    }

    fn slot_at(&self, slots: f64, ahead: usize, now: Time) -> (Time, Time) {
        let taken = (self.in_flight as usize + self.abandoned.len() + ahead) as f64;
        let ready_at = if taken + 1.0 <= slots {
            self.rests_until
        } else if taken < slots {
            // The guard is over its whole slots until the next attempt ends.
            let lasts = self.latency.as_secs_f64() / slots.ceil();
            (self.fraction_taken + from_secs(lasts / (slots - taken))).max(self.rests_until)
        } else {
            Time::NEVER
        };
        (ready_at, now + from_secs(self.latency.as_secs_f64() * ahead as f64 / slots))
    }

    pub fn on_time_passed(&mut self, elapsed: f64, now: Time) {
        self.abandoned.retain(|&until| until > now);
        self.credit = match self.setting {
            Some(Setting { measure: Measure::Rate, value, .. }) => {
                (self.credit + value * elapsed).min(value * MAX_CREDIT)
            }
            _ => 0.0,
        };
    }

    /// Guards with less than a slot each must not all come back from an outage together, so each
    /// waits for its `phase`, from 0 to 1, of the time between its turns.
    pub fn stagger(&mut self, phase: f64, now: Time) {
        if let Some(setting) = self.setting.filter(|it| it.value < 1.0 && self.queue.len() == 0) {
            let period = self.latency.as_secs_f64() / setting.value;
            self.fraction_taken = self.fraction_taken.max(now - from_secs(period * (1.0 - phase)));
        }
    }

    pub fn on_send(&mut self, now: Time) {
        self.in_flight += 1;
        self.credit = (self.credit - 1.0).max(0.0);
        let Some(setting) = self.setting else { return self.last_send = now };
        let over = f64::from(self.in_flight) + self.abandoned.len() as f64 - setting.value;
        if over > 0.0 && over < 1.0 {
            self.fraction_taken = now;
        }
        let due = self.last_send + from_secs(1.0 / setting.value);
        self.last_send = due.max(now - TIMER_SLACK).min(now);
    }

    pub fn on_end(&mut self, abandoned_until: Option<Time>, now: Time) {
        self.in_flight = self.in_flight.saturating_sub(1);
        let has_slots = self.setting.is_some_and(|it| it.measure == Measure::Concurrency);
        self.abandoned.extend(abandoned_until.filter(|&until| has_slots && until > now));
    }

    /// A slot that is rejected is free again at once, and must not take the whole queue with it.
    pub fn on_rejection(&mut self, now: Time) {
        self.credit = 0.0;
        let slots = self.setting.map_or(1.0, |setting| setting.value.max(1.0));
        self.rests_until = now + from_secs(self.latency.as_secs_f64() / slots);
    }

    /// A call has joined the queue. Returns whether shedding has begun.
    pub fn on_joined(&mut self, now: Time) -> bool {
        let (backlog, len) = (&mut self.backlog, self.queue.len() + self.in_flight as usize);
        if self.queue.len() <= 1 && now > backlog.high_at + NEW_HIGH_EVERY {
            (backlog.high, backlog.given_up) = (0, 0);
        }
        if len <= backlog.high {
            return false;
        }
        let longest = NEW_HIGH_EVERY.max(backlog.high_at.since(backlog.growing_since) / 2);
        if now > backlog.high_at + longest || backlog.high == 0 {
            backlog.growing_since = now;
        }
        // A high must stand out from the ups and downs of a backlog that is steady.
        (backlog.high, backlog.high_at) = (len + len / 8, now);
        let is_proven = self.setting.is_some_and(|setting| !setting.is_on_trial);
        is_proven && now >= backlog.growing_since + GROWTH_TIME && self.shed(now)
    }

    /// A caller has left the queue, or an attempt has timed out. Returns whether shedding has begun.
    pub fn on_given_up(&mut self, now: Time) -> bool {
        self.backlog.given_up = self.backlog.given_up.saturating_add(1);
        self.backlog.given_up >= MAX_GIVEN_UP && self.shed(now)
    }

    pub fn on_refused(&mut self, now: Time) {
        self.shed(now);
    }

    fn shed(&mut self, now: Time) -> bool {
        std::mem::replace(&mut self.backlog.sheds_until, now + SHEDDING_TIME) <= now
    }
}
