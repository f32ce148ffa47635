//! `runaway-loop`: one request is made over and over, whether it fails or succeeds.
//!
//! A count alone would name every popular URL, and every request of an outage. So a request is
//! measured against its own past, and failures against how many other requests are failing.

mod record;

use std::time::Duration;

use self::record::{MEMORY, Record, SHORTEST_HISTORY, Spell, pace, seconds};
use super::thresholds::RunawayLoop;
use super::{Alert, Board, Cost, Evidence, NameSuspect, Suspect};
use crate::call::Fingerprint;
use crate::collections::FingerprintTable;
use crate::policy::RouteId;
use crate::time::Time;

/// The loops that are named at once, for one upstream.
pub const MAX_LOOPS: usize = 8;

/// In seconds. Calls that stop sooner were a burst, or a bounded retry with no delay.
const SHORTEST_FAILING: f64 = 3.0;
const SHORTEST_SUCCEEDING: f64 = 5.0;

/// How many times its usual rate a request must reach to be a loop, and keep to stay one.
const SURGE: f64 = 4.0;
const RAISED: f64 = 2.0;

/// A request whose calls fail this often in a row is being retried. With more than `CROWD` such
/// requests it is an outage, and only one that fails `CROWD_FACTOR` times as often is named.
const RETRIED: u32 = 3;
const CROWD: u32 = 16;
const CROWD_FACTOR: u32 = 5;

#[derive(Debug, Clone, Copy)]
pub(super) struct Sighting {
    pub at: Time,
    pub route: RouteId,
    pub request: Fingerprint,
    pub sign: Sign,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Sign {
    Offered,
    Sent,
    /// `failed` is `None` if the caller left too early to tell.
    Ended {
        first: bool,
        failed: Option<bool>,
        took: Duration,
    },
    /// `singled_out` is a hold on this request while the breaker lets others through.
    Refused {
        failed: bool,
        singled_out: bool,
    },
}

impl Sign {
    /// The guard's own retries are left out, as they are not the caller's doing.
    fn is_failed_call(self) -> bool {
        matches!(
            self,
            Self::Ended { first: true, failed: Some(true), .. }
                | Self::Refused { failed: true, .. }
        )
    }
}

#[derive(Debug, Default)]
pub(super) struct Detector {
    /// An idle upstream has none.
    watch: Option<Watch>,
    loops: Vec<Loop>,
}

#[derive(Debug)]
struct Watch {
    requests: FingerprintTable<Record>,
    since: Time,
    last: Time,
    /// The requests found to be retried in this span of `within` and in the one before.
    retried: [u32; 2],
    retried_since: Time,
}

/// A request that has been named. Its record is out of the table, where nothing can evict it.
#[derive(Debug)]
struct Loop {
    route: RouteId,
    request: Fingerprint,
    name: Suspect,
    record: Record,
    began_failing: bool,
    failures: Bucket,
    calls: Bucket,
    /// When it last kept half a loop's pace, and its counts then.
    last: Time,
    totals: Spell,
}

/// Fills with calls and drains at a set pace, to tell whether that pace is kept.
#[derive(Debug)]
struct Bucket {
    level: f64,
    at: Time,
}

impl Bucket {
    const SIZE: f64 = 8.0;

    fn new(full: bool, at: Time) -> Self {
        Self { level: if full { Self::SIZE } else { 0.0 }, at }
    }

    fn add(&mut self, at: Time, drain: f64) -> bool {
        // At a high rate, chance alone would fill a bucket of a fixed size.
        let call = 1.0 / drain.max(1.0);
        let left = (self.level - seconds(self.at, at) * drain * call).max(0.0);
        (self.level, self.at) = ((left + call).min(Self::SIZE), at);
        self.level >= Self::SIZE * 0.75
    }
}

impl Loop {
    fn count(&mut self, Sighting { at, sign, .. }: Sighting, rule: &RunawayLoop) {
        let up_to_date = self.totals.calls == self.record.spell.calls;
        self.record.count(at, sign);
        let looping = match sign {
            Sign::Offered => {
                let least = (pace(rule.repeats, rule) / 2.0).max(self.record.usual() * RAISED);
                self.calls.add(at, least)
            }
            _ if sign.is_failed_call() && self.record.spell.failed_in_a_row >= RETRIED => {
                self.failures.add(at, pace(rule.failures, rule) / 2.0)
            }
            _ => false,
        };
        if looping {
            self.last = at;
        }
        if looping || (up_to_date && !matches!(sign, Sign::Offered)) {
            self.totals = self.record.spell;
        }
    }

    fn alert(&self, money_saved: Option<Cost>) -> Alert {
        let Spell { since, calls, sent, saved, failed, .. } = self.totals;
        let evidence = Evidence::RunawayLoop {
            count: calls,
            rate: calls as f64 / seconds(since, self.last).max(1.0),
            failing: self.began_failing || failed > calls / 2,
            sent,
            saved,
            money_saved,
            lasted: self.last.since(since),
        };
        Alert { key: self.request.0, ..Alert::new(self.route, since, evidence).about(&self.name) }
    }
}

impl Watch {
    fn new(at: Time) -> Self {
        Self {
            requests: FingerprintTable::new(),
            since: at,
            last: at,
            retried: [0; 2],
            retried_since: at,
        }
    }

    fn record(&mut self, request: Fingerprint, at: Time, rule: &RunawayLoop) -> &mut Record {
        let within = rule.within.as_secs_f64();
        self.requests.entry(request, |record| record.worth(at, within), || Record::new(at))
    }

    fn is_outage(&mut self, at: Time, newly_retried: bool, rule: &RunawayLoop) -> bool {
        let age = at.since(self.retried_since);
        if age >= rule.within {
            let before = if age / 2 < rule.within { self.retried[0] } else { 0 };
            (self.retried, self.retried_since) = ([0, before], at);
        }
        self.retried[0] = self.retried[0].saturating_add(newly_retried.into());
        self.retried[0].saturating_add(self.retried[1]) > CROWD
    }

    fn is_succeeding_loop(&self, record: &Record, at: Time, rule: &RunawayLoop) -> bool {
        let (calls, elapsed) = (record.spell.calls as f64, seconds(record.spell.since, at));
        // At first every request is new, so only the manner of its calls can give a loop away.
        let too_soon = record.spell.since.since(self.since) < SHORTEST_HISTORY;
        record.spell.failed_in_a_row < RETRIED
            && elapsed >= SHORTEST_SUCCEEDING.min(rule.within.as_secs_f64() / 2.0)
            && calls >= elapsed * pace(rule.repeats, rule).max(record.usual() * SURGE)
            && (!too_soon || record.is_one_caller())
    }
}

fn is_failing_loop(record: &Record, seen: Sighting, least: u32, rule: &RunawayLoop) -> bool {
    let Spell { failed_in_a_row, failing_since, .. } = record.spell;
    let elapsed = seconds(failing_since, seen.at);
    // A popular request that fails along with the rest, at its usual rate, is nobody's bug.
    let usual = match seen.sign {
        Sign::Refused { singled_out: true, .. } => 0.0,
        _ => record.usual(),
    };
    failed_in_a_row >= least
        && elapsed >= SHORTEST_FAILING
        && f64::from(failed_in_a_row) >= elapsed * pace(rule.failures, rule).max(usual * SURGE)
}

impl Detector {
    pub fn observe(&mut self, seen: Sighting, rule: &RunawayLoop, label: NameSuspect) {
        let Sighting { at, route, request, sign } = seen;
        let watch = self.watch.get_or_insert_with(|| Watch::new(at));
        watch.last = at;
        if let Some(known) = self.loops.iter_mut().find(|known| known.request == request) {
            return known.count(seen, rule);
        }
        let record = watch.record(request, at, rule);
        let offered = matches!(sign, Sign::Offered);
        if offered {
            record.settle(at, rule);
        }
        record.count(at, sign);

        let in_a_row = record.spell.failed_in_a_row;
        let failing = sign.is_failed_call() && in_a_row >= RETRIED.min(rule.failures).max(2);
        if !(failing || (offered && record.spell.calls >= rule.repeats.max(2).into())) {
            return;
        }
        let record = *record;
        let is_loop = if !failing {
            watch.is_succeeding_loop(&record, at, rule)
        } else if watch.is_outage(at, in_a_row == RETRIED, rule) {
            let least = rule.failures.saturating_mul(CROWD_FACTOR);
            !self.loops.iter().any(|known| known.began_failing)
                && is_failing_loop(&record, seen, least, rule)
        } else {
            is_failing_loop(&record, seen, rule.failures, rule)
        };
        if is_loop && self.loops.len() < MAX_LOOPS {
            self.loops.push(Loop {
                route,
                request,
                name: label(),
                record,
                began_failing: failing,
                failures: Bucket::new(failing, at),
                calls: Bucket::new(!failing, at),
                last: at,
                totals: record.spell,
            });
        }
    }

    /// Forgets the loops on routes that a reload has removed.
    pub fn retain_routes(&mut self, exists: impl Fn(RouteId) -> bool) {
        self.loops.retain(|known| exists(known.route));
    }

    pub fn tick(
        &mut self,
        now: Time,
        rule: &RunawayLoop,
        cost: &dyn Fn(RouteId, u64) -> Option<Cost>,
        board: &mut Board,
    ) {
        let Some(watch) = &mut self.watch else { return };
        self.loops.retain(|known| {
            let over = now.since(known.last) >= rule.clear_after.max(rule.within);
            board.post(known.alert(cost(known.route, known.totals.saved)), over);
            if over {
                *watch.record(known.request, now, rule) = known.record.resumed(now);
            }
            !over
        });
        if self.loops.is_empty() && now.since(watch.last) > MEMORY {
            *self = Self::default();
        }
    }
}
