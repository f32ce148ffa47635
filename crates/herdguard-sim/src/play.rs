//! One scenario under one policy.

use std::time::Duration;

use herdguard_core::policy::{CallPolicy, UpstreamPolicy};
use herdguard_core::{
    Estimate, Event, Fault, HeaderFacts, HttpRequest, LimitId, Request, RouteId, StoreParams, Time,
};

use crate::alerts::Alerts;
use crate::api::Api;
use crate::billing::{self, Account};
use crate::dice::Dice;
use crate::fleet::{Arrival, Fleet, Kind, Reply, START, Setup, TooManyOpen, World};
use crate::policy::{Guard, Policy};
use crate::record::{Record, Results};
use crate::scenario::{Scenario, Traffic};
use crate::traffic::Arrivals;

/// How often the detectors are asked, as in the proxy.
const TICK: Duration = Duration::from_secs(1);

/// The simulated store always answers, so this only has to be longer than a round trip.
const STORE_TIMEOUT: Duration = Duration::from_millis(200);

struct Stage<'a> {
    scenario: &'a Scenario,
    api: Api<'a>,
    record: Record<'a>,
    alerts: Alerts<'a>,
    account: Account,
    /// The settings of the traffic's route.
    calls: &'a CallPolicy,
}

/// `progress` is told of each second that has been played.
pub fn play(
    scenario: &Scenario,
    policy: Policy,
    guard: &Guard,
    seed: u64,
    progress: &mut dyn FnMut(),
) -> Result<Results, TooManyOpen> {
    let mut dice = Dice::new(seed);
    let mut arrivals = Arrivals::new(scenario, dice.seed()).peekable();
    let api = Api::new(scenario.api, &scenario.outages, dice.seed());
    let seeds: Vec<_> = (0..scenario.instances.max(1)).map(|_| dice.seed()).collect();

    let (settings, caller) = policy.settings(&scenario.client, guard);
    let (has_quota, shared) = (has_quota(&settings), policy == Policy::Guard && guard.shared);
    let params = StoreParams { shared, timeout: STORE_TIMEOUT, fleet_size: scenario.instances };
    let store = (shared || has_quota).then_some(params);
    let request = describe(&scenario.traffic, &settings);
    let alerts = Alerts::new(seeds.len(), &guard.thresholds, &settings, scenario);
    let (calls, account) = (settings.calls_on(request.route), Account::default());
    let mut fleet = Fleet::new(
        &Setup { policy: &settings, seeds: &seeds, store, caller, request },
        Stage { scenario, api, record: Record::new(scenario), alerts, account, calls },
    );
    if let (Policy::Guard, Some(billing), Some(plan)) = (policy, &scenario.billing, guard.plan()) {
        let used = plan.limit.saturating_sub(billing.left);
        for index in 0..if shared { 1 } else { seeds.len() } {
            fleet.steer(index, |core, now| {
                core.set_used(LimitId::quota(RouteId::NONE, plan.per), Some(used), now)
            });
        }
    }

    let (mut now, end) = (START, START + scenario.duration);
    while now < end {
        now = end.min(now + TICK);
        fleet.run_until(now, &mut arrivals)?;
        for index in 0..seeds.len() {
            let quotas =
                has_quota.then(|| fleet.steer(index, |core, now| core.snapshot(now).quotas));
            fleet.world.alerts.tick(index, now, &quotas.unwrap_or_default());
        }
        progress();
    }
    let Stage { api, record, alerts, account, .. } = fleet.world;
    let (alerts, cost) = (alerts.fired(), account.cost(scenario, guard));
    Ok(Results { alerts, cost, crashes: api.crashes, ..record.finish() })
}

/// A `spend` limit is a quota of money. Like a rate, `tokens` needs no store.
fn has_quota(policy: &UpstreamPolicy) -> bool {
    policy.has_limit(|limits| limits.counted().next().is_some())
}

fn describe(Traffic { method, path, .. }: &Traffic, policy: &UpstreamPolicy) -> Request {
    let route = policy.route_for(method, path);
    let request =
        HttpRequest { method, path, query: "", headers: &HeaderFacts::default(), body: None };
    request.describe(route, policy.calls_on(route))
}

impl World for Stage<'_> {
    fn attempt(&mut self, request: &Arrival, now: Time, deadline: Time) -> (Time, Reply) {
        let own_trouble = match request.kind {
            Kind::Looping { group, .. } => self.scenario.loops.get(group).map(|each| each.trouble),
            Kind::Steady | Kind::Disconnected | Kind::Agent { .. } => None,
        };
        let (at, reply) = match own_trouble.filter(|trouble| now < START + trouble.end()) {
            Some(trouble) => self.api.fail(trouble.fault, now),
            None => self.api.call(now),
        };
        self.record.count(now, |counts| counts.calls += 1);
        self.record.results.wasted += u64::from(reply == Reply::Status(200) && at > deadline);
        self.account.calls += u64::from(reply != Reply::Fault(Fault::Connect));
        let bill = billing::bill(self.scenario, request).filter(|_| reply == Reply::Status(200));
        self.account.for_tokens += u128::from(bill.map_or(0, |bill| bill.cost));
        (at, reply)
    }

    fn check_health(&mut self, now: Time) -> (Time, Reply) {
        self.record.count(now, |counts| counts.calls += 1);
        self.api.call(now)
    }

    fn estimate(&self, request: &Arrival) -> Option<Estimate> {
        billing::estimate(self.scenario, self.calls, request)
    }

    fn sequel(&self, served: &Arrival, now: Time) -> Option<Arrival> {
        let Kind::Agent { group, step } = served.kind else { return None };
        let agent = self.scenario.agents.get(group)?;
        let (at, kind) = (now + agent.pause, Kind::Agent { group, step: step + 1 });
        (at < START + agent.end()).then_some(Arrival { at, kind, ..*served })
    }

    fn observe(&mut self, instance: usize, event: Event, cause: Option<&Arrival>) {
        self.alerts.observe(instance, event, cause);
    }

    fn begin(&mut self, request: &Arrival) {
        self.record.begin(request);
    }

    fn end(&mut self, request: &Arrival, served: bool, now: Time) {
        self.record.end(request, served, now);
    }
}
