//! The rules about labels. There can be thousands, so those with one trouble make one alert.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Alert, Board, Evidence, Names, Suspect, Thresholds};
use crate::call::Label;
use crate::policy::{Currency, LabelKind, Per, RouteId};
use crate::time::Time;

/// No instance follows a label's count, so its alert ends when the refusals have.
const SPENT_CLEARS_AFTER: Duration = Duration::from_secs(5 * 60);

const MAX_NAMED: usize = 3;
const MAX_COUNTED: usize = 1000;

/// Above the keys of an upstream's own quotas.
const FIRST_KEY: u64 = 100;

/// A quota or a spend limit in `each`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EachLimit {
    pub kind: LabelKind,
    pub per: Per,
    pub limit: u64,
    pub currency: Option<Currency>,
}

#[derive(Debug, Default)]
pub(super) struct Detector {
    spent: Vec<(EachLimit, Incident)>,
    overflows: Vec<(LabelKind, Incident)>,
}

#[derive(Debug)]
struct Incident {
    since: Time,
    last: Time,
    calls: u64,
    first: Suspect,
    labels: BTreeSet<Label>,
    named: Vec<String>,
}

/// Counts a call in the incident for `key`, which it starts if there is none.
fn note<K: PartialEq>(
    incidents: &mut Vec<(K, Incident)>,
    (key, kind): (K, LabelKind),
    at: Time,
    names: &dyn Names,
) {
    let place = incidents.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
        let (first, labels, named) = (Suspect::of(names), BTreeSet::new(), Vec::new());
        incidents.push((key, Incident { since: at, last: at, calls: 0, first, labels, named }));
        incidents.len() - 1
    });
    let incident = &mut incidents[place].1;
    (incident.last, incident.calls) = (at, incident.calls + 1);
    if let Some(name) = names.name(kind).filter(|_| incident.labels.len() < MAX_COUNTED)
        && incident.labels.insert(Label::of(name))
        && incident.named.len() < MAX_NAMED
    {
        incident.named.push(name.to_owned());
    }
}

impl Incident {
    /// Returns whether it goes on.
    fn post(&self, key: u64, evidence: Evidence, over: bool, board: &mut Board) -> bool {
        let alert = Alert::new(RouteId::NONE, self.since, evidence).about(&self.first);
        board.post(Alert { key, ..alert }, over);
        !over
    }
}

impl Detector {
    pub fn on_spent(&mut self, limit: EachLimit, at: Time, names: &dyn Names) {
        // A reload may have changed the limit's size.
        let id = |it: &EachLimit| (it.kind, it.per, it.currency.is_some());
        if let Some((known, _)) = self.spent.iter_mut().find(|(known, _)| id(known) == id(&limit)) {
            *known = limit;
        }
        note(&mut self.spent, (limit, limit.kind), at, names);
    }

    pub fn on_overflow(&mut self, kind: LabelKind, at: Time, names: &dyn Names) {
        note(&mut self.overflows, (kind, kind), at, names);
    }

    pub fn tick(&mut self, now: Time, rules: &Thresholds, board: &mut Board) {
        self.spent.retain(|&(limit, ref incident)| {
            let rule = if limit.currency.is_some() { rules.spend_spent } else { rules.quota_spent };
            let (labels, named) = (incident.labels.len(), incident.named.clone());
            let evidence = Evidence::EachSpent { limit, labels, named, refused: incident.calls };
            let key = FIRST_KEY + limit.kind as u64 * 10 + limit.per as u64;
            let over = now.since(incident.last) >= SPENT_CLEARS_AFTER;
            rule.is_some() && incident.post(key, evidence, over, board)
        });
        self.overflows.retain(|&(kind, ref incident)| {
            rules.too_many_labels.is_some_and(|rule| {
                let evidence = Evidence::TooManyLabels { kind, calls: incident.calls };
                let over = now.since(incident.last) >= rule.clear_after;
                incident.post(kind as u64, evidence, over, board)
            })
        });
    }
}
