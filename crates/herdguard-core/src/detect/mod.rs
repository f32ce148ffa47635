//! The detectors: they read one upstream's events, and say when trouble starts and when it ends.
//!
//! They count what callers offer, as the guard smooths what it sends. `observe` only counts and
//! takes names; alerts start and end in `tick`.

mod alert;
mod board;
mod breaker_open;
mod budget_empty;
mod downtime;
mod out_of_credit;
mod quotas;
mod rate_spike;
mod recent;
mod retry_waves;
mod runaway_loop;
mod store_down;
pub mod thresholds;
mod timeouts;

use std::time::Duration;

pub use self::alert::{Alert, Change, Cost, Evidence, Rule};
use self::board::Board;
pub use self::board::MOST_FIRING;
pub use self::runaway_loop::MOST_LOOPS;
use self::runaway_loop::{Sighting, Sign};
pub use self::thresholds::Thresholds;
use crate::event::{Event, EventKind};
use crate::outcome::{Fault, Outcome};
use crate::policy::{CallPolicy, Limits, Meaning, Overage, RetryOn, UpstreamPolicy};
use crate::quota::usage::Usage;
use crate::refusal::Reason;
use crate::request::Fingerprint;
use crate::route::RouteId;
use crate::time::Time;

type Label<'a> = &'a dyn Fn() -> String;

/// All twelve detectors, for one upstream.
#[derive(Debug)]
pub struct Detectors {
    thresholds: Thresholds,
    /// By [`RouteId`], and never empty.
    routes: Vec<Route>,
    waves: retry_waves::Detector,
    loops: runaway_loop::Detector,
    spike: rate_spike::Detector,
    quotas: quotas::Detector,
    store: store_down::Detector,
    board: Board,
}

#[derive(Debug, Default)]
struct Route {
    name: String,
    cost: u64,
    price: Option<Overage>,
    retried: Vec<RetryOn>,
    timeouts: timeouts::Detector,
    breaker: breaker_open::Detector,
    budget: budget_empty::Detector,
    credit: out_of_credit::Detector,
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
}

impl Detectors {
    /// Call [`Detectors::reconfigure`] next, unless the upstream has the default policy.
    pub fn new(thresholds: &Thresholds) -> Self {
        let mut detectors = Self {
            thresholds: thresholds.clone(),
            routes: Vec::new(),
            waves: Default::default(),
            loops: Default::default(),
            spike: Default::default(),
            quotas: Default::default(),
            store: Default::default(),
            board: Board::default(),
        };
        detectors.reconfigure(thresholds, &UpstreamPolicy::default());
        detectors
    }

    /// Keeps what has been learnt, matching routes by name. The next tick resolves the alerts of
    /// a rule that is now off, and those of a route that has gone, under route zero.
    pub fn reconfigure(&mut self, thresholds: &Thresholds, policy: &UpstreamPolicy) {
        let price = |limits: &Limits| limits.quotas.iter().find_map(|quota| quota.overage.clone());
        let mut old: Vec<_> = std::mem::take(&mut self.routes).into_iter().map(Some).collect();
        let mut moves = vec![None; old.len()];
        let mut add = |name: &str, calls: &CallPolicy, limits: &Limits, cost| {
            let known = old.iter().position(|old| old.as_ref().is_some_and(|old| old.name == name));
            let kept = known.and_then(|place| {
                moves[place] = Some(RouteId(self.routes.len()));
                old[place].take()
            });
            let mut route = Route {
                name: name.to_owned(),
                cost,
                price: price(limits).or_else(|| price(&policy.limits)),
                retried: calls.retry.when.clone(),
                ..kept.unwrap_or_default()
            };
            // A breaker that is taken away never says that it closed.
            if calls.breaker.is_none() {
                route.breaker = Default::default();
            }
            forget_unless(thresholds.timeouts.is_some(), &mut route.timeouts);
            forget_unless(thresholds.budget_empty.is_some(), &mut route.budget);
            forget_unless(thresholds.out_of_credit.is_some(), &mut route.credit);
            self.routes.push(route);
        };
        add("", &policy.calls, &policy.limits, 1);
        for route in &policy.routes {
            add(&route.name, &route.calls, &route.limits, route.cost);
        }
        self.routes.shrink_to_fit();

        let moved = |route: RouteId| moves.get(route.0).copied().flatten();
        self.board.move_routes(&moved);
        self.loops.move_routes(&moved);
        self.quotas.move_routes(&moved);
        forget_unless(thresholds.retry_waves.is_some(), &mut self.waves);
        forget_unless(thresholds.runaway_loop.is_some(), &mut self.loops);
        // Its counts are kept in slots that are cut from the window.
        let window = |thresholds: &Thresholds| thresholds.rate_spike.map(|rule| rule.window);
        forget_unless(window(thresholds) == window(&self.thresholds), &mut self.spike);
        self.thresholds.clone_from(thresholds);
    }

    /// `label` names the call that set the event off. It is called only for a suspect, and never
    /// for `Released`. `detail` is the store's error, with `StoreDown`.
    pub fn observe(&mut self, event: &Event, label: &dyn Fn() -> String, detail: Option<&str>) {
        let (at, rules) = (event.at, &self.thresholds);
        let id = if event.route.0 < self.routes.len() { event.route } else { RouteId(0) };
        let route = &mut self.routes[id.0];
        let mut sign = None;
        match event.kind {
            EventKind::Offered { repeat } => {
                if let Some(rule) = &rules.retry_waves {
                    self.waves.on_offer(at, repeat, rule);
                }
                if let Some(rule) = &rules.rate_spike {
                    self.spike.on_offer(at, rule);
                }
                sign = Some(Sign::Offered);
            }
            EventKind::Sent { probe, .. } => {
                if probe {
                    route.breaker.on_probe();
                }
                sign = Some(Sign::Sent);
            }
            EventKind::Ended { attempt, outcome, took } => {
                let failed = outcome.map(|outcome| outcome.is_failure(&route.retried));
                if attempt == 1 && failed == Some(true) {
                    self.waves.on_failure(at - took);
                }
                if let Some((outcome, rule)) = outcome.zip(rules.timeouts.as_ref()) {
                    route.timeouts.on_result(outcome, (at - took, at), rule, label);
                }
                if matches!(outcome, Some(Outcome::Answered(a)) if a.meaning == Meaning::Success) {
                    route.credit.on_success();
                }
                sign = Some(Sign::Ended { first: attempt == 1, failed, took });
            }
            EventKind::Refused(refusal) => {
                match refusal.reason {
                    Reason::Quota { per, limit, .. } => self.quotas.on_refusal(id, per, limit),
                    Reason::Store => self.store.on_refusal(),
                    Reason::ManualPause => {}
                    Reason::BreakerOpen | Reason::Recovering => {
                        route.breaker.on_refusal();
                        self.waves.on_failure(at);
                    }
                    _ => self.waves.on_failure(at),
                }
                let held = matches!(refusal.reason, Reason::Loop { .. });
                sign = Some(Sign::Refused {
                    failed: !matches!(refusal.reason, Reason::Repeats { .. }),
                    singled_out: held && !route.breaker.is_open(),
                });
            }
            EventKind::BudgetEmpty => {
                if let Some(rule) = &rules.budget_empty {
                    route.budget.on_denial(at, rule);
                }
            }
            EventKind::BreakerOpened(trip) => route.breaker.on_open(at, trip),
            EventKind::BreakerClosed { .. } => route.breaker.on_close(at),
            EventKind::OutOfCredit if rules.out_of_credit.is_some() => {
                route.credit.on_response(at, label);
            }
            EventKind::StoreDown => self.store.on_down(at, detail),
            EventKind::StoreUp { .. } => self.store.on_up(at),
            _ => {}
        }
        if let (Some(sign), Some(request), Some(rule)) = (sign, event.request, &rules.runaway_loop)
        {
            self.loops.observe(Sighting { at, route: id, request, sign }, rule, label);
        }
    }

    /// Feeds the traffic rules from a log, in rough order of time, with no guard in between.
    pub fn observe_logged(&mut self, call: LoggedCall, label: &dyn Fn() -> String) {
        let outcome = Some(match (call.timeout, call.failed) {
            (true, _) => Outcome::Failed(Fault::Timeout),
            (false, true) => Outcome::status(500),
            (false, false) => Outcome::status(200),
        });
        for kind in [
            EventKind::Offered { repeat: call.repeat },
            EventKind::Sent { attempt: 1, probe: false },
            EventKind::Ended { attempt: 1, outcome, took: Duration::ZERO },
        ] {
            let event = Event { at: call.at, route: RouteId(0), request: call.request, kind };
            self.observe(&event, label, None);
        }
    }

    /// Call it about once a second, with the quotas of [`Snapshot`](crate::Snapshot).
    pub fn tick(&mut self, now: Time, quotas: &[(RouteId, Usage)]) -> Vec<Change> {
        let (rules, board) = (&self.thresholds, &mut self.board);
        if let Some(rule) = &rules.retry_waves {
            self.waves.tick(now, rule, board);
        }
        if let Some(rule) = &rules.runaway_loop {
            let cost = |route: RouteId, calls| self.routes.get(route.0)?.cost_of(calls);
            self.loops.tick(now, rule, &cost, board);
        }
        if let Some(rule) = &rules.rate_spike {
            self.spike.tick(now, rule, board);
        }
        for (id, route) in self.routes.iter_mut().enumerate() {
            let id = RouteId(id);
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
        }
        self.quotas.tick(now, quotas, rules, board);
        self.store.tick(now, rules.store_down.as_ref(), board);
        board.take_changes()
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

/// Where a route is after a reload, if it is still there.
type Moved<'a> = &'a dyn Fn(RouteId) -> Option<RouteId>;
