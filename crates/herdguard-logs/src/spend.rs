//! Adds up the charges in the guard's access log.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use herdguard_core::policy::{Currency, Money};

use crate::charge::{Charge, Refusal};
use crate::report::{Cost, ModelSpend, Refusals, Spend};
use crate::spool::Record;

/// Any more share one row for each upstream.
const MAX_MODELS: usize = 200;

/// Exact sums, in billionths.
#[derive(Default)]
pub(crate) struct Sums(BTreeMap<Currency, u128>);

impl Sums {
    pub fn add(&mut self, charge: &Charge<'_>) {
        if let Some((cost, currency)) = charge.cost {
            *self.0.entry(currency).or_default() += u128::from(cost);
        }
    }

    pub fn costs(&self) -> Vec<Cost> {
        let cost = |(currency, &sum): (&Currency, &u128)| Cost {
            amount: Money::from_billionths(sum).to_string(),
            currency: Some(currency.to_string()),
        };
        self.0.iter().map(cost).collect()
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    total: Sums,
    /// By upstream and model.
    rows: BTreeMap<(u8, String), (ModelSpend, Sums)>,
    refusals: Refusals,
}

impl Ledger {
    pub fn add(&mut self, record: &Record<'_>) {
        match record.facts.refusal {
            Some(Refusal::Spend) => self.refusals.spend += 1,
            Some(Refusal::Tokens) => self.refusals.tokens += 1,
            Some(Refusal::Loop) => self.refusals.r#loop += 1,
            None => {}
        }
        let Some(charge) = Charge::unpack(record.charge).filter(|it| it.is_charged) else { return };
        let mut key = (record.upstream, charge.model.to_owned());
        if self.rows.len() >= MAX_MODELS && !self.rows.contains_key(&key) {
            key.1 = "(others)".to_owned();
        }
        let (row, sums) = self.rows.entry(key).or_default();
        row.calls += 1;
        row.estimated_calls += u64::from(charge.is_estimate);
        row.unmetered_calls += u64::from(charge.cost.is_none());
        row.input_tokens = row.input_tokens.saturating_add(charge.input_tokens);
        row.output_tokens = row.output_tokens.saturating_add(charge.output_tokens);
        sums.add(&charge);
        self.total.add(&charge);
    }

    /// `None` for a log with no sign of a meter. A refusal for `loop` is not one.
    pub fn finish(self, upstreams: &[String]) -> Option<Spend> {
        let Self { total, rows, refusals } = self;
        if rows.is_empty() && refusals.spend + refusals.tokens == 0 {
            return None;
        }
        let mut rows: Vec<_> = rows.into_iter().collect();
        rows.sort_by_key(|(_, (_, sums))| Reverse(sums.0.values().max().copied()));
        let named = rows.into_iter().map(|((upstream, model), (row, sums))| ModelSpend {
            upstream: upstreams.get(usize::from(upstream)).cloned().unwrap_or_default(),
            model: Some(model).filter(|model| !model.is_empty()),
            spent: sums.costs(),
            ..row
        });
        let models: Vec<_> = named.collect();
        Some(Spend {
            spent: total.costs(),
            calls: models.iter().map(|row| row.calls).sum(),
            estimated_calls: models.iter().map(|row| row.estimated_calls).sum(),
            unmetered_calls: models.iter().map(|row| row.unmetered_calls).sum(),
            refusals,
            models,
        })
    }
}
