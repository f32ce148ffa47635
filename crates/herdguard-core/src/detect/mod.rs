//! The detectors: they read one upstream's events, and say when trouble starts and when it ends.
//!
//! They count what callers offer, as the guard smooths what it sends. `observe` only counts and
//! takes names; alerts start and end in `tick`.

mod agent_loop;
mod alert;
mod board;
mod breaker_open;
mod budget_empty;
mod downtime;
mod hosts_down;
mod labels;
mod names;
mod observe;
mod out_of_credit;
mod quotas;
mod rate_spike;
mod recent;
mod retry_waves;
mod runaway_loop;
mod shares;
mod store_down;
pub mod thresholds;
mod timeouts;
mod unpriced;

pub use self::alert::{Alert, Change, Cost, Evidence, Rule, Toll};
use self::board::Board;
pub use self::board::MAX_FIRING;
pub use self::labels::EachLimit;
pub use self::names::Names;
use self::names::{NameLanes, NameSuspect, Suspect};
pub use self::rate_spike::Baseline;
pub use self::runaway_loop::MAX_LOOPS;
pub use self::shares::CallError;
pub use self::thresholds::Thresholds;
use crate::call::{Fingerprint, Unpriced};
use crate::limits::Usage;
use crate::policy::RouteId;
use crate::policy::{Currency, LimitId, Limits, Metering, Money, Overage, RetryOn, UpstreamPolicy};
use crate::time::Time;

/// All the detectors, for one upstream.
#[derive(Debug)]
pub struct Detectors {
    thresholds: Thresholds,
    currency: Currency,
    /// Never empty: the first is for the calls that match no route.
    routes: Vec<Route>,
    waves: retry_waves::Detector,
    loops: runaway_loop::Detector,
    spike: rate_spike::Detector,
    quotas: quotas::Detector,
    labels: labels::Detector,
    hosts: hosts_down::Detector,
    store: store_down::Detector,
    /// Made with the first event, so that an idle upstream stays small.
    shares: Option<Box<shares::Detector>>,
    board: Board,
}

#[derive(Debug, Default)]
struct Route {
    id: RouteId,
    cost: u64,
    price: Option<Overage>,
    retried: Vec<RetryOn>,
    timeouts: timeouts::Detector,
    breaker: breaker_open::Detector,
    budget: budget_empty::Detector,
    credit: out_of_credit::Detector,
    metering: Metering,
    unpriced: unpriced::Detector,
    agent_repeats: Option<u32>,
    agents: agent_loop::Detector,
}

/// One call and its result, as a line of a log tells it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LoggedCall {
    pub at: Time,
    pub request: Option<Fingerprint>,
    /// The caller's own retry.
    pub repeat: bool,
    pub failed: bool,
    /// A kind of failure, so it implies `failed`.
    pub timeout: bool,
}

impl Route {
    fn cost_of(&self, calls: u64) -> Option<Cost> {
        let price = self.price.as_ref()?;
        let amount = price.cost_of(calls.saturating_mul(self.cost));
        Some(Cost { amount, currency: price.currency.clone() })
    }

    fn on_unpriced(&mut self, at: Time, why: Unpriced, charged: Option<u64>, names: &dyn Names) {
        if self.metering.is_escaped_by(why == Unpriced::Unmetered) {
            self.unpriced.on_call(at, why, charged, names);
        }
    }
}

impl Detectors {
    /// Call [`Detectors::reconfigure`] next, unless the upstream has the default policy.
    pub fn new(thresholds: &Thresholds) -> Self {
        let mut detectors = Self {
            thresholds: thresholds.clone(),
            currency: Currency::USD,
            routes: Vec::new(),
            waves: Default::default(),
            loops: Default::default(),
            spike: Default::default(),
            quotas: Default::default(),
            labels: Default::default(),
            hosts: Default::default(),
            store: Default::default(),
            shares: None,
            board: Board::default(),
        };
        detectors.reconfigure(thresholds, &UpstreamPolicy::default());
        detectors
    }

    /// Keeps what has been learnt of the routes that remain. The next tick resolves the alerts of
    /// a rule that is now off, and those of a route that has gone.
    pub fn reconfigure(&mut self, thresholds: &Thresholds, policy: &UpstreamPolicy) {
        let price = |limits: &Limits| limits.quotas.iter().find_map(|quota| quota.overage.clone());
        let per_unit = |price| Overage {
            price: Money::of(price),
            per: 1,
            currency: Some(policy.currency.to_string()),
            max_spend: None,
        };
        self.currency = policy.currency;
        let mut old = std::mem::take(&mut self.routes);
        for id in policy.route_ids() {
            let calls = policy.calls_on(id);
            let kept = old.iter().position(|old| old.id == id).map(|index| old.swap_remove(index));
            let mut route = Route {
                id,
                cost: policy.route(id).map_or(1, |route| route.cost),
                price: calls
                    .metering
                    .unit_price
                    .map(per_unit)
                    .or_else(|| price(policy.limits_on(id)))
                    .or_else(|| price(&policy.limits)),
                metering: calls.metering.clone(),
                agent_repeats: calls.loops.as_ref().and_then(|loops| loops.agent_repeats),
                retried: calls.retry.when.clone(),
                ..kept.unwrap_or_default()
            };
            // A breaker that is switched off never reports that it closed.
            forget_unless(calls.breaker.is_some(), &mut route.breaker);
            forget_unless(thresholds.timeouts.is_some(), &mut route.timeouts);
            forget_unless(thresholds.budget_empty.is_some(), &mut route.budget);
            forget_unless(thresholds.out_of_credit.is_some(), &mut route.credit);
            forget_unless(thresholds.unpriced.is_some(), &mut route.unpriced);
            forget_unless(thresholds.agent_loop.is_some(), &mut route.agents);
            self.routes.push(route);
        }
        self.routes.shrink_to_fit();

        self.loops.retain_routes(|id| policy.route_ids().any(|known| known == id));
        self.hosts.retain_routes(|id| {
            policy.route_ids().any(|known| known == id) && policy.calls_on(id).breaker.is_some()
        });
        forget_unless(thresholds.retry_waves.is_some(), &mut self.waves);
        forget_unless(thresholds.runaway_loop.is_some(), &mut self.loops);
        // Its counts are kept in slots that are cut from the window.
        let window = |thresholds: &Thresholds| thresholds.rate_spike.map(|rule| rule.window);
        forget_unless(window(thresholds) == window(&self.thresholds), &mut self.spike);
        if let Some(shares) = &mut self.shares {
            shares.configure(thresholds);
        }
        self.thresholds.clone_from(thresholds);
    }

    /// Call it about once a second, with the quotas of [`Snapshot`](crate::Snapshot).
    pub fn tick(&mut self, now: Time, quotas: &[(LimitId, Usage)]) -> Vec<Change> {
        let (rules, board) = (&self.thresholds, &mut self.board);
        if let Some(rule) = &rules.retry_waves {
            self.waves.tick(now, rule, board);
        }
        if let Some(rule) = &rules.runaway_loop {
            let cost = |id, calls| self.routes.iter().find(|route| route.id == id)?.cost_of(calls);
            self.loops.tick(now, rule, &cost, board);
        }
        if let Some(rule) = &rules.rate_spike {
            self.spike.tick(now, rule, board);
        }
        for route in &mut self.routes {
            let id = route.id;
            if let Some(rule) = &rules.timeouts {
                route.timeouts.tick(now, id, rule, board);
            }
            route.breaker.tick(now, id, rules.breaker_open.as_ref(), board);
            if let Some(rule) = &rules.budget_empty {
                route.budget.tick(now, id, rule, board);
            }
            if let Some(rule) = &rules.out_of_credit {
                route.credit.tick(now, id, rule, board);
            }
            if let Some(rule) = &rules.unpriced {
                route.unpriced.tick(now, (id, self.currency), rule, board);
            }
            if let Some(rule) = &rules.agent_loop {
                route.agents.tick(now, (id, route.agent_repeats), rule, board);
            }
        }
        self.quotas.tick(now, quotas, rules, board);
        self.labels.tick(now, rules, board);
        self.hosts.tick(now, rules.breaker_open.as_ref(), board);
        self.store.tick(now, rules.store_down.as_ref(), board);
        if let Some(shares) = &mut self.shares {
            shares.tick(now, rules, board);
        }
        board.take_changes()
    }

    /// All that the detectors take long to learn.
    pub fn baseline(&self) -> Baseline {
        self.spike.baseline()
    }

    pub fn restore(&mut self, baseline: Baseline) {
        self.spike.restore(baseline);
    }

    /// As of the last tick, oldest first.
    pub fn firing(&self) -> &[Alert] {
        self.board.firing()
    }
}

fn forget_unless<T: Default>(keep: bool, detector: &mut T) {
    if !keep {
        *detector = T::default();
    }
}
