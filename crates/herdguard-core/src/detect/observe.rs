//! Passing each event to the detectors that read it.

use std::time::Duration;

use super::runaway_loop::{Sighting, Sign};
use super::{Detectors, EachLimit, LoggedCall, Names, Suspect, shares};
use crate::call::{Event, EventKind, Fault, Label, LaneSet, Outcome, Reason};
use crate::policy::{LimitId, Meaning, RouteId, Scope};

impl Detectors {
    pub fn ignores(event: &Event) -> bool {
        event.kind.is_explanation() || matches!(event.kind, EventKind::CallEnded { .. })
    }

    /// `detail` is the store's error, with `StoreDown`.
    pub fn observe(&mut self, event: &Event, names: &dyn Names, detail: Option<&str>) {
        if Self::ignores(event) {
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
        let is_down =
            || route.breaker.is_open(event.lane) || host.is_some_and(|it| self.hosts.is_open(it));
        let shares = self.shares.get_or_insert_with(|| shares::Detector::new(rules).into());
        shares.observe(event, (rules, &self.board), is_down, names);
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
            EventKind::Refused(refusal) | EventKind::WouldRefuse(refusal) => {
                let is_real = matches!(event.kind, EventKind::Refused(_));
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
                        if is_real {
                            self.waves.on_failure(at);
                        }
                    }
                    _ if is_real => self.waves.on_failure(at),
                    _ => {}
                }
                let held = matches!(refusal.reason, Reason::Loop { .. });
                let is_down = route.breaker.is_open(event.lane)
                    || host.is_some_and(|it| self.hosts.is_open(it));
                sign = is_real.then_some(Sign::Refused {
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
        let mut observe = |kind| {
            let event = Event {
                at: call.at,
                route: RouteId::NONE,
                host: Label::NONE,
                request: call.request,
                lane: None,
                kind,
            };
            self.observe(&event, &label, None);
        };
        observe(EventKind::Offered { repeat: call.repeat });
        // Only the rule for loops reads this, and only of a request that it can tell from others.
        if call.request.is_some() {
            observe(EventKind::Sent { attempt: 1, probe: false });
        }
        observe(EventKind::AttemptEnded { attempt: 1, outcome, took: Duration::ZERO });
    }
}
