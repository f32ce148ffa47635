//! Fits a guard's limits on money to a scenario, so that none is left with nothing to count.

use herdguard_core::policy::{Quota, UpstreamPolicy};
use herdguard_sim::scenario::Scenario;

use crate::output;

const ADD_LLM: &str = "add `llm: {input_price: 2.50, output_price: 10}` to the scenario";

/// One upstream is played, so a limit over all of them is one more of its own.
pub fn add_totals(policy: &mut UpstreamPolicy, totals: &[Quota]) -> Result<(), String> {
    for total in totals {
        let limits = &mut policy.limits.spend;
        match limits.iter_mut().find(|own| own.per == total.per) {
            None => limits.push(total.clone()),
            Some(own) if (&own.timezone, own.reset_day) == (&total.timezone, total.reset_day) => {
                own.limit = own.limit.min(total.limit);
            }
            Some(_) => {
                return Err(format!(
                    "the top-level `spend` and the upstream's start their {} at different times, \
                     which cannot be played; give them the same `timezone` and `reset_day`",
                    total.per.name()
                ));
            }
        }
    }
    Ok(())
}

pub fn check(policy: &UpstreamPolicy, scenario: &Scenario) -> Result<(), String> {
    let route = policy.route_for(&scenario.traffic.method, &scenario.traffic.path);
    let metering = &policy.calls_on(route).metering;
    let (reads_tokens, has_price) = (metering.reads_tokens(), metering.unit_price.is_some());
    match scenario.llm {
        None if reads_tokens && metering.is_under_tokens => {
            Err(format!("the guard's `tokens` has nothing to count; {ADD_LLM}"))
        }
        None if reads_tokens && metering.is_under_spend && !has_price => Err(format!(
            "the guard's `spend` has nothing to count; {ADD_LLM}, or `unit_price` to the configuration"
        )),
        Some(llm) if (metering.is_under_spend || has_price) && llm.currency != policy.currency => {
            Err(format!(
                "the guard counts in {} and the scenario's prices are in {}; change `llm.currency`",
                policy.currency, llm.currency
            ))
        }
        Some(_) if !reads_tokens => {
            output::note(
                "warning: the guard does not meter these calls, so it sees no tokens and no stuck \
                 agent; give it a `spend` limit, or `meter: auto`",
            );
            Ok(())
        }
        _ => Ok(()),
    }
}
