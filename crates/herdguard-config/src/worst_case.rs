//! The most that a policy allows, whatever the callers and the API do.

use std::time::Duration;

use herdguard_core::policy::{
    CallPolicy, LONG_TIMEOUT, Money, OnLimit, OnUnpriced, Per, Quota, RateLimit, RoutePolicy,
    UpstreamPolicy,
};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorstCase {
    /// For one call.
    pub attempts: u8,
    /// Until the caller has the response headers or a refusal, unless it announces a longer wait.
    pub wait: Duration,
    /// Attempts that can leave in a day. `None` means that no rate or quota bounds them.
    pub calls_per_day: Option<u64>,
    /// What the most expensive day costs, in each currency. It is empty if nothing has a price.
    pub cost_per_day: Vec<Charge>,
    /// Whether calls have a price other than an overage's.
    pub is_priced: bool,
    /// Whether a call can cost more than it reserved, so that a `spend` limit is passed by that much.
    pub has_estimates: bool,
    /// Whether calls that the meter cannot read are let through, and come on top of the cost.
    pub has_unmetered: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Charge {
    /// `None` means that nothing bounds it.
    pub amount: Option<Money>,
    pub currency: Option<String>,
}

/// Some of an upstream's calls, and the limits that all of them pass.
struct Traffic<'a> {
    rates: Vec<&'a RateLimit>,
    quotas: Vec<&'a Quota>,
    /// The most units that one attempt spends.
    cost: u64,
}

impl WorstCase {
    /// Over all of an upstream's calls, those on its routes included.
    /// `total` has the limits over all upstreams.
    pub fn of_upstream(upstream: &UpstreamPolicy, total: &[Quota]) -> Self {
        let (all, routes) = (Traffic::of_upstream(upstream), &upstream.routes);
        let mut cost_per_day = Vec::new();
        all.charge(&upstream.limits.quotas, &mut cost_per_day);
        all.charge_each(upstream, &mut cost_per_day);
        // The cheapest call that counts is one unit, and free routes come on top of the quota.
        let mut by_quota = all.quota_units();
        for route in routes {
            let traffic = Traffic::of_route(upstream, route);
            traffic.charge(&route.limits.quotas, &mut cost_per_day);
            if route.cost == 0 {
                by_quota = by_quota.zip(traffic.calls()).map(|(a, b)| a.saturating_add(b));
            }
        }
        let calls = || upstream.route_ids().map(|id| upstream.calls_on(id));
        if calls().any(is_priced) {
            let spend = spend_of_upstream(upstream, total).map(Money::of);
            add(&mut cost_per_day, spend, Some(upstream.currency.to_string()));
        }
        Self {
            attempts: calls().map(|calls| calls.retry.attempts).max().unwrap_or_default(),
            // Queues, hints and slow uploads all stretch a call, and only this bounds their sum.
            wait: calls().map(|calls| calls.timeout.total(LONG_TIMEOUT)).max().unwrap_or_default(),
            calls_per_day: tighter(
                all.calls_in(DAY),
                // A call that may use no units at all is not bounded by a quota.
                by_quota.filter(|_| !calls().any(|it| it.metering.reads_units())),
            ),
            cost_per_day,
            is_priced: calls().any(is_priced),
            has_estimates: calls().any(has_estimates),
            has_unmetered: calls().any(has_unmetered),
        }
    }

    /// What these limits over all upstreams allow in a day.
    pub fn of_total(total: &[Quota]) -> Option<Charge> {
        let currency = total.first()?.currency.map(|currency| currency.to_string());
        Some(Charge { amount: a_day(total).map(Money::of), currency })
    }

    pub fn of_route(upstream: &UpstreamPolicy, route: &RoutePolicy, total: &[Quota]) -> Self {
        let (traffic, mut cost_per_day) = (Traffic::of_route(upstream, route), Vec::new());
        traffic.charge(&upstream.limits.quotas, &mut cost_per_day);
        traffic.charge(&route.limits.quotas, &mut cost_per_day);
        traffic.charge_each(upstream, &mut cost_per_day);
        if is_priced(&route.calls) {
            let limits = [&route.limits.spend, &upstream.limits.spend, total].concat();
            let spend = traffic.spend(&route.calls, &limits).map(Money::of);
            add(&mut cost_per_day, spend, Some(upstream.currency.to_string()));
        }
        Self {
            attempts: route.calls.retry.attempts,
            wait: route.calls.timeout.total(LONG_TIMEOUT),
            calls_per_day: if route.calls.metering.reads_units() {
                traffic.calls_in(DAY)
            } else {
                traffic.calls()
            },
            cost_per_day,
            is_priced: is_priced(&route.calls),
            has_estimates: has_estimates(&route.calls),
            has_unmetered: has_unmetered(&route.calls),
        }
    }
}

impl<'a> Traffic<'a> {
    fn of_upstream(UpstreamPolicy { limits, routes, .. }: &'a UpstreamPolicy) -> Self {
        let cost = routes.iter().map(|route| route.cost).fold(1, u64::max);
        Self { rates: limits.rates.iter().collect(), quotas: limits.quotas.iter().collect(), cost }
    }

    fn of_route(upstream: &'a UpstreamPolicy, route: &'a RoutePolicy) -> Self {
        Self {
            rates: upstream.limits.rates.iter().chain(&route.limits.rates).collect(),
            quotas: upstream.limits.quotas.iter().chain(&route.limits.quotas).collect(),
            cost: route.cost,
        }
    }

    fn calls(&self) -> Option<u64> {
        let calls = |quota: &&Quota| {
            Some(quota.ceiling()?.checked_div(self.cost)?.saturating_mul(periods_per_day(quota)))
        };
        tighter(self.calls_in(DAY), self.quotas.iter().filter_map(calls).min())
    }

    fn calls_in(&self, span: Duration) -> Option<u64> {
        let calls = |RateLimit { limit, burst }: &RateLimit| {
            let steady = u128::from(limit.count) * span.as_nanos() / limit.per.as_nanos().max(1);
            u64::try_from(steady).unwrap_or(u64::MAX).saturating_add(*burst)
        };
        self.rates.iter().copied().map(calls).min()
    }

    fn units_in(&self, span: Duration) -> Option<u64> {
        let units = self.calls_in(span).map(|calls| calls.saturating_mul(self.cost));
        tighter(units, (self.cost == 0).then_some(0))
    }

    fn quota_units(&self) -> Option<u64> {
        let units = |quota: &&Quota| Some(quota.ceiling()?.saturating_mul(periods_per_day(quota)));
        self.quotas.iter().filter_map(units).min()
    }

    fn units_a_day(&self) -> Option<u64> {
        tighter(self.units_in(DAY), self.quota_units())
    }

    /// In billionths a day, under these `spend` limits.
    fn spend(&self, calls: &CallPolicy, limits: &[Quota]) -> Option<u64> {
        let by_units = match fixed_price(calls) {
            Some(0) => Some(0),
            price => {
                price.zip(self.units_a_day()).map(|(price, units)| price.saturating_mul(units))
            }
        };
        tighter(by_units, a_day(limits).filter(|_| is_counted(calls)))
    }

    /// The units over `quota`'s limit in a day. A month's limit may be gone before the day starts.
    fn overage(&self, quota: &Quota) -> Option<u64> {
        let over = |units: Option<u64>| units.map(|units| units.saturating_sub(quota.limit));
        let a_day = self.units_a_day();
        match quota.per {
            Per::Month | Per::Run | Per::Job => tighter(a_day, over(quota.ceiling())),
            Per::Day => over(a_day),
            Per::Hour => {
                let an_hour = over(tighter(self.units_in(HOUR), quota.ceiling()));
                tighter(over(a_day), an_hour.map(|units| units.saturating_mul(24)))
            }
        }
    }

    fn charge(&self, quotas: &[Quota], charges: &mut Vec<Charge>) {
        for quota in quotas {
            add_overage(charges, quota, self.overage(quota));
        }
    }

    /// Nothing bounds the number of labels, so a limit for each of them bounds no total, and any
    /// unit may be over some label's limit.
    fn charge_each(&self, upstream: &UpstreamPolicy, charges: &mut Vec<Charge>) {
        for quota in upstream.each.iter().flat_map(|each| &each.limits.quotas) {
            add_overage(charges, quota, self.units_a_day());
        }
    }
}

/// `units` is the most that can be over the limit in a day.
fn add_overage(charges: &mut Vec<Charge>, quota: &Quota, units: Option<u64>) {
    let Some(overage) = &quota.overage else { return };
    let free = quota.on_limit == OnLimit::Block || overage.price == Money::default();
    let units = if free { Some(0) } else { units };
    add(charges, units.map(|units| overage.cost_of(units)), overage.currency.clone());
}

/// In billionths a day. The routes draw on the same limits, so the sum of their own bounds can be
/// looser than a bound on the whole.
fn spend_of_upstream(upstream: &UpstreamPolicy, total: &[Quota]) -> Option<u64> {
    let all = Traffic::of_upstream(upstream);
    let mut calls = upstream.route_ids().map(|id| upstream.calls_on(id));
    let dearest = upstream
        .route_ids()
        .try_fold(0, |most, id| Some(fixed_price(upstream.calls_on(id))?.max(most)));
    let by_units = dearest.zip(all.units_a_day()).map(|(price, units)| price.saturating_mul(units));
    let by_limits =
        a_day(upstream.limits.spend.iter().chain(total)).filter(|_| calls.all(is_counted));

    let mut by_routes = Traffic { cost: 1, ..all }.spend(&upstream.calls, &[]);
    for route in &upstream.routes {
        let own = Traffic::of_route(upstream, route).spend(&route.calls, &route.limits.spend);
        by_routes = by_routes.zip(own).map(|(sum, own)| sum.saturating_add(own));
    }
    tighter(tighter(by_routes, by_units), by_limits)
}

fn add(charges: &mut Vec<Charge>, amount: Option<Money>, currency: Option<String>) {
    let sum = |(a, b): (Money, Money)| {
        Money::from_billionths(a.billionths().saturating_add(b.billionths()))
    };
    match charges.iter_mut().find(|charge| charge.currency == currency) {
        Some(charge) => charge.amount = charge.amount.zip(amount).map(sum),
        None => charges.push(Charge { amount, currency }),
    }
}

/// What these limits allow in a day.
fn a_day<'a>(limits: impl IntoIterator<Item = &'a Quota>) -> Option<u64> {
    limits.into_iter().map(|it| it.limit.saturating_mul(periods_per_day(it))).min()
}

/// Whether the calls are known or meant to cost money, other than as overage.
fn is_priced(calls: &CallPolicy) -> bool {
    is_counted(calls) || calls.metering.is_under_spend
}

/// Whether what they cost counts against a `spend` limit.
fn is_counted(calls: &CallPolicy) -> bool {
    calls.metering.reads_tokens() || calls.metering.unit_price.is_some()
}

/// The price of a unit, if that alone says what a call costs.
fn fixed_price(calls: &CallPolicy) -> Option<u64> {
    let is_fixed = !calls.metering.reads_units() && !calls.metering.reads_tokens();
    let unpriced = (!is_priced(calls)).then_some(0);
    calls.metering.unit_price.filter(|_| is_fixed).or(unpriced)
}

fn has_estimates(calls: &CallPolicy) -> bool {
    is_counted(calls) && fixed_price(calls).is_none()
}

fn has_unmetered(calls: &CallPolicy) -> bool {
    let metering = &calls.metering;
    calls.metering.reads_tokens()
        && metering.unit_price.is_none()
        && metering.unpriced == OnUnpriced::Alert
}

fn periods_per_day(quota: &Quota) -> u64 {
    if quota.per == Per::Hour { 24 } else { 1 }
}

/// The tighter of two bounds, where `None` is no bound.
fn tighter(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}
