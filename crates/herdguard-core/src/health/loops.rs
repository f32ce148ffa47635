//! The loop guard: holds one request that keeps failing, and lets all others through.

use std::time::Duration;

use crate::call::{Fingerprint, Lane, LaneSet, Reason};
use crate::collections::{Deadlines, FingerprintTable};
use crate::policy::LoopPolicy;
use crate::sync::{Notice, Post};
use crate::time::Time;

const FIRST_HOLD: Duration = Duration::from_secs(1);

/// A request that comes again this soon after it failed is the caller's own retry.
const JUST_FAILED: Duration = Duration::from_secs(10);

/// How long a request is remembered after its last attempt or hold. It is also the span over
/// which repeats are counted, where `max_repeats` gives none.
const MEMORY: Duration = Duration::from_secs(60);

/// How long the table grows for a request that has been sent once and has not failed. Nearly all
/// are like that, and one that loops is back sooner.
const FIRST_SIGHT: Duration = Duration::from_secs(2);

/// A request sent this often, that has recovered this often, is popular and its API flaky. It
/// will meet five failures in a row by chance, so it takes `FLAKY_FACTOR` times as many.
const FLAKY_SENDS: u64 = 20;
const FLAKY_RECOVERIES: u8 = 3;
const FLAKY_FACTOR: u32 = 3;

/// Copies that are in flight together fail as one round. A hold takes this many rounds, so that
/// many callers of one request each get an SDK's usual attempts.
const MIN_ROUNDS: u32 = 3;

/// A request that the provider has told to wait, or has rejected, takes this many times
/// `loops.after`. Its caller may only be doing as it was told, or be about to renew a token.
const TOLD_TO_WAIT_FACTOR: u32 = 3;
const REJECTED_FACTOR: u32 = 2;

/// A rejected request that comes back later than this is deliberate polling. Once it is held, its
/// caller may have been told to come back a little after the hold.
const POLLING_GAP: Duration = Duration::from_millis(500);
const HELD_POLLING_GAP: Duration = Duration::from_secs(3);

/// A client retries by itself if it comes back this often after it was told not to.
const COMEBACKS: u8 = 2;

/// The requests of one route.
#[derive(Debug)]
pub(crate) struct LoopGuard {
    records: FingerprintTable<Record>,
    holds: Deadlines,
}

#[derive(Debug, Default)]
struct Record {
    expires: Time,
    /// From then on another request may take its place.
    kept_until: Time,
    /// Set from a failure until the next answer.
    failed_at: Option<Time>,
    failures: u32,
    /// How many of those were sent after an earlier one had failed, and when the last such did.
    rounds: u32,
    round_ended: Time,
    /// Its `failures` are rejections, which only count while they come quickly.
    is_rejected: bool,
    /// The other headers that all of its `failures` had, if they had the same. A copy with different
    /// ones may be another tenant's, and is left alone.
    headers: Option<u32>,
    /// Set once the guard has used all its attempts on it: how often its caller has come back since.
    comebacks: Option<u8>,
    /// `None` until this instance has seen it fail.
    lane: Option<Lane>,
    held_until: Time,
    /// How many times the hold has doubled.
    doublings: u8,
    /// Calls sent, and runs of failures that ended, until `counted_until`.
    sends: u64,
    recoveries: u8,
    counted_until: Time,
}

impl Record {
    fn hold(&self, policy: &LoopPolicy) -> Duration {
        FIRST_HOLD.saturating_mul(2u32.saturating_pow(self.doublings.into())).min(policy.hold_max)
    }

    fn is_flaky(&self) -> bool {
        self.sends >= FLAKY_SENDS && self.recoveries >= FLAKY_RECOVERIES
    }

    fn is_stuck(&self, setback: Setback, policy: &LoopPolicy) -> bool {
        let rounds = match setback {
            Setback::Failure => policy.after.min(MIN_ROUNDS),
            Setback::ToldToWait => policy.after.saturating_mul(TOLD_TO_WAIT_FACTOR),
            Setback::Rejection => policy.after.saturating_mul(REJECTED_FACTOR),
        };
        let failures = policy.after.saturating_mul(if self.is_flaky() { FLAKY_FACTOR } else { 1 });
        self.held_until > Time::ZERO || (self.failures >= failures && self.rounds >= rounds)
    }

    fn is_about(&self, other_headers: u32) -> bool {
        self.headers.is_none_or(|headers| headers == other_headers)
    }

    fn is_polling(&self, now: Time) -> bool {
        let gap = if self.held_until > Time::ZERO { HELD_POLLING_GAP } else { POLLING_GAP };
        self.is_rejected && now > self.round_ended.max(self.held_until) + gap
    }

    fn hold_from(&mut self, now: Time, policy: &LoopPolicy) {
        self.held_until = self.held_until.max(now + self.hold(policy));
        self.expires = self.expires.max(self.held_until + MEMORY);
    }

    fn release(&mut self) -> bool {
        (self.failures, self.rounds, self.doublings) = (0, 0, 0);
        (self.is_rejected, self.comebacks, self.headers) = (false, None, None);
        std::mem::take(&mut self.held_until) > Time::ZERO
    }
}

/// The ways in which a request can fail to get what it came for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setback {
    Failure,
    ToldToWait,
    /// A 4xx that the same request will meet again, such as a 401 for a revoked token.
    Rejection,
}

/// A call that repeats a request which has just failed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Repeat {
    /// The guard has already made all of its own retries.
    pub was_retried: bool,
    /// Its caller keeps coming back, though told not to.
    pub ignores_guard: bool,
}

/// What a failure did to its request's record.
pub(crate) struct Failure {
    /// It is not a repeat of an earlier failure, so it is news to the breaker.
    pub is_first: bool,
    pub in_a_row: u32,
    pub held_until: Option<Time>,
}

impl LoopGuard {
    pub fn new() -> Self {
        Self { records: FingerprintTable::new(), holds: Deadlines::default() }
    }

    fn get(&self, request: Fingerprint, now: Time) -> Option<&Record> {
        self.records.get(request).filter(|record| record.expires > now)
    }

    fn record(&mut self, request: Fingerprint, now: Time) -> &mut Record {
        let worth = |record: &Record| {
            let (held, failing) = (record.held_until > Time::ZERO, record.failed_at.is_some());
            let repeats = record.sends.max(record.failures.into()).min(FLAKY_SENDS);
            (record.expires.min(record.kept_until) > now).then_some((
                held,
                repeats,
                failing,
                record.expires,
            ))
        };
        let record = self.records.entry(request, worth, Record::default);
        if record.expires <= now {
            *record = Record::default();
        }
        (record.expires, record.kept_until) = (record.expires.max(now + MEMORY), Time::NEVER);
        record
    }

    /// A flaky request is exempt until it is held. Its next copy is most likely another caller's,
    /// and charging those to the budget would leave none for retries.
    fn just_failed(&self, request: Fingerprint, now: Time) -> bool {
        let suspect = |record: &&Record| !record.is_flaky() || record.held_until > Time::ZERO;
        self.get(request, now).filter(suspect).is_some_and(|record| {
            record.failed_at.is_some_and(|at| now < at.max(record.held_until) + JUST_FAILED)
        })
    }

    /// Says whether a new call is the caller's own retry.
    pub fn on_arrival(&mut self, request: Fingerprint, now: Time) -> Option<Repeat> {
        if !self.just_failed(request, now) {
            return None;
        }
        let record = self.record(request, now);
        record.comebacks = record.comebacks.map(|count| count.saturating_add(1));
        // Copies of a request that was sent before it failed may be many callers', or a poller's.
        let is_one_callers = |count| count == COMEBACKS && record.sends <= COMEBACKS.into();
        Some(Repeat {
            was_retried: record.comebacks.is_some(),
            ignores_guard: record.comebacks.is_some_and(is_one_callers),
        })
    }

    pub fn on_retries_used(&mut self, request: Fingerprint, now: Time) {
        self.record(request, now).comebacks.get_or_insert(0);
    }

    pub fn check(
        &self,
        (request, other_headers): (Fingerprint, u32),
        first_attempt: bool,
        now: Time,
        policy: &LoopPolicy,
    ) -> Result<(), (Reason, Time)> {
        let Some(record) = self.get(request, now) else { return Ok(()) };
        if record.held_until > now && record.is_about(other_headers) {
            return Err((Reason::Loop { failures: record.failures }, record.held_until));
        }
        match policy.max_repeats {
            Some(most) if first_attempt && record.counted_until > now => {
                let refusal = (Reason::Repeats { most }, record.counted_until);
                if record.sends >= most.count { Err(refusal) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// Returns how many calls have sent this request in the current span.
    pub fn on_send(
        &mut self,
        (request, other_headers): (Fingerprint, u32),
        first_attempt: bool,
        now: Time,
        policy: &LoopPolicy,
    ) -> u64 {
        let record = self.record(request, now);
        if record.counted_until <= now {
            (record.sends, record.recoveries) = (0, 0);
            record.counted_until = now + policy.max_repeats.map_or(MEMORY, |most| most.per);
            record.expires = record.expires.max(record.counted_until);
        }
        record.sends += u64::from(first_attempt);
        if record.sends == 1 && record.failed_at.is_none() && policy.max_repeats.is_none() {
            record.kept_until = now + FIRST_SIGHT;
        }
        // The next hold starts as the trial leaves, so only one copy gets through, and a trial
        // that never reports back leaves nothing to clean up.
        if record.is_polling(now) {
            record.release();
        } else if record.held_until > Time::ZERO && record.is_about(other_headers) {
            record.doublings = record.doublings.saturating_add(1);
            record.hold_from(now, policy);
        }
        let (sends, held_until) = (record.sends, record.held_until);
        self.holds.set(request.0, held_until, now);
        sends
    }

    pub fn on_setback(
        &mut self,
        (request, other_headers): (Fingerprint, u32),
        lane: Lane,
        setback: Setback,
        sent: Time,
        now: Time,
        policy: &LoopPolicy,
    ) -> Failure {
        let record = self.record(request, now);
        let is_rejected = setback == Setback::Rejection;
        // Many tenants' rejections are no loop, but failures whose headers keep changing are.
        let is_anothers = is_rejected && !record.is_about(other_headers);
        if record.held_until > Time::ZERO && is_anothers {
            return Failure { is_first: false, in_a_row: 0, held_until: None };
        }
        if record.held_until == Time::ZERO && (record.is_rejected != is_rejected || is_anothers) {
            record.release();
        }
        let is_alike = record.failures == 0 || record.headers == Some(other_headers);
        record.headers = is_alike.then_some(other_headers);
        let is_first = record.failed_at.is_none();
        record.failed_at = (!is_rejected).then_some(now);
        record.is_rejected = is_rejected;
        record.lane = Some(lane);
        record.failures = record.failures.saturating_add(1);
        if sent >= record.round_ended {
            record.rounds = record.rounds.saturating_add(1);
            record.round_ended = now;
        }
        let held_until = record.is_stuck(setback, policy).then(|| {
            record.hold_from(now, policy);
            record.held_until
        });
        let in_a_row = record.failures;
        self.holds.set(request.0, held_until.unwrap_or(Time::ZERO), now);
        Failure { is_first, in_a_row, held_until }
    }

    /// Returns whether the request had been held. `None` stands for any other headers.
    pub fn on_answer(
        &mut self,
        request: Fingerprint,
        other_headers: Option<u32>,
        now: Time,
    ) -> bool {
        let Some(record) = self.get(request, now) else { return false };
        let is_held_for_another =
            record.held_until > Time::ZERO && other_headers.is_some_and(|it| !record.is_about(it));
        if is_held_for_another || (record.failed_at.is_none() && !record.is_rejected) {
            return false;
        }
        self.holds.set(request.0, Time::ZERO, now);
        let record = self.record(request, now);
        record.failed_at = None;
        record.recoveries = record.recoveries.saturating_add(1);
        record.release()
    }

    pub fn hold_on(&self, request: Fingerprint, now: Time) -> Option<Post> {
        let &Record { failures, doublings, held_until, is_rejected, headers, .. } =
            self.get(request, now).filter(|record| record.held_until > now)?;
        Some(Notice::Hold { request, failures, doublings, headers, is_rejected }.at(held_until))
    }

    /// The request has failed for another instance.
    pub fn mark_failing(&mut self, request: Fingerprint, now: Time) {
        self.record(request, now).failed_at = Some(now);
    }

    /// Takes on another process's hold. One that has ended still lets only a trial through.
    pub fn adopt(&mut self, hold: &Notice, until: Time, now: Time) {
        let &Notice::Hold { request, failures, doublings, headers, is_rejected } = hold else {
            return;
        };
        let record = self.record(request, now);
        record.failed_at = (!is_rejected).then_some(now.min(until));
        (record.headers, record.is_rejected) = (headers, is_rejected);
        record.failures = record.failures.max(failures);
        record.doublings = record.doublings.max(doublings);
        record.held_until = record.held_until.max(until);
        record.expires = record.expires.max(until + MEMORY);
        let held_until = record.held_until;
        self.holds.set(request.0, held_until, now);
    }

    pub fn held(&mut self, now: Time) -> usize {
        self.holds.count(now)
    }

    /// The outage explains the failures, so the holds go. Each request stays marked as failing:
    /// if it is stuck after all, it must not count towards the breaker a second time.
    pub fn on_outage_end(&mut self, lanes: LaneSet, mut released: impl FnMut(Fingerprint)) {
        for (request, record) in self.records.iter_mut() {
            if record.lane.is_none_or(|lane| lanes.contains(lane)) && record.release() {
                self.holds.set(request.0, Time::ZERO, Time::ZERO);
                released(request);
            }
        }
    }
}
