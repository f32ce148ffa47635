//! The rules that read the usage of a quota or a `spend` limit. Each says whether it holds, given whether it did at
//! the last tick, and all start afresh with the quota's period.

mod drift;
mod low;
mod pace;
mod spent;

use super::{Alert, Board, Evidence, Thresholds};
use crate::limits::Usage;
use crate::policy::{LimitId, Per, Period, Unit};
use crate::time::Time;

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
}

impl Detector {
    pub fn on_refusal(&mut self, id: LimitId) {
        if let Some(watch) = self.0.iter_mut().find(|watch| watch.id == id) {
            watch.refusals.add();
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
        }
    }

    fn tick(&mut self, now: Time, usage: &Usage, rules: &Thresholds, board: &mut Board) {
        let key =
            Per::ALL.iter().position(|per| *per == self.id.per).unwrap_or(Per::ALL.len()) as u64;
        let route = self.id.route();
        let mut post = |fired: &mut Option<Time>, holds, evidence: &dyn Fn(Usage) -> Evidence| {
            if let Some(since) = fired.or(Some(now).filter(|_| holds)) {
                let alert = Alert::new(route, since, evidence(usage.clone()));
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
