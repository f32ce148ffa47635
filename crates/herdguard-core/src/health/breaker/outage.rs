//! An open breaker: when to probe, and with which call.

use std::time::Duration;

use super::Candidate;
use crate::jitter::Jitter;
use crate::policy::BreakerPolicy;
use crate::time::Time;

/// Probes in a row that get a 4xx before the API is taken to be up. One proves little, as a
/// gateway can send it while the service behind is down.
const ANSWERS_TO_CLOSE: u8 = 3;

/// A caller's retry that comes this long after the outage was found may probe before it is due. An
/// SDK has only two, and would otherwise spend them both on refusals after a moment's fault.
const EARLY_PROBE: Duration = Duration::from_millis(250);

/// A health path can be broken while the API is well, so this often a call probes without it.
const HEALTH_DOUBT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Outage {
    pub since: Time,
    pub probe_at: Time,
    /// When a caller's request last went to the API.
    pub tried_at: Time,
    interval: Duration,
    probing: Option<Probe>,
    probes: u64,
    answers: u8,
    /// Another instance's recovery has already earned this one a probe.
    heard_of_recovery: bool,
    /// Whether a call that is not a repeat has asked since the last probe.
    fresh_call_seen: bool,
    /// Calls that arrived since `counted_from`, to stand in for an unknown usual rate.
    arrivals: u32,
    counted_from: Time,
}

/// The probe in flight.
#[derive(Debug, Clone, Copy)]
struct Probe {
    serial: u64,
    sent: Time,
    /// When it has hung for so long that another may go.
    lapses: Time,
    /// It left long after it was due, for want of calls. The outage may have ended meanwhile.
    follows_lull: bool,
}

impl Outage {
    pub fn new(since: Time, now: Time, policy: &BreakerPolicy, jitter: &mut Jitter) -> Self {
        let interval = interval(now.since(since), policy, jitter);
        Self {
            since,
            probe_at: now + interval,
            tried_at: now,
            interval,
            probing: None,
            probes: 0,
            answers: 0,
            heard_of_recovery: false,
            fresh_call_seen: false,
            arrivals: 0,
            counted_from: now,
        }
    }

    pub fn on_arrival(&mut self, repeat: bool) {
        self.fresh_call_seen |= !repeat;
        self.arrivals = self.arrivals.saturating_add(u32::from(!repeat));
    }

    pub fn arrival_rate(&self, now: Time) -> f64 {
        f64::from(self.arrivals) / now.since(self.counted_from).as_secs_f64().max(1.0)
    }

    /// When the next probe is likely, for telling callers.
    pub fn next_probe(&self, now: Time) -> Time {
        if self.probe_at > now { self.probe_at } else { now + self.interval }
    }

    /// When this call may probe, with `ahead` calls before it. The calls with least to lose,
    /// and most to tell, get the first chance.
    pub fn ready_at(
        &self,
        call: &Candidate,
        ahead: usize,
        now: Time,
        policy: &BreakerPolicy,
    ) -> Time {
        let grace = self.grace();
        if self.probing.is_some_and(|probe| now < probe.lapses) {
            return self.probe_at.max(now + grace);
        }
        let checks_health = self.needs_health_check(call, policy);
        // It must go before the calls that would only check the health path again.
        if policy.probe.is_some() && !checks_health {
            return self.probe_at - grace;
        }
        // A stuck request fails whatever the API's health.
        let behind_fresh = call.repeat && self.fresh_call_seen;
        let due = self.probe_at + if behind_fresh { self.interval } else { Duration::ZERO };
        let Some(waits_until) = call.waits_until else {
            return if call.first_attempt { due } else { Time::NEVER };
        };
        let in_order = Duration::from_millis(2 * ahead.min(50) as u64);
        match (call.first_attempt, call.can_fail || checks_health) {
            (true, true) if !call.is_waiting => due,
            (true, true) => due + grace + in_order,
            (false, true) => due + grace * 2 + in_order,
            (true, false) => due + grace * 3 + in_order,
            // Its last attempt is kept for as long as it can wait.
            (false, false) => due.max(waits_until - self.interval) + in_order,
        }
    }

    /// A call goes without one only now and then, and only if it has little to lose.
    pub fn needs_health_check(&self, call: &Candidate, policy: &BreakerPolicy) -> bool {
        let is_nearly_refused =
            call.waits_until.is_none_or(|until| until <= self.probe_at + self.interval);
        let is_doubted = self.probe_at >= self.tried_at + HEALTH_DOUBT;
        policy.probe.is_some() && !(is_doubted && (call.can_fail || is_nearly_refused))
    }

    pub fn is_probe(&self, serial: u64) -> bool {
        self.probing.is_some_and(|probe| probe.serial == serial)
    }

    /// Only the first probe can be early, and none after a relapse.
    pub fn allows_early_probe(&self, call: &Candidate, now: Time) -> bool {
        let is_new = self.probes == 0 && self.since == self.counted_from;
        is_new && call.repeat && call.waits_until.is_none() && now >= self.since + EARLY_PROBE
    }

    /// When the probe in flight left.
    pub fn probing_since(&self) -> Option<Time> {
        self.probing.map(|probe| probe.sent)
    }

    pub fn probe_follows_lull(&self) -> bool {
        self.probing.is_some_and(|probe| probe.follows_lull)
    }

    /// A small part of the time between probes.
    pub fn grace(&self) -> Duration {
        (self.interval / 8).max(Duration::from_millis(1))
    }

    pub fn is_probing(&self) -> bool {
        self.probing.is_some()
    }

    /// From a probe to the next, and to when it no longer counts as in flight.
    pub fn probe_terms(
        &self,
        now: Time,
        overdue: Duration,
        policy: &BreakerPolicy,
        jitter: &mut Jitter,
    ) -> (Duration, Duration) {
        let interval = interval(now.since(self.since), policy, jitter);
        (interval, overdue.max(policy.probe_max))
    }

    /// Keeps to the fleet's schedule. An instance that has probed in vain lets the others go
    /// first, as the fault may be its own.
    pub fn follow(&mut self, fleet_probe_at: Time, denied: bool, now: Time, fleet_size: u32) {
        let yields = self.probes > 0 && fleet_size > 1;
        let ready_at = if yields { fleet_probe_at + self.grace() * 2 } else { fleet_probe_at };
        self.probe_at =
            self.probe_at.max(ready_at).max(if denied { now + self.grace() } else { ready_at });
    }

    /// Only once, or an instance that is broken on its own would probe as fast as it could.
    pub fn hear_of_recovery(&mut self, now: Time) {
        if !std::mem::replace(&mut self.heard_of_recovery, true) {
            self.probe_at = self.probe_at.min(now);
        }
    }

    pub fn on_probe(
        &mut self,
        now: Time,
        overdue: Duration,
        policy: &BreakerPolicy,
        jitter: &mut Jitter,
    ) -> u64 {
        self.probes += 1;
        let (interval, lapse) = self.probe_terms(now, overdue, policy, jitter);
        let follows_lull = now >= self.probe_at + self.interval + self.interval;
        self.probing =
            Some(Probe { serial: self.probes, sent: now, lapses: now + lapse, follows_lull });
        if now >= self.probe_at {
            self.interval = interval;
            self.probe_at = now + self.interval;
        }
        self.fresh_call_seen = false;
        self.probes
    }

    /// Frees the probe's slot. If it showed nothing, the next call need not wait to try.
    pub fn on_probe_end(&mut self, probe: u64, now: Time, showed_nothing: bool) {
        if self.probing.take_if(|current| current.serial == probe).is_some() && showed_nothing {
            self.probe_at = self.probe_at.min(now);
        }
    }

    /// Counts probes in a row that got a 4xx, and says when they are enough.
    pub fn is_answering(&mut self, answered: bool) -> bool {
        self.answers = if answered { self.answers.saturating_add(1) } else { 0 };
        self.answers >= ANSWERS_TO_CLOSE
    }
}

/// About an eighth of the outage's age: the time lost after a recovery stays a small part of the
/// outage, and a long one is probed seldom. The range keeps its width at both ends.
fn interval(age: Duration, policy: &BreakerPolicy, jitter: &mut Jitter) -> Duration {
    let low = (age / 9).min(policy.probe_max / 5 * 4).max(policy.probe_after);
    jitter.between(low, low.saturating_add(low / 4).min(policy.probe_max))
}
