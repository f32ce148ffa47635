//! Finding the caller that an alert names.

use std::collections::BTreeMap;

use herdguard_core::detect::{Alert, Rule};
use herdguard_proxy::Settings;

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

    fn heaviest(&mut self, upstream: &str, by: Measure) -> Option<String> {
        let find = || {
            let guards = match self.settings.target(upstream) {
                Some(target) => vec![target.guard()],
                // It is a limit over all upstreams.
                None => self.settings.targets().map(|(_, target)| target.guard()).collect(),
            };
            let ranking = self.top.rank(&guards, Group::Callers, by);
            ranking.rows.first().filter(|row| row.amount(by) > 0)?.identity.sender()
        };
        self.heaviest.entry((upstream.to_owned(), by)).or_insert_with(find).clone()
    }
}
