//! The first playing: the detectors say when there was trouble.

use std::time::Duration;

use herdguard_core::detect::thresholds::RateSpike;
use herdguard_core::detect::{Alert, Change, Detectors, Evidence, LoggedCall, Thresholds};
use herdguard_core::{Fingerprint, Time};

use crate::calls::{self, Call, Played};
use crate::episodes::Episode;
use crate::parse::{Handling, Outcome};
use crate::read::Log;
use crate::report::{Guarded, Results, Spend};
use crate::spend::Ledger;
use crate::when::Steps;
use crate::{
    Error, Options, SECOND, agent_loop, blanks, fixed_delay, guard, hosts, routes, seconds,
    slowdown, streaks,
};

const MAX_ALERTS: usize = 10_000;
const TIMELINE_STEPS: i64 = 360;

/// A span of trouble, not yet counted.
#[derive(Debug)]
pub(crate) struct Suspect {
    pub upstream: u8,
    pub start: i64,
    pub end: i64,
    pub kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Agent { tools: String, refused: u64 },
    Loop { requests: Vec<u64>, failing: bool },
    Waves { waves: u64, period: Duration, peak: u64 },
    FixedDelay { delays: Vec<u32>, stated: bool },
    Spike { baseline: f64 },
    Timeouts { in_a_row: u64 },
    Failing(Scope),
    Stacked { requests: u64, attempts: u32 },
    Slow { factor: f64 },
}

/// Whose calls kept failing.
#[derive(Debug)]
pub(crate) enum Scope {
    All,
    Host(u64),
    Route(u64),
    Requests { requests: Vec<u64>, are_retried: bool },
}

pub(crate) struct Survey {
    pub range: (i64, i64),
    /// The times of the first and last calls in the range.
    pub span: (i64, i64),
    pub played: Played,
    pub calls: u64,
    pub results: Results,
    /// The calls with no result, less the remarks of a log that has statuses.
    pub without_result: u64,
    /// The file and line of the first.
    pub first_without_result: Option<(u32, u64)>,
    pub blank_stretch: Option<blanks::Stretch>,
    /// A call that did not fail has a duration.
    pub has_durations: bool,
    pub guard: Vec<Guarded>,
    pub timeline: Steps,
    /// In order of their starts.
    pub suspects: Vec<Suspect>,
    pub alerts_dropped: u64,
    pub spend: Option<Spend>,
}

/// Watches the calls to one upstream. Only the guard's own log tells upstreams apart.
struct Watch {
    detectors: Detectors,
    fixed_delay: fixed_delay::Detector,
    hosts: hosts::Detector,
    routes: routes::Detector,
    streaks: streaks::Detector,
    slowdown: slowdown::Detector,
    guard: guard::Counts,
    next_tick: i64,
    last_timed_out: bool,
}

#[derive(Default)]
struct Alerts {
    kept: Vec<(u8, Alert)>,
    dropped: u64,
}

impl Alerts {
    fn add(&mut self, upstream: u8, alert: Alert) {
        if self.kept.len() < MAX_ALERTS {
            self.kept.push((upstream, alert));
        } else {
            self.dropped += 1;
        }
    }
}

fn time(nanos: i64) -> Time {
    Time::from_nanos(nanos.unsigned_abs())
}

/// A guard learns its baseline for six minutes, which may be all of a log. So a short log is
/// given shorter spans.
fn thresholds(span: i64) -> Thresholds {
    let usual = RateSpike::default();
    let share = |share: i64, least: u64, most: Duration| {
        Duration::from_nanos((span / share).unsigned_abs()).clamp(Duration::from_secs(least), most)
    };
    let (window, baseline) = (share(20, 5, usual.window), share(8, 15, usual.baseline));
    Thresholds {
        rate_spike: Some(RateSpike { window, baseline, ..usual }),
        errors: None,
        ..Thresholds::default()
    }
}

impl Watch {
    /// Ticks each second, and ever more seldom through a silence, so a gap of years costs little.
    fn advance(&mut self, now: i64, upstream: u8, alerts: &mut Alerts) {
        let mut step = SECOND;
        while self.next_tick <= now {
            for change in self.detectors.tick(time(self.next_tick), &[]) {
                if let Change::Resolved(alert) = change {
                    alerts.add(upstream, alert);
                }
            }
            self.next_tick += step.min((now - self.next_tick).max(SECOND));
            step = step.saturating_mul(2);
        }
    }

    fn observe(&mut self, call: &Call<'_>) {
        self.guard.add(&call.record.facts);
        if !call.record.facts.handling.is_remark() {
            self.fixed_delay.observe(call);
        }
        if call.echo {
            return;
        }
        self.hosts.observe(call);
        self.routes.observe(call);
        self.streaks.observe(call);
        self.slowdown.observe(call);
        // A bare retry line is no answer, so it must not end a run of timeouts.
        let facts = call.record.facts;
        if !(facts.retry && facts.outcome == Outcome::Unstated) {
            self.last_timed_out = call.timed_out();
        }
        let logged = LoggedCall {
            at: time(call.record.at),
            // Most requests succeed once and never return. Tracking them is the costliest step.
            request: call.request.filter(|_| call.familiar || call.failed).map(Fingerprint),
            repeat: call.repeat,
            failed: call.failed,
            timeout: self.last_timed_out,
        };
        // Requests are named in the second playing.
        self.detectors.observe_logged(logged, &String::new);
    }

    /// What the detectors that are only for logs have found, and how many more they dropped.
    fn finish(self, upstream: u8, span: (i64, i64)) -> (Vec<Suspect>, u64) {
        let suspect = |start, end, kind| Suspect { upstream, start, end, kind };
        let mut found = Vec::new();
        for fixed_delay::Episode { start, end, delays, stated, .. } in self.fixed_delay.finish() {
            found.push(suspect(start, end, Kind::FixedDelay { delays, stated }));
        }
        let is_mostly_failing = self.hosts.is_mostly_failing();
        let (hosts, routes) = (self.hosts.finish(), self.routes.finish());
        for Episode { subject, start, end, .. } in hosts.episodes {
            found.push(suspect(start, end, Kind::Failing(Scope::Host(subject))));
        }
        if is_mostly_failing {
            found.push(suspect(span.0, span.1, Kind::Failing(Scope::All)));
        }
        for episode in self.slowdown.finish() {
            found.push(suspect(
                episode.start,
                episode.end,
                Kind::Slow { factor: episode.factor() },
            ));
        }
        let (streaks, stack) = self.streaks.finish();
        for streak in streaks {
            let scope =
                Scope::Requests { requests: vec![streak.request], are_retried: streak.is_retried };
            let next = suspect(streak.start, streak.end, Kind::Failing(scope));
            if !found.iter_mut().rev().any(|earlier| earlier.absorbs(&next)) {
                found.push(next);
            }
        }
        for Episode { subject, start, end, .. } in routes.episodes {
            found.push(suspect(start, end, Kind::Failing(Scope::Route(subject))));
        }
        if let Some(streaks::Stack { start, end, requests, attempts }) = stack {
            found.push(suspect(start, end, Kind::Stacked { requests, attempts }));
        }
        (found, hosts.dropped + routes.dropped)
    }
}

/// The times between which calls are read.
pub(crate) fn range(log: &Log, options: &Options) -> Result<(i64, i64), Error> {
    let (first, last) = log.span;
    let since =
        options.since.map_or(first, |since| log.calendar.resolve(since, log.span).max(first));
    let until =
        options.until.map_or(last, |until| log.calendar.resolve(until, (since, last)).min(last));
    if since > until { Err(out_of_range(log)) } else { Ok((since, until)) }
}

fn out_of_range(log: &Log) -> Error {
    let [first, last] = [log.span.0, log.span.1].map(|at| log.calendar.moment(at).exact);
    Error::OutOfRange { first, last }
}

pub(crate) fn survey(log: &Log, options: &Options) -> Result<Survey, Error> {
    let (since, until) = range(log, options)?;
    let thresholds = thresholds(until - since);
    let mut watches: Vec<Option<Watch>> = log.upstreams.iter().map(|_| None).collect();
    let (mut timeline, mut alerts) = (Steps::new(since, until, TIMELINE_STEPS), Alerts::default());
    let (mut span, mut count) = (None, 0);
    let (mut results, mut first_without_result) = (Results::default(), None);
    let (mut without_result, has_statuses) = (0, log.with_status * 10 >= log.lines.used);
    let (mut ledger, mut agents) = (Ledger::default(), agent_loop::Detector::default());
    let (mut blanks, mut has_durations) = (blanks::Detector::default(), false);
    let played = calls::play(log, (since, until), |call| {
        let (at, upstream) = (call.record.at, call.record.upstream);
        let watch = watches[usize::from(upstream)].get_or_insert_with(|| Watch {
            detectors: Detectors::new(&thresholds),
            fixed_delay: fixed_delay::Detector::default(),
            hosts: hosts::Detector::default(),
            routes: routes::Detector::default(),
            streaks: streaks::Detector::new((since, until)),
            slowdown: slowdown::Detector::default(),
            guard: guard::Counts::default(),
            next_tick: at + SECOND,
            last_timed_out: false,
        });
        watch.advance(at, upstream, &mut alerts);
        watch.observe(call);
        if !call.record.charge.is_empty() || call.record.facts.refusal.is_some() {
            ledger.add(&call.record);
            agents.observe(&call.record);
        }
        span.get_or_insert((at, at)).1 = at;
        if !call.echo {
            timeline.add(at, call.failed);
            count += 1;
            let facts = call.record.facts;
            let is_guards = facts.handling != Handling::NotGuarded;
            has_durations |= facts.duration_ms > 0 && !call.failed;
            if call.failed {
                blanks.on_result();
                results.failed += 1;
                results.failed_by_words += u64::from(facts.status == 0 && !is_guards);
            } else if facts.outcome == Outcome::Success || facts.handling == Handling::Joined {
                blanks.on_result();
                results.succeeded += 1;
            } else {
                results.unknown += 1;
                if !(has_statuses && calls::is_aside(&call.record)) {
                    blanks.on_blank(&call.record);
                    without_result += 1;
                    first_without_result.get_or_insert((call.record.file, call.record.line));
                }
            }
        }
    })?;
    let span = span.ok_or_else(|| out_of_range(log))?;

    let (mut suspects, mut guard) = (Vec::new(), Vec::new());
    for (upstream, watch) in (0..=u8::MAX).zip(watches) {
        let Some(mut watch) = watch else { continue };
        // The last burst is only known to be over after a little quiet.
        watch.advance(span.1 + 4 * SECOND, upstream, &mut alerts);
        watch.detectors.firing().iter().for_each(|alert| alerts.add(upstream, alert.clone()));
        guard.extend(watch.guard.finish(&log.upstreams[usize::from(upstream)], &log.reasons));
        let (found, dropped) = watch.finish(upstream, span);
        suspects.extend(found);
        alerts.dropped += dropped;
    }
    alerts.kept.sort_by_key(|(_, alert)| alert.since);
    for suspect in alerts.kept.iter().filter_map(|(upstream, alert)| suspect(*upstream, alert)) {
        if !suspects.iter_mut().rev().any(|earlier| earlier.absorbs(&suspect)) {
            suspects.push(suspect);
        }
    }
    suspects.extend(agents.episodes.into_iter().map(|episode| {
        let agent_loop::Episode { upstream, tools, start, end, refused } = episode;
        Suspect { upstream, start, end, kind: Kind::Agent { tools, refused } }
    }));
    suspects.sort_by_key(|suspect| suspect.start);
    let (range, alerts_dropped) = ((since, until), alerts.dropped + u64::from(agents.overflowed));
    let spend = ledger.finish(&log.upstreams);
    Ok(Survey {
        range,
        span,
        played,
        calls: count,
        results,
        without_result,
        first_without_result,
        blank_stretch: blanks.longest,
        has_durations,
        guard,
        timeline,
        suspects,
        alerts_dropped,
        spend,
    })
}

fn suspect(upstream: u8, alert: &Alert) -> Option<Suspect> {
    let (kind, lasted) = match alert.evidence {
        // Loops that were not named may end a moment later.
        Evidence::RunawayLoop { failing, lasted, .. } => {
            let lasted = lasted + Duration::from_secs(failing.into());
            (Kind::Loop { requests: vec![alert.key], failing }, lasted)
        }
        // It lasts until the middle of the last wave.
        Evidence::RetryWaves { waves, period, peak, lasted } => {
            (Kind::Waves { waves, period, peak }, lasted + (period / 2).min(Duration::from_secs(3)))
        }
        Evidence::RateSpike { baseline, lasted, .. } => (Kind::Spike { baseline }, lasted),
        Evidence::Timeouts { in_a_row, lasted, .. } => (Kind::Timeouts { in_a_row }, lasted),
        _ => return None,
    };
    let [start, end] = [alert.since, alert.since + lasted].map(|at| at.as_nanos() as i64);
    // The first call of a succeeding loop was not tracked.
    let lead = if matches!(kind, Kind::Loop { failing: false, .. }) { SECOND } else { 0 };
    Some(Suspect { upstream, start: start - lead, end, kind })
}

impl Suspect {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.upstream == other.upstream && self.start <= other.end && other.start <= self.end
    }

    pub fn seconds(&self) -> f64 {
        seconds(self.end - self.start)
    }

    /// Requests that fail in a loop together are one incident. One that succeeds stays apart, as
    /// it may yet turn out to be a poll.
    fn absorbs(&mut self, later: &Self) -> bool {
        let overlaps = self.overlaps(later);
        let (requests, more, are_alike) = match (&mut self.kind, &later.kind) {
            (Kind::Loop { requests, failing }, Kind::Loop { requests: more, failing: also }) => {
                let together = *failing || later.start - self.start < 30 * SECOND;
                (requests, more, failing == also && together)
            }
            (
                Kind::Failing(Scope::Requests { requests, are_retried }),
                Kind::Failing(Scope::Requests { requests: more, are_retried: also }),
            ) => (requests, more, are_retried == also),
            _ => return false,
        };
        let joins = overlaps && are_alike && requests.len() < 64;
        if joins {
            requests.extend(more);
            self.end = self.end.max(later.end);
        }
        joins
    }
}
