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
pub(super) struct Detector(Vec<Incident>);

#[derive(Debug, Clone, Copy)]
enum Trouble {
    Spent(EachLimit),
    Overflow(LabelKind),
}

#[derive(Debug)]
struct Incident {
    trouble: Trouble,
    since: Time,
    last: Time,
    calls: u64,
    first: Suspect,
    labels: BTreeSet<Label>,
    named: Vec<String>,
}

impl Trouble {
    /// What tells incidents apart. It leaves out a limit's size, which a reload may change.
    fn id(self) -> (LabelKind, Option<(Per, bool)>) {
        match self {
            Self::Spent(limit) => (limit.kind, Some((limit.per, limit.currency.is_some()))),
            Self::Overflow(kind) => (kind, None),
        }
    }
}

impl Detector {
    pub fn on_spent(&mut self, limit: EachLimit, at: Time, names: &dyn Names) {
        self.note(Trouble::Spent(limit), at, names);
    }

    pub fn on_overflow(&mut self, kind: LabelKind, at: Time, names: &dyn Names) {
        self.note(Trouble::Overflow(kind), at, names);
    }

    /// Counts a call in the trouble's incident, which it starts if there is none.
    fn note(&mut self, trouble: Trouble, at: Time, names: &dyn Names) {
        let id @ (kind, _) = trouble.id();
        let place = self.0.iter().position(|it| it.trouble.id() == id).unwrap_or_else(|| {
            let (first, labels, named) = (Suspect::of(names), BTreeSet::new(), Vec::new());
            self.0.push(Incident { trouble, since: at, last: at, calls: 0, first, labels, named });
            self.0.len() - 1
        });
        let incident = &mut self.0[place];
        (incident.trouble, incident.last, incident.calls) = (trouble, at, incident.calls + 1);
        if let Some(name) = names.name(kind).filter(|_| incident.labels.len() < MAX_COUNTED)
            && incident.labels.insert(Label::of(name))
            && incident.named.len() < MAX_NAMED
        {
            incident.named.push(name.to_owned());
        }
    }

    pub fn tick(&mut self, now: Time, rules: &Thresholds, board: &mut Board) {
        self.0.retain(|incident| {
            let Some((key, evidence, clear_after)) = incident.describe(rules) else { return false };
            let over = now.since(incident.last) >= clear_after;
            let alert = Alert::new(RouteId::NONE, incident.since, evidence).about(&incident.first);
            board.post(Alert { key, ..alert }, over);
            !over
        });
    }
}

impl Incident {
    /// Its alert's key and evidence, and the quiet time that ends it. `None` if its rule is off.
    fn describe(&self, rules: &Thresholds) -> Option<(u64, Evidence, Duration)> {
        match self.trouble {
            Trouble::Spent(limit) => {
                let rule =
                    if limit.currency.is_some() { rules.spend_spent } else { rules.quota_spent };
                let (labels, named) = (self.labels.len(), self.named.clone());
                let evidence = Evidence::EachSpent { limit, labels, named, refused: self.calls };
                let key = FIRST_KEY + limit.kind as u64 * 10 + limit.per as u64;
                rule.map(|_| (key, evidence, SPENT_CLEARS_AFTER))
            }
            Trouble::Overflow(kind) => {
                let evidence = Evidence::TooManyLabels { kind, calls: self.calls };
                Some((kind as u64, evidence, rules.too_many_labels?.clear_after))
            }
        }
    }
}
