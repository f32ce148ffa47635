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
mod out_of_credit;
mod quotas;
mod rate_spike;
mod recent;
mod retry_waves;
mod runaway_loop;
mod store_down;
pub mod thresholds;
mod timeouts;
mod unpriced;

use std::time::Duration;

pub use self::alert::{Alert, Change, Cost, Evidence, Rule};
use self::board::Board;
pub use self::board::MAX_FIRING;
pub use self::labels::EachLimit;
pub use self::names::Names;
use self::names::{NameLanes, NameSuspect, Suspect};
pub use self::rate_spike::Baseline;
pub use self::runaway_loop::MAX_LOOPS;
use self::runaway_loop::{Sighting, Sign};
pub use self::thresholds::Thresholds;
use crate::call::{
    Event, EventKind, Fault, Fingerprint, Label, LaneSet, Outcome, Reason, Unpriced,
};
use crate::limits::Usage;
use crate::policy::RouteId;
use crate::policy::{
    Currency, LimitId, Limits, Meaning, Metering, Money, Overage, RetryOn, Scope, UpstreamPolicy,
};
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
        self.thresholds.clone_from(thresholds);
    }

    /// `detail` is the store's error, with `StoreDown`.
    pub fn observe(&mut self, event: &Event, names: &dyn Names, detail: Option<&str>) {
        if event.kind.is_explanation() || matches!(event.kind, EventKind::CallEnded { .. }) {
            return;
        }
        let (at, rules) = (event.at, &self.thresholds);
        // The last calls of a route that has gone count with those that match no route.
        let index = self.routes.iter().position(|route| route.id == event.route).unwrap_or(0);
        let route = &mut self.routes[index];
        let label = &|| Suspect::of(names);
        let is_among = |lanes: LaneSet| event.lane.is_some_and(|lane| lanes.contains(lane));
        let name_lanes = &|lanes| if is_among(lanes) { names.lanes(lanes) } else { None };
        let host = Some((event.route, event.host)).filter(|_| !event.host.is_none());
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
                    route.breaker.on_probe(event.lane);
                }
                sign = Some(Sign::Sent);
            }
            EventKind::AttemptEnded { attempt, outcome, took } => {
                let failed = outcome.map(|outcome| outcome.is_failure(&route.retried));
                if failed == Some(true) {
                    let is_local = outcome == Some(Outcome::Failed(Fault::Local));
                    self.board.last_failure_is_local = is_local;
                }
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
                    // The total has detectors of its own.
                    Reason::Spend { id, .. } if id.scope == Scope::Total => {}
                    Reason::Quota {
                        id: LimitId { scope: Scope::Each(kind), per, .. },
                        limit,
                        ..
                    } => {
                        self.labels.on_spent(
                            EachLimit { kind, per, limit, currency: None },
                            at,
                            names,
                        );
                    }
                    Reason::Spend {
                        id: LimitId { scope: Scope::Each(kind), per, .. },
                        limit,
                        currency,
                        ..
                    } => {
                        let limit = EachLimit { kind, per, limit, currency: Some(currency) };
                        self.labels.on_spent(limit, at, names);
                    }
                    Reason::Quota { id, .. } | Reason::Spend { id, .. } => {
                        self.quotas.on_refusal(id);
                    }
                    Reason::Unpriced(why) => route.on_unpriced(at, why, None, names),
                    Reason::AgentLoop { .. } => route.agents.on_refusal(),
                    Reason::Store => self.store.on_refusal(),
                    Reason::ManualPause | Reason::Unlabelled(_) => {}
                    Reason::BreakerOpen | Reason::Recovering => {
                        match host {
                            Some(host) => self.hosts.on_refusal(host, names),
                            None => route.breaker.on_refusal(event.lane, name_lanes),
                        }
                        self.waves.on_failure(at);
                    }
                    _ => self.waves.on_failure(at),
                }
                let held = matches!(refusal.reason, Reason::Loop { .. });
                let is_down = route.breaker.is_open(event.lane)
                    || host.is_some_and(|it| self.hosts.is_open(it));
                sign = Some(Sign::Refused {
                    failed: !matches!(refusal.reason, Reason::Repeats { .. }),
                    singled_out: held && !is_down,
                });
            }
            EventKind::Charged(bill) => {
                if let Some(why) = bill.unpriced {
                    route.on_unpriced(at, why, Some(bill.cost), names);
                }
            }
            EventKind::AgentLoop { cycle, is_polling } => {
                route.agents.on_call(at, cycle, is_polling, names);
            }
            EventKind::BudgetEmpty => {
                if let Some(rule) = &rules.budget_empty {
                    route.budget.on_denial(at, rule);
                }
            }
            EventKind::BreakerOpened { lanes, trip } => match host {
                Some(host) => self.hosts.on_open(host, at, names),
                None => route.breaker.on_open(at, lanes, trip, name_lanes),
            },
            EventKind::BreakerClosed { lanes, .. } => match host {
                Some(host) => self.hosts.on_close(host, at),
                None => route.breaker.on_close(at, lanes),
            },
            EventKind::TooManyLabels(kind) => self.labels.on_overflow(kind, at, names),
            EventKind::OutOfCredit if rules.out_of_credit.is_some() => {
                route.credit.on_response(at, label);
            }
            EventKind::StoreDown => self.store.on_down(at, detail),
            EventKind::StoreUp { .. } => self.store.on_up(at),
            _ => {}
        }
        if let (Some(sign), Some(request), Some(rule)) = (sign, event.request, &rules.runaway_loop)
        {
            self.loops.observe(Sighting { at, route: route.id, request, sign }, rule, label);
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
            EventKind::AttemptEnded { attempt: 1, outcome, took: Duration::ZERO },
        ] {
            let event = Event {
                at: call.at,
                route: RouteId::NONE,
                host: Label::NONE,
                request: call.request,
                lane: None,
                kind,
            };
            self.observe(&event, &label, None);
        }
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
