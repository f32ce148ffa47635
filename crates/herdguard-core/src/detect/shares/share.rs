//! What `refusals`, `errors` and `slow` have in common: too large a share of calls goes badly, and not
//! only for a moment.

use std::time::Duration;

use crate::collections::SlidingCounter;
use crate::detect::thresholds::Share;
use crate::detect::{Alert, Board, Evidence, Names, Suspect, Toll};
use crate::policy::{Percent, RouteId};
use crate::time::Time;

/// The trouble must be spread over this many tenths of the window.
const LEAST_SPREAD: usize = 4;

/// While every call has gone badly, an alert outlasts a silence this many times `clear_after`.
const SILENCE: u32 = 10;

/// Naming a call takes time, so only one in this long is named.
const SAMPLE_EVERY: Duration = Duration::from_millis(50);

/// Bounds a vote, so that a new culprit soon takes the place of an old one.
const MAX_LEAD: u8 = 40;

/// `C` is the cause of a call's going badly.
#[derive(Debug)]
pub(super) struct Detector<C> {
    /// `None` while it is off.
    rule: Option<Share>,
    counts: SlidingCounter,
    last_cause: Option<C>,
    run: Run,
    /// What the latest good call ended, in case it is retracted.
    run_before: Run,
    /// Boxed, since most upstreams have none.
    trouble: Option<Box<Trouble<C>>>,
}

/// The calls that have gone badly in a row. Where calls are rare, the window never holds enough.
#[derive(Debug, Clone, Copy, Default)]
struct Run {
    calls: u32,
    first: Time,
    last: Time,
}

#[derive(Debug)]
struct Trouble<C> {
    last: Time,
    sampled_at: Time,
    cause: Majority<C>,
    /// Among the calls that have that cause.
    suspect: Majority<Suspect>,
    incident: Option<Incident>,
}

#[derive(Debug)]
struct Incident {
    since: Time,
    /// When the share was last at least half of the rule's.
    high_at: Time,
    toll: Toll,
}

/// Boyer and Moore's vote: it ends on the value that most have, if there is one.
#[derive(Debug)]
struct Majority<T> {
    leader: T,
    lead: u8,
}

impl<T> Majority<T> {
    /// Returns whether the value is the leader afterwards.
    fn vote(&mut self, value: T, is_same: impl Fn(&T, &T) -> bool) -> bool {
        let leads = self.lead == 0 || is_same(&self.leader, &value);
        if leads {
            (self.leader, self.lead) = (value, MAX_LEAD.min(self.lead + 1));
        } else {
            self.lead -= 1;
        }
        leads
    }
}

pub(super) trait Cause: Copy {
    /// Whether a few calls could reach the share by chance, where a smaller one is usual.
    const MAY_BE_CHANCE: bool;

    fn is_same(&self, other: &Self) -> bool;
    fn evidence(self, toll: Toll) -> Evidence;

    /// Tells apart the alerts of a rule that has several detectors.
    fn key(self) -> u64 {
        0
    }
}

impl<C: Cause> Detector<C> {
    pub fn new(rule: Option<Share>) -> Self {
        let counts = SlidingCounter::new(rule.map_or(Duration::ZERO, |rule| rule.within));
        Self {
            rule,
            counts,
            last_cause: None,
            run: Run::default(),
            run_before: Run::default(),
            trouble: None,
        }
    }

    /// Starts afresh if the rule has changed.
    pub fn configure(&mut self, rule: Option<Share>) {
        if rule != self.rule {
            *self = Self::new(rule);
        }
    }

    pub fn on_good(&mut self, at: Time) {
        self.counts.add(at, false);
        self.run_before = std::mem::take(&mut self.run);
    }

    /// When the trouble began, if the share is reached and is spread over so many tenths of the window.
    fn high_since(&self, now: Time, least_spread: usize) -> Option<Time> {
        let ([good, bad], rule) = (self.counts.counts(now), self.rule?);
        let Run { calls, first, last } = self.run;
        if calls >= rule.count.max(1) && last.since(first) >= rule.within / 10 * least_spread as u32
        {
            return Some(first);
        }
        let is_high = bad >= u64::from(rule.count.max(1))
            && rule.share.reached_by(bad, good + bad)
            && (!C::MAY_BE_CHANCE || is_beyond_chance(bad, good + bad, rule.share));
        let (since, spread) = is_high.then(|| self.counts.spread(now, rule.share))??;
        (spread >= least_spread).then_some(since)
    }

    pub fn on_bad(&mut self, at: Time, cause: C, names: &dyn Names) {
        self.counts.add(at, true);
        self.last_cause = Some(cause);
        let first = if self.run.calls == 0 { at } else { self.run.first };
        self.run = Run { calls: self.run.calls.saturating_add(1), first, last: at };
        let Some(trouble) = &mut self.trouble else {
            // The vote begins a little before the alert.
            self.trouble = self.high_since(at, LEAST_SPREAD - 1).map(|_| {
                let cause = Majority { leader: cause, lead: 1 };
                let suspect = Majority { leader: Suspect::of(names), lead: 1 };
                Trouble { last: at, sampled_at: at, cause, suspect, incident: None }.into()
            });
            return;
        };
        trouble.last = at;
        if let Some(incident) = &mut trouble.incident {
            incident.toll.calls += 1;
        }
        if at.since(trouble.sampled_at) >= SAMPLE_EVERY {
            trouble.sampled_at = at;
            if trouble.cause.vote(cause, C::is_same) {
                trouble.suspect.vote(Suspect::of(names), |a, b| a.caller == b.caller);
            }
        }
    }

    /// Another alert has begun to tell of this cause, and so of the calls that led up to it.
    pub fn on_told(&mut self, cause: C) {
        if self.last_cause.is_some_and(|last| last.is_same(&cause)) && self.since().is_none() {
            *self = Self::new(self.rule);
        }
    }

    /// A call that was counted as good has turned out not to be.
    pub fn retract_good(&mut self, at: Time) {
        self.counts.retract(at, false);
        if self.run.calls == 0 {
            self.run = std::mem::take(&mut self.run_before);
        }
    }

    /// A call that was counted as bad is being tried again.
    pub fn retract_bad(&mut self, at: Time) {
        self.counts.retract(at, true);
        self.run.calls = self.run.calls.saturating_sub(1);
        if let Some(incident) = self.trouble.as_mut().and_then(|it| it.incident.as_mut()) {
            incident.toll.calls = incident.toll.calls.saturating_sub(1);
        }
    }

    /// When the alert's trouble began, if it is firing.
    pub fn since(&self) -> Option<Time> {
        Some(self.trouble.as_ref()?.incident.as_ref()?.since)
    }

    pub fn tick(&mut self, now: Time, board: &mut Board) {
        let high_since = self.trouble.as_ref().and_then(|_| self.high_since(now, LEAST_SPREAD));
        let (Some(trouble), Some(rule)) = (&mut self.trouble, self.rule) else { return };
        let [good, bad] = self.counts.counts(now);
        let is_run = self.run.calls >= rule.count.max(1);
        let is_lingering = is_run || (bad > 0 && rule.share.reached_by(bad * 2, good + bad));
        if trouble.incident.is_none()
            && let Some(since) = high_since
        {
            let toll =
                Toll { calls: bad.max(self.run.calls.into()), percent: 0, lasted: Duration::ZERO };
            trouble.incident = Some(Incident { since, high_at: now, toll });
        }
        let Some(Incident { since, high_at, toll }) = &mut trouble.incident else {
            self.trouble.take_if(|_| !is_lingering);
            return;
        };
        if is_lingering {
            *high_at = trouble.last;
            toll.lasted = trouble.last.since(*since);
            let [good, bad] = self.counts.counts_since(*since, now);
            toll.percent = toll.percent.max((bad * 100).checked_div(good + bad).unwrap_or(0) as u8);
        }
        let over = now.since(*high_at)
            >= rule.clear_after.saturating_mul(if is_run { SILENCE } else { 1 });
        let cause = trouble.cause.leader;
        let alert =
            Alert { key: cause.key(), ..Alert::new(RouteId::NONE, *since, cause.evidence(*toll)) };
        board.post(alert.about(&trouble.suspect.leader), over);
        if over {
            *self = Self::new(self.rule);
        }
    }
}

/// Whether so many are four standard deviations above what half of the share would give.
fn is_beyond_chance(bad: u64, calls: u64, share: Percent) -> bool {
    let usual = f64::from(share.millionths()) / 2e6;
    let excess = bad as f64 - calls as f64 * usual;
    excess * excess >= 16.0 * calls as f64 * usual * (1.0 - usual)
}
