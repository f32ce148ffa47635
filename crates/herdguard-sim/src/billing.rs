//! What calls cost: the API's bill, and what a meter would tell the core of each request.

use herdguard_core::detect::Cost;
use herdguard_core::policy::{CallPolicy, Money, Overage};
use herdguard_core::{Bill, Estimate, Fingerprint, Tokens, ToolCycle};

use crate::fleet::{Arrival, Kind};
use crate::policy::Guard;
use crate::scenario::{Billing, Scenario};

const MILLION: u128 = 1_000_000;

/// What the API charges for its answer to a request, if it bills by tokens.
pub(crate) fn bill(scenario: &Scenario, request: &Arrival) -> Option<Bill> {
    let llm = scenario.llm?;
    let grown = match request.kind {
        Kind::Agent { group, step } => {
            u64::from(scenario.agents.get(group)?.growth) * u64::from(step)
        }
        _ => 0,
    };
    let (input, output) =
        ((u64::from(llm.prompt) + grown).min(llm.context.into()), llm.answer.into());
    let cost = |tokens: u64, price: Money| price.billionths().saturating_mul(tokens.into());
    let cost = cost(input, llm.input_price).saturating_add(cost(output, llm.output_price));
    Some(Bill {
        cost: u64::try_from(cost.div_ceil(MILLION)).unwrap_or(u64::MAX),
        tokens: Tokens { input, output, ..Tokens::default() },
        ..Bill::default()
    })
}

/// Requests have no text here, so the meter is taken to know each call's cost beforehand. The
/// core then needs no bill: it charges `if_lost` for any attempt that may have been carried out.
pub(crate) fn estimate(
    scenario: &Scenario,
    calls: &CallPolicy,
    request: &Arrival,
) -> Option<Estimate> {
    let bill = bill(scenario, request).filter(|_| calls.metering.reads_tokens())?;
    let (cost, cycle) = (bill.cost, cycle(scenario, calls, request));
    Some(Estimate { most: cost, least: cost, tokens: bill.tokens.total(), if_lost: bill, cycle })
}

/// Its `tools` is the place of the first agents that have that tool.
fn cycle(scenario: &Scenario, calls: &CallPolicy, request: &Arrival) -> Option<ToolCycle> {
    let Kind::Agent { group, step: steps @ 2.. } = request.kind else { return None };
    let tool = &scenario.agents.get(group)?.tool;
    let tools = scenario.agents.iter().position(|each| each.tool == *tool)? as u64;
    let cycle = ToolCycle { conversation: Fingerprint(request.key), tools, steps, repeats: steps };
    (!calls.loops.as_ref()?.ignore_tools.contains(tool)).then_some(cycle)
}

/// What the API has billed.
#[derive(Default)]
pub(crate) struct Account {
    /// Those that made a connection.
    pub calls: u64,
    /// In billionths.
    pub for_tokens: u128,
}

impl Account {
    /// By the scenario's prices, or else by the guard's. Every policy is billed alike.
    pub fn cost(&self, scenario: &Scenario, guard: &Guard) -> Option<Cost> {
        let route = guard.policy.route_for(&scenario.traffic.method, &scenario.traffic.path);
        let units = self.calls.saturating_mul(guard.policy.route(route).map_or(1, |it| it.cost));
        let unit_price = guard.policy.calls_on(route).metering.unit_price;
        if let Some(llm) = scenario.llm {
            let for_units = u128::from(unit_price.unwrap_or(0)) * u128::from(units);
            let amount = Money::from_billionths(self.for_tokens.saturating_add(for_units));
            return Some(Cost { amount, currency: Some(llm.currency.to_string()) });
        }
        let by_plan = || {
            let plan = guard.plan()?;
            Some(Billing { left: plan.limit, price: plan.overage.clone()? })
        };
        let by_unit = || {
            let (price, currency) =
                (Money::of(unit_price?), Some(guard.policy.currency.to_string()));
            Some(Billing { left: 0, price: Overage { price, per: 1, currency, max_spend: None } })
        };
        let Billing { left, price } = scenario.billing.clone().or_else(by_unit).or_else(by_plan)?;
        Some(Cost { amount: price.cost_of(units.saturating_sub(left)), currency: price.currency })
    }
}
