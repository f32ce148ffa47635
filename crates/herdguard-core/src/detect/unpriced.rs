//! `unpriced`: calls under a limit have no price, or cannot be metered at all.

use super::{Alert, Board, Cost, Evidence, Names, Suspect, thresholds};
use crate::call::Unpriced;
use crate::policy::{Currency, Money, RouteId};
use crate::time::Time;

const MAX_MODELS: usize = 5;

/// An incident for each kind.
#[derive(Debug, Default)]
pub(super) struct Detector(Vec<Incident>);

#[derive(Debug)]
struct Incident {
    why: Unpriced,
    since: Time,
    last: Time,
    request: Suspect,
    models: Vec<String>,
    calls: u64,
    refused: u64,
    charged: u64,
}

impl Detector {
    /// `charged` is `None` for a call that was refused.
    pub fn on_call(&mut self, at: Time, why: Unpriced, charged: Option<u64>, names: &dyn Names) {
        if self.0.iter().all(|incident| incident.why != why) {
            let (request, models) = (Suspect::of(names), Vec::new());
            let (calls, refused, charged) = (0, 0, 0);
            self.0.push(Incident {
                why,
                since: at,
                last: at,
                request,
                models,
                calls,
                refused,
                charged,
            });
        }
        let Some(incident) = self.0.iter_mut().find(|incident| incident.why == why) else { return };
        incident.last = at;
        incident.calls += 1;
        incident.refused += u64::from(charged.is_none());
        incident.charged = incident.charged.saturating_add(charged.unwrap_or(0));
        let models = &mut incident.models;
        let is_new = |model: &&str| models.iter().all(|known| known != model);
        if let Some(model) = names.model().filter(is_new).filter(|_| models.len() < MAX_MODELS) {
            models.push(model.to_owned());
        }
    }

    pub fn tick(
        &mut self,
        now: Time,
        (id, currency): (RouteId, Currency),
        rule: &thresholds::Unpriced,
        board: &mut Board,
    ) {
        self.0.retain(
            |&Incident { why, since, last, ref request, ref models, calls, refused, charged }| {
                let charged =
                    Cost { amount: Money::of(charged), currency: Some(currency.to_string()) };
                let evidence =
                    Evidence::Unpriced { why, models: models.clone(), calls, refused, charged };
                let alert = Alert::new(id, since, evidence).about(request);
                let over = now.since(last) >= rule.clear_after;
                board.post(Alert { key: why as u64, ..alert }, over);
                !over
            },
        );
    }
}
