//! `retry-waves`: bursts of calls, evenly spaced, that fail or repeat failures.
//!
//! Calls are counted in bins, and a burst is a short run of bins far above the level around them.
//! The spread of the intervals between calls would not do: it is greatest for a healthy batch job.
//! Such a job makes evenly spaced bursts too, so a burst is a wave only if it is mostly trouble.

use std::time::Duration;

use super::thresholds::RetryWaves;
use super::{Alert, Board, Evidence};
use crate::policy::RouteId;
use crate::time::Time;

const BIN: Duration = Duration::from_millis(250);
const BIN_NANOS: u64 = BIN.as_nanos() as u64;

/// A longer run of busy bins is a new level of traffic.
const MAX_BURST: u32 = 20;

/// One quiet bin may be chance, so it takes two to end a burst.
const BURST_ENDS: u32 = 2;
const MAX_BURSTS: usize = 16;

/// A burst under this share of a wave is a ripple, which neither joins a train nor breaks it.
const RIPPLE: f64 = 1.0 / 3.0;

/// How far one bin moves the level. Busy bins count for less, or waves would hide themselves.
const QUIET_WEIGHT: f64 = 1.0 / 16.0;
const BUSY_WEIGHT: f64 = 1.0 / 64.0;

/// How far a gap may be from the one before, as a share of it and at the least.
const TOLERANCE: f64 = 0.15;
const MIN_TOLERANCE: f64 = 0.15;

#[derive(Debug, Default)]
pub(super) struct Detector {
    bin: Span,
    /// The calls in a bin between bursts.
    level: f64,
    /// The burst that is under way, and the quiet bins since it was last busy.
    rising: Option<Span>,
    quiet: u32,
    bursts: Vec<Burst>,
    /// Whether a burst has been added or changed since the last tick.
    news: bool,
    incident: Option<Incident>,
}

/// A bin, or a run of busy ones.
#[derive(Debug, Clone, Copy, Default)]
struct Span {
    start: Time,
    end: Time,
    bins: u32,
    calls: u64,
    repeats: u64,
    failures: u64,
    /// The sum of the calls' times, in seconds from `start`.
    moment: f64,
}

#[derive(Debug, Clone, Copy)]
struct Burst {
    span: Span,
    /// The calls above the level.
    size: f64,
    counted: bool,
}

#[derive(Debug, Clone, Copy)]
struct Incident {
    since: Time,
    last: Time,
    waves: u64,
    period: Duration,
    peak: u64,
    /// A smaller burst is a ripple.
    least: f64,
}

impl Burst {
    fn is_wave(&self) -> bool {
        self.span.repeats.max(self.span.failures) as f64 * 2.0 >= self.size
    }

    /// Its mean time, which places it far more finely than a bin does.
    fn centre(&self) -> Time {
        let offset = Duration::try_from_secs_f64(self.span.moment / self.span.calls as f64);
        self.span.start + offset.unwrap_or_default()
    }
}

fn gap(pair: &[Burst]) -> Duration {
    pair[1].centre().since(pair[0].centre())
}

/// A gap may also be double the last, as it is under exponential backoff with no jitter.
fn is_in_step(three: &[Burst]) -> bool {
    let (before, after) = (gap(three).as_secs_f64(), gap(&three[1..]).as_secs_f64());
    let near = |due: f64| (after - due).abs() <= (due * TOLERANCE).max(MIN_TOLERANCE);
    near(before) || near(before * 2.0)
}

impl Detector {
    pub fn on_offer(&mut self, at: Time, repeat: bool, rule: &RetryWaves) {
        self.advance(at, rule);
        self.bin.calls += 1;
        self.bin.repeats += u64::from(repeat);
        self.bin.moment += at.since(self.bin.start).as_secs_f64();
    }

    /// A failure belongs to the burst that its call came in, however long it took.
    pub fn on_failure(&mut self, began: Time) {
        if began >= self.bin.start {
            self.bin.failures += 1;
            return;
        }
        let bursts = self.bursts.iter_mut().rev().map(|burst| &mut burst.span);
        let span = self.rising.iter_mut().chain(bursts).find(|span| span.start <= began);
        if let Some(span) = span.filter(|span| began < span.end) {
            span.failures += 1;
            self.news = true;
        }
    }

    fn advance(&mut self, now: Time, rule: &RetryWaves) {
        if now < self.bin.end {
            return;
        }
        let start = Time::from_nanos(now.as_nanos() - now.as_nanos() % BIN_NANOS);
        let fresh = Span { start, end: start + BIN, bins: 1, ..Span::default() };
        let bin = std::mem::replace(&mut self.bin, fresh);
        // The root is the spread of a count of independent calls.
        let line = self.level * 1.5 + self.level.sqrt() * 3.0 + 1.0;
        if bin.calls as f64 > line {
            self.level += (line - self.level) * BUSY_WEIGHT;
            self.on_busy(bin);
        } else {
            self.level += (bin.calls as f64 - self.level) * QUIET_WEIGHT;
            self.quiet = self.quiet.saturating_add(1);
        }
        let empty = (start.as_nanos().saturating_sub(bin.end.as_nanos()) / BIN_NANOS).min(1000);
        self.level *= (1.0 - QUIET_WEIGHT).powi(empty as i32);
        self.quiet = self.quiet.saturating_add(empty as u32);
        if self.quiet >= BURST_ENDS {
            self.end_burst(rule);
        }
    }

    fn on_busy(&mut self, bin: Span) {
        let run = self.rising.get_or_insert(Span { start: bin.start, ..Span::default() });
        run.moment += bin.moment + bin.start.since(run.start).as_secs_f64() * bin.calls as f64;
        run.calls += bin.calls;
        run.repeats += bin.repeats;
        run.failures += bin.failures;
        (run.end, run.bins, self.quiet) = (bin.end, run.bins + 1, 0);
        if run.bins > MAX_BURST {
            self.level = run.calls as f64 / f64::from(run.bins);
            self.rising = None;
        }
    }

    fn end_burst(&mut self, rule: &RetryWaves) {
        let Some(span) = self.rising.take() else { return };
        let size = span.calls as f64 - (self.level * f64::from(span.bins)).floor();
        if size >= f64::from(rule.min_size.max(1)) {
            self.bursts.drain(..self.bursts.len().saturating_sub(MAX_BURSTS - 1));
            self.bursts.push(Burst { span, size, counted: false });
            self.news = true;
        }
    }

    /// The waves must follow one another. The retries of a batch's few failures come as evenly as
    /// the batch does, but with the healthy batch between them.
    fn find(&self, rule: &RetryWaves) -> Option<Incident> {
        let waves = (rule.waves as usize).clamp(3, MAX_BURSTS);
        self.bursts.iter().filter(|burst| burst.is_wave()).find_map(|wave| {
            let least = wave.size * RIPPLE;
            let bursts: Vec<_> = self.bursts.iter().filter(|b| b.size >= least).copied().collect();
            let train = bursts.windows(waves).find(|train| {
                train.iter().all(Burst::is_wave)
                    && train.windows(3).all(is_in_step)
                    && train[waves - 1].centre().since(train[0].centre()) <= rule.window
            })?;
            let since = train[0].span.start;
            Some(Incident { since, last: since, waves: 0, period: gap(train), peak: 0, least })
        })
    }

    fn count(&mut self) {
        let Some(incident) = &mut self.incident else { return };
        let Incident { since, least, .. } = *incident;
        let is_part =
            |burst: &Burst| burst.is_wave() && burst.size >= least && burst.span.start >= since;
        for burst in self.bursts.iter_mut().filter(|burst| is_part(burst) && !burst.counted) {
            burst.counted = true;
            incident.waves += 1;
            incident.peak = incident.peak.max(burst.span.calls);
            incident.last = incident.last.max(burst.centre());
        }
        let pairs = self.bursts.windows(2).filter(|pair| pair.iter().all(is_part));
        let mut gaps: Vec<_> = pairs.map(gap).collect();
        gaps.sort_unstable();
        if let Some(&median) = gaps.get(gaps.len().saturating_sub(1) / 2) {
            incident.period = median;
        }
    }

    pub fn tick(&mut self, now: Time, rule: &RetryWaves, board: &mut Board) {
        if self.bin.calls > 0 || self.rising.is_some() {
            self.advance(now, rule);
        }
        if std::mem::take(&mut self.news) {
            self.incident = self.incident.or_else(|| self.find(rule));
            self.count();
        }
        let Some(Incident { since, last, waves, period, peak, .. }) = self.incident else { return };
        let over = now.since(last) >= rule.clear_after.max(period.saturating_mul(3));
        let evidence = Evidence::RetryWaves { waves, period, peak, lasted: last.since(since) };
        board.post(Alert::new(RouteId::NONE, since, evidence), over);
        if over {
            (self.incident, self.bursts) = (None, Vec::new());
        }
    }
}
