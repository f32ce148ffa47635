//! What this instance's detectors have found, whoever announces it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use herdguard_core::detect::{Alert, Baseline, Change, Detectors, Rule, Thresholds};
use herdguard_core::policy::UpstreamPolicy;
use herdguard_core::{Event, RouteId};
use herdguard_runtime::driver::{Context, Guard, Observer};
use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::blame::Blame;
use super::public_id::public_id;
use super::report::{Id, Report, Status, rfc3339};
use super::wording::Words;
use super::words::{LOCAL_ADVICE, OBSERVING, describe};
use crate::access_log::RequestIds;

const RECENT: usize = 100;

/// The least time that a detector is given, after a restart, to find its trouble again.
const MIN_TO_REFIRE: Duration = Duration::from_secs(5);
const QUOTA_TO_REFIRE: Duration = Duration::from_secs(30);

/// One upstream's detectors.
pub struct Watch {
    detectors: Mutex<Detectors>,
    thresholds: Mutex<Thresholds>,
    store_down: AtomicBool,
}

impl Default for Watch {
    fn default() -> Self {
        let detectors = Mutex::new(Detectors::new(&Thresholds::default()));
        Self { detectors, thresholds: Mutex::default(), store_down: AtomicBool::new(false) }
    }
}

impl Observer for Watch {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        if events.iter().all(Detectors::ignores) {
            return;
        }
        let mut detectors = self.detectors.lock();
        for event in events {
            detectors.observe(event, context, context.detail);
        }
    }
}

impl Watch {
    pub fn configure(&self, thresholds: &Thresholds, policy: &UpstreamPolicy) {
        self.detectors.lock().reconfigure(thresholds, policy);
        self.thresholds.lock().clone_from(thresholds);
    }

    pub fn baseline(&self) -> Baseline {
        self.detectors.lock().baseline()
    }

    pub fn restore(&self, baseline: Baseline) {
        self.detectors.lock().restore(baseline);
    }

    /// As of the last tick.
    pub fn is_store_down(&self) -> bool {
        self.store_down.load(Ordering::Relaxed)
    }

    /// How long after a restart an alert that has not fired again is taken to be over.
    pub fn time_to_refire(&self, id: &Id) -> Duration {
        let rules = self.thresholds.lock();
        let clear_after = match Rule::ALL.into_iter().find(|rule| rule.name() == id.rule) {
            Some(Rule::RetryWaves) => rules.retry_waves.map(|rule| rule.clear_after),
            Some(Rule::RunawayLoop) => rules.runaway_loop.map(|it| it.clear_after.max(it.within)),
            Some(Rule::RateSpike) => rules.rate_spike.map(|rule| rule.clear_after),
            Some(Rule::Timeouts) => rules.timeouts.map(|rule| rule.clear_after),
            Some(Rule::BreakerOpen) => rules.breaker_open.map(|it| it.after + it.clear_after),
            Some(Rule::BudgetEmpty) => rules.budget_empty.map(|rule| rule.clear_after),
            Some(Rule::OutOfCredit) => rules.out_of_credit.map(|rule| rule.clear_after),
            Some(Rule::StoreDown) => rules.store_down.map(|it| it.after + it.clear_after),
            Some(Rule::Unpriced) => rules.unpriced.map(|rule| rule.clear_after),
            Some(Rule::AgentLoop) => rules.agent_loop.map(|rule| rule.clear_after),
            Some(Rule::TooManyLabels) => rules.too_many_labels.map(|rule| rule.clear_after),
            Some(Rule::Refusals) => rules.refusals.map(|it| it.clear_after.max(it.within)),
            Some(Rule::Errors) => rules.errors.map(|it| it.clear_after.max(it.within)),
            Some(Rule::Slow) => rules.slow.map(|it| it.clear_after.max(it.within)),
            // Without its store, nothing is known of a quota.
            Some(
                Rule::QuotaPace
                | Rule::QuotaLow
                | Rule::QuotaSpent
                | Rule::UsageDrift
                | Rule::SpendPace
                | Rule::SpendLow
                | Rule::SpendSpent,
            ) => Some(if self.is_store_down() { Duration::MAX } else { QUOTA_TO_REFIRE }),
            None => None,
        };
        clear_after.unwrap_or_default().max(MIN_TO_REFIRE)
    }

    /// The alerts that have just resolved, and those that are firing.
    fn tick(&self, guard: &Guard) -> (Vec<Alert>, Vec<Alert>) {
        // Before the lock is taken, as it can set off events.
        let state = guard.status().state;
        self.store_down.store(state.store_down.is_some(), Ordering::Relaxed);
        let mut detectors = self.detectors.lock();
        let changes = detectors.tick(guard.now(), &state.quotas);
        let resolved = changes.into_iter().filter_map(|change| match change {
            Change::Resolved(alert) => Some(alert),
            Change::Fired(_) => None,
        });
        (resolved.collect(), detectors.firing().to_vec())
    }
}

#[derive(Default)]
pub struct Board {
    pub firing: BTreeMap<Id, Report>,
    pub recent: VecDeque<Report>,
}

impl Board {
    /// Ticks the detectors, and gives the alerts that have resolved.
    pub fn update<'a>(
        &mut self,
        watched: impl Iterator<Item = (Arc<Watch>, &'a Guard)>,
        blame: &mut Blame<'_>,
        ids: &RequestIds,
    ) -> Vec<(Id, Report)> {
        let (mut before, mut resolved) = (std::mem::take(&mut self.firing), Vec::new());
        for (watch, guard) in watched {
            let (ended, firing) = watch.tick(guard);
            for (id, report) in ended.iter().filter_map(|alert| read(alert, guard, blame, ids)) {
                if let Some(first) = before.remove(&id) {
                    resolved.push((id, updated(first, report).resolved()));
                }
            }
            for (id, mut report) in firing.iter().filter_map(|alert| read(alert, guard, blame, ids))
            {
                match before.remove(&id) {
                    Some(first) => report = updated(first, report),
                    None => self.record(&report),
                }
                self.firing.insert(id, report);
            }
        }
        let unwatched = |(id, report): (Id, Report)| {
            (id, report.resolved_because("A reload removed the upstream or its route."))
        };
        resolved.extend(before.into_iter().map(unwatched));
        resolved.iter().for_each(|(_, report)| self.record(report));
        resolved
    }

    fn record(&mut self, report: &Report) {
        let Report { rule, summary, action, advice, .. } = report;
        let place = report.place();
        let request = report.request.as_ref().map(|at| format!(" at {at}")).unwrap_or_default();
        let caller = report.caller_line().map(|line| format!(" {line}")).unwrap_or_default();
        match report.status {
            Status::Firing => {
                warn!("{place}: alert {rule}{request}: {summary} {action} {advice}{caller}")
            }
            Status::Resolved => {
                info!("{place}: alert {rule}{request} is over: {summary} {action}{caller}")
            }
        }
        self.recent.truncate(RECENT - 1);
        self.recent.push_front(report.clone());
    }
}

/// The id, the request and the start stay as they were, as receivers know an alert by them.
pub fn updated(first: Report, latest: Report) -> Report {
    // Once the figures have stopped moving, the heaviest caller may be a bystander.
    let is_named_anew =
        latest.caller.is_some() && (first.caller.is_none() || latest.summary != first.summary);
    let named = if is_named_anew { &latest } else { &first };
    let (caller, caller_basis) = (named.caller.clone(), named.caller_basis);
    let Report { id, request, started_at, .. } = first;
    Report { id, request, started_at, caller, caller_basis, ..latest }
}

/// `None` if a reload has removed its route.
fn read(
    alert: &Alert,
    guard: &Guard,
    blame: &mut Blame<'_>,
    ids: &RequestIds,
) -> Option<(Id, Report)> {
    let (upstream, rule) = (guard.name().to_owned(), alert.rule().name().to_owned());
    let route = match alert.route {
        RouteId::NONE => None,
        id => Some(guard.policy().route(id)?.name.clone()),
    };
    let Words { summary, action, advice } = describe(&alert.evidence, &upstream);
    let advice = if alert.is_local { LOCAL_ADVICE.to_owned() } else { advice };
    let action = if blame.is_observed(alert, &upstream) { OBSERVING.to_owned() } else { action };
    let now = Timestamp::now();
    let started_at = rfc3339(now.checked_sub(guard.now().since(alert.since)).unwrap_or(now));
    let (caller, caller_basis) = blame.caller(alert, &upstream).unzip();
    let id = Id { upstream, rule, route, key: alert.key };
    let Id { upstream, rule, route, .. } = id.clone();
    let (status, request, ended_at) = (Status::Firing, alert.request.clone(), None);
    let report = Report {
        id: Some(public_id(&id, request.is_some(), ids)),
        rule,
        status,
        upstream,
        route,
        request,
        caller,
        caller_basis,
        summary,
        action,
        advice,
        started_at,
        ended_at,
    };
    Some((id, report))
}
