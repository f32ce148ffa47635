//! The rules that read the usage of a quota or a `spend` limit. Each says whether it holds, given whether it did at
//! the last tick, and all start afresh with the quota's period.

mod cap;
mod drift;
mod low;
mod pace;
mod spent;

use super::{Alert, Board, Evidence, Thresholds};
use crate::limits::Usage;
use crate::policy::{LimitId, Per, Period, Unit};
use crate::time::Time;

/// Added to the key of an alert about the cap on overage, which can fire beside one about the limit.
const CAP_KEYS: u64 = 8;

#[derive(Debug, Default)]
pub(super) struct Detector(Vec<Watch>);

/// One quota in one period. Each time is when that rule fired.
#[derive(Debug)]
struct Watch {
    id: LimitId,
    period: Period,
    refusals: spent::Refusals,
    pace: Option<Time>,
    low: Option<Time>,
    spent: Option<Time>,
    drift: Option<Time>,
    /// The same for the cap on its overage.
    cap_refusals: spent::Refusals,
    cap_low: Option<Time>,
    cap_spent: Option<Time>,
}

impl Detector {
    pub fn on_refusal(&mut self, id: LimitId) {
        if let Some(watch) = self.0.iter_mut().find(|watch| watch.id == id) {
            watch.refusals.add();
            watch.cap_refusals.add();
        }
    }

    pub fn tick(
        &mut self,
        now: Time,
        quotas: &[(LimitId, Usage)],
        rules: &Thresholds,
        board: &mut Board,
    ) {
        self.0.retain(|watch| quotas.iter().any(|(id, _)| watch.id == *id));
        for (id, usage) in quotas {
            match self.0.iter_mut().find(|watch| watch.id == *id) {
                Some(watch) if watch.period == usage.period => watch.tick(now, usage, rules, board),
                // Posting nothing resolves the old period's alerts with that period's figures.
                Some(watch) => *watch = Watch::new(*id, usage),
                None => {
                    let mut watch = Watch::new(*id, usage);
                    watch.tick(now, usage, rules, board);
                    self.0.push(watch);
                }
            }
        }
    }
}

impl Watch {
    fn new(id: LimitId, usage: &Usage) -> Self {
        Self {
            id,
            period: usage.period,
            refusals: spent::Refusals::default(),
            pace: None,
            low: None,
            spent: None,
            drift: None,
            cap_refusals: spent::Refusals::default(),
            cap_low: None,
            cap_spent: None,
        }
    }

    fn tick(&mut self, now: Time, usage: &Usage, rules: &Thresholds, board: &mut Board) {
        let key =
            Per::ALL.iter().position(|per| *per == self.id.per).unwrap_or(Per::ALL.len()) as u64;
        let route = self.id.route();
        let mut post = |fired: &mut Option<Time>, holds, evidence: &dyn Fn(Usage) -> Evidence| {
            if let Some(since) = fired.or(Some(now).filter(|_| holds)) {
                let alert = Alert::new(route, since, evidence(usage.clone()));
                let is_cap = matches!(alert.evidence, Evidence::OverageCap { .. });
                let key = if is_cap { key + CAP_KEYS } else { key };
                board.post(Alert { key, ..alert }, !holds);
                *fired = holds.then_some(since);
            }
        };

        let (pace, low, spent) = match self.id.unit {
            Unit::QuotaUnits => (rules.quota_pace, rules.quota_low, rules.quota_spent),
            Unit::Money => (rules.spend_pace, rules.spend_low, rules.spend_spent),
        };
        // A run has no end to forecast.
        let pace = pace.filter(|_| self.id.per != Per::Run);

        let cap = cap::as_usage(usage);
        let (refused, was_spent) = (self.cap_refusals.total, self.cap_spent.is_some());
        let is_spent =
            spent.and(cap.as_ref()).is_some_and(|cap| self.cap_refusals.holds(cap, was_spent));
        let is_low =
            low.zip(cap).is_some_and(|(it, cap)| low::holds(&cap, &it, self.cap_low.is_some()));
        let of_cap = |is_spent| move |usage| Evidence::OverageCap { usage, is_spent, refused };
        post(&mut self.cap_low, is_low, &of_cap(false));
        post(&mut self.cap_spent, is_spent, &of_cap(true));

        // With no free units, a quota only gives a price to every call, and has nothing to run out of.
        let is_price = usage.quota.limit == 0 && usage.quota.ceiling() != Some(0);
        let (pace, low, spent) = if is_price { (None, None, None) } else { (pace, low, spent) };
        let spent = self.refusals.holds(usage, self.spent.is_some()) && spent.is_some();
        let holds = pace.is_some_and(|it| pace::holds(usage, &it, self.pace.is_some()));
        post(&mut self.pace, holds && !spent, &|usage| Evidence::QuotaPace { usage, spent });
        let holds = low.is_some_and(|it| low::holds(usage, &it, self.low.is_some()));
        post(&mut self.low, holds, &|usage| Evidence::QuotaLow { usage });
        let refused = self.refusals.total;
        post(&mut self.spent, spent, &|usage| Evidence::QuotaSpent { usage, refused });
        let holds =
            rules.usage_drift.is_some_and(|it| drift::holds(usage, &it, self.drift.is_some()));
        post(&mut self.drift, holds, &|usage| Evidence::UsageDrift { usage });
    }
}
