//! The four rules that read a quota's usage. Each says whether it holds, given whether it did at
//! the last tick, and all start afresh with the quota's period.

mod drift;
mod low;
mod pace;
mod spent;

use super::{Alert, Board, Evidence, Moved, Thresholds};
use crate::policy::{Per, Period};
use crate::quota::usage::Usage;
use crate::route::RouteId;
use crate::time::Time;

#[derive(Debug, Default)]
pub(super) struct Detector(Vec<Watch>);

/// One quota in one period. Each time is when that rule fired.
#[derive(Debug)]
struct Watch {
    route: RouteId,
    per: Per,
    period: Period,
    limit: u64,
    refusals: spent::Refusals,
    pace: Option<Time>,
    low: Option<Time>,
    spent: Option<Time>,
    drift: Option<Time>,
}

impl Detector {
    /// A refusal does not say whose quota it was, the route's or the upstream's, but its limit does.
    pub fn on_refusal(&mut self, route: RouteId, per: Per, limit: u64) {
        let refused = |watch: &&mut Watch| {
            (watch.per, watch.limit) == (per, limit) && [route, RouteId(0)].contains(&watch.route)
        };
        if let Some(watch) = self.0.iter_mut().filter(refused).max_by_key(|watch| watch.route) {
            watch.refusals.add();
        }
    }

    pub fn move_routes(&mut self, moved: Moved) {
        self.0.retain_mut(|watch| moved(watch.route).map(|route| watch.route = route).is_some());
    }

    pub fn tick(
        &mut self,
        now: Time,
        quotas: &[(RouteId, Usage)],
        rules: &Thresholds,
        board: &mut Board,
    ) {
        self.0.retain(|watch| quotas.iter().any(|(route, usage)| watch.is_of(*route, usage)));
        for (route, usage) in quotas {
            match self.0.iter_mut().find(|watch| watch.is_of(*route, usage)) {
                Some(watch) if watch.period == usage.period => watch.tick(now, usage, rules, board),
                // Posting nothing resolves the old period's alerts with that period's figures.
                Some(watch) => *watch = Watch::new(*route, usage),
                None => {
                    let mut watch = Watch::new(*route, usage);
                    watch.tick(now, usage, rules, board);
                    self.0.push(watch);
                }
            }
        }
    }
}

impl Watch {
    fn new(route: RouteId, usage: &Usage) -> Self {
        Self {
            route,
            per: usage.quota.per,
            period: usage.period,
            limit: usage.quota.limit,
            refusals: spent::Refusals::default(),
            pace: None,
            low: None,
            spent: None,
            drift: None,
        }
    }

    fn is_of(&self, route: RouteId, usage: &Usage) -> bool {
        (self.route, self.per) == (route, usage.quota.per)
    }

    fn tick(&mut self, now: Time, usage: &Usage, rules: &Thresholds, board: &mut Board) {
        self.limit = usage.quota.limit;
        let key = Per::ALL.iter().position(|per| *per == self.per).unwrap_or(0) as u64;
        let route = self.route;
        let mut post = |fired: &mut Option<Time>, holds, evidence: &dyn Fn(Usage) -> Evidence| {
            if let Some(since) = fired.or(Some(now).filter(|_| holds)) {
                let alert = Alert::new(route, since, evidence(usage.clone()));
                board.post(Alert { key, ..alert }, !holds);
                *fired = holds.then_some(since);
            }
        };

        let spent = self.refusals.holds(usage, self.spent.is_some()) && rules.quota_spent.is_some();
        let holds = rules.quota_pace.is_some_and(|it| pace::holds(usage, &it, self.pace.is_some()));
        post(&mut self.pace, holds && !spent, &|usage| Evidence::QuotaPace { usage, spent });
        let holds = rules.quota_low.is_some_and(|it| low::holds(usage, &it, self.low.is_some()));
        post(&mut self.low, holds, &|usage| Evidence::QuotaLow { usage });
        let refused = self.refusals.total;
        post(&mut self.spent, spent, &|usage| Evidence::QuotaSpent { usage, refused });
        let holds =
            rules.usage_drift.is_some_and(|it| drift::holds(usage, &it, self.drift.is_some()));
        post(&mut self.drift, holds, &|usage| Evidence::UsageDrift { usage });
    }
}
