//! Who is calling, failing and spending on this instance.
//!
//! Callers choose their names, so there may be any number of them. Only the heaviest are kept, and
//! none is ever a metric's label.

mod table;
mod window;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use herdguard_core::policy::{Currency, Meaning};
use herdguard_core::{Event, EventKind, Outcome};
use herdguard_runtime::driver::{Context, Guard, Identity, Observer};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::window::Group;
use self::window::{Key, Window};
use crate::labels::finished_attempt;

pub const CALLS_SPAN: Duration = Duration::from_secs(60);

/// Money goes slowly, and most limits on it are for a day or more.
pub const SPEND_SPAN: Duration = Duration::from_secs(24 * 3600);

/// What the heaviest are ranked by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Calls,
    Failures,
    Refusals,
    Spend,
}

#[derive(Default)]
pub struct Top {
    /// Each is kept alive by its upstream's guard.
    upstreams: Mutex<HashMap<String, Weak<Watch>>>,
}

struct Watch {
    /// Calls, failed attempts and refusals.
    calls: Mutex<Window<3>>,
    /// In billionths.
    spend: Mutex<Window<1>>,
}

pub struct Ranking {
    /// The heaviest first.
    pub rows: Vec<Row>,
    /// There were too many names to keep them all, so a count may be short.
    pub is_approximate: bool,
}

pub struct Row {
    /// That of one of its calls. Only the part that names the row holds for them all.
    pub identity: Arc<Identity>,
    pub calls: u64,
    pub failures: u64,
    pub refusals: u64,
    /// In billionths.
    pub spend: BTreeMap<Currency, u64>,
}

impl Measure {
    pub const ALL: [Self; 4] = [Self::Calls, Self::Failures, Self::Refusals, Self::Spend];

    pub fn name(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Failures => "failures",
            Self::Refusals => "refusals",
            Self::Spend => "spend",
        }
    }
}

impl Row {
    fn new(identity: &Arc<Identity>) -> Self {
        let identity = Arc::clone(identity);
        Self { identity, calls: 0, failures: 0, refusals: 0, spend: BTreeMap::new() }
    }

    /// The guard has no exchange rates, so of several currencies the largest figure counts.
    pub fn amount(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Calls => self.calls,
            Measure::Failures => self.failures,
            Measure::Refusals => self.refusals,
            Measure::Spend => self.spend.values().copied().max().unwrap_or(0),
        }
    }
}

impl Top {
    pub fn watch(&self, upstream: &str) -> Arc<dyn Observer> {
        let watch = Arc::new(Watch {
            calls: Mutex::new(Window::new(CALLS_SPAN)),
            spend: Mutex::new(Window::new(SPEND_SPAN)),
        });
        self.upstreams.lock().insert(upstream.to_owned(), Arc::downgrade(&watch));
        watch
    }

    pub fn forget_removed(&self) {
        self.upstreams.lock().retain(|_, watch| watch.strong_count() > 0);
    }

    /// Over all of these upstreams together.
    pub fn rank(&self, guards: &[&Arc<Guard>], group: Group, by: Measure) -> Ranking {
        let (mut rows, mut is_approximate) = (foldhash::HashMap::<Key, Row>::default(), false);
        for guard in guards {
            let watch = self.upstreams.lock().get(guard.name()).and_then(Weak::upgrade);
            let Some(watch) = watch else { continue };
            let (now, currency) = (guard.now(), guard.policy().currency);
            for table in watch.calls.lock().tables(now, group) {
                is_approximate |= table.has_evicted;
                for (key, identity, [calls, failures, refusals]) in table.iter() {
                    let row = rows.entry(*key).or_insert_with(|| Row::new(identity));
                    row.calls += calls;
                    row.failures += failures;
                    row.refusals += refusals;
                }
            }
            for table in watch.spend.lock().tables(now, group) {
                is_approximate |= table.has_evicted;
                for (key, identity, [cost]) in table.iter() {
                    let row = rows.entry(*key).or_insert_with(|| Row::new(identity));
                    let spend = row.spend.entry(currency).or_default();
                    *spend = spend.saturating_add(cost);
                }
            }
        }
        let mut rows: Vec<_> = rows.into_iter().collect();
        // The key settles ties, so that equal rows keep their places from one look to the next.
        rows.sort_by_cached_key(|(key, row)| {
            (Reverse([by, Measure::Calls, Measure::Spend].map(|it| row.amount(it))), *key)
        });
        Ranking { rows: rows.into_iter().map(|(_, row)| row).collect(), is_approximate }
    }
}

/// A client error is the API's proper answer, and an attempt that its caller left says nothing.
fn has_failed(outcome: Option<Outcome>) -> bool {
    match outcome {
        Some(Outcome::Answered(answer)) => {
            !matches!(answer.meaning, Meaning::Success | Meaning::ClientError)
        }
        Some(Outcome::Failed(_)) => true,
        None => false,
    }
}

impl Observer for Watch {
    /// A call that goes well and costs nothing takes one lock, as it begins.
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        let Some(identity) = context.subject.and_then(|it| it.identity()) else { return };
        for event in events {
            let amounts = match &event.kind {
                EventKind::Offered { .. } => [1, 0, 0],
                EventKind::AttemptEnded { .. } | EventKind::StreamEnded { .. }
                    if finished_attempt(event.kind).is_some_and(|it| has_failed(it.1)) =>
                {
                    [0, 1, 0]
                }
                EventKind::Refused(_) => [0, 0, 1],
                EventKind::Charged(bill) if bill.cost > 0 => {
                    self.spend.lock().add(event.at, identity, [bill.cost]);
                    continue;
                }
                _ => continue,
            };
            self.calls.lock().add(event.at, identity, amounts);
        }
    }
}
