//! Finding the caller that an alert names.

use std::collections::BTreeMap;
use std::sync::Arc;

use herdguard_core::RouteId;
use herdguard_core::detect::{Alert, Evidence, Rule};
use herdguard_proxy::Settings;
use herdguard_runtime::driver::Guard;

use super::report::Basis;
use crate::top::{Group, Measure, Top};

/// It lasts for one tick, in which many alerts may ask about the same upstream.
pub struct Blame<'a> {
    settings: &'a Settings,
    top: &'a Top,
    heaviest: BTreeMap<(String, Measure), Option<String>>,
}

impl<'a> Blame<'a> {
    pub fn new(settings: &'a Settings, top: &'a Top) -> Self {
        Self { settings, top, heaviest: BTreeMap::new() }
    }

    /// Whoever sent the alert's request, or else the heaviest caller by the rule's own measure.
    pub fn caller(&mut self, alert: &Alert, upstream: &str) -> Option<(String, Basis)> {
        if let Some(caller) = &alert.caller {
            return Some((caller.clone(), Basis::Request));
        }
        let fitting = match alert.rule() {
            Rule::RetryWaves | Rule::BreakerOpen | Rule::BudgetEmpty => {
                (Measure::Failures, Basis::Failures)
            }
            Rule::SpendPace | Rule::SpendLow | Rule::SpendSpent => (Measure::Spend, Basis::Spend),
            _ => (Measure::Calls, Basis::Calls),
        };
        [fitting, (Measure::Calls, Basis::Calls)]
            .into_iter()
            .find_map(|(measure, basis)| Some((self.heaviest(upstream, measure)?, basis)))
    }

    /// Whether all the calls that the alert is about are in observe mode.
    pub fn is_observed(&self, alert: &Alert, upstream: &str) -> bool {
        if let Evidence::Refusals { is_observed, .. } = alert.evidence {
            return is_observed;
        }
        guards_of(self.settings, upstream).iter().all(|guard| {
            let policy = guard.policy();
            let mut routes =
                policy.route_ids().filter(|&id| [RouteId::NONE, id].contains(&alert.route));
            routes.all(|id| policy.calls_on(id).observes())
        })
    }

    fn heaviest(&mut self, upstream: &str, by: Measure) -> Option<String> {
        let find = || {
            let ranking = self.top.rank(&guards_of(self.settings, upstream), Group::Callers, by);
            ranking.rows.first().filter(|row| row.amount(by) > 0)?.identity.sender()
        };
        self.heaviest.entry((upstream.to_owned(), by)).or_insert_with(find).clone()
    }
}

fn guards_of<'a>(settings: &'a Settings, upstream: &str) -> Vec<&'a Arc<Guard>> {
    match settings.target(upstream) {
        Some(target) => vec![target.guard()],
        // It is a limit over all upstreams.
        None => settings.targets().map(|(_, target)| target.guard()).collect(),
    }
}
