//! The operator's pauses of single callers, tenants, jobs and routes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::call::{Label, Pause, PauseTarget, Request, Subset};
use crate::policy::{LabelKind, RouteId, Scope};
use crate::sync::ledger::micros;
use crate::sync::{Envelope, MAX_EXACT, Notice, StoreConnection, SyncRequest, When};

/// For one upstream.
pub const MAX_PAUSES: usize = 1000;

/// A resumption is remembered this long, so that an instance which missed it cannot undo it.
const RESUMED_MEMORY: Duration = Duration::from_secs(35 * 24 * 3600);

type Key = (Scope, Label);

#[derive(Debug, Default)]
pub(super) struct Pauses(BTreeMap<Key, Record>);

#[derive(Debug)]
struct Record {
    pause: Pause,
    /// That of its fact, which is when it was written. `None` until the store has confirmed it.
    version: Option<u64>,
}

fn key(target: &PauseTarget) -> Key {
    match target {
        PauseTarget::Caller(name) => (Scope::Each(LabelKind::Caller), Label::of(name)),
        PauseTarget::Tenant(name) => (Scope::Each(LabelKind::Tenant), Label::of(name)),
        PauseTarget::Job(name) => (Scope::Each(LabelKind::Job), Label::of(name)),
        PauseTarget::Route(name) => (Scope::Route(RouteId::of(name)), Label::NONE),
    }
}

impl Pauses {
    pub fn iter(&self) -> impl Iterator<Item = &Pause> {
        self.0.values().map(|record| &record.pause)
    }

    /// What is paused, of the things that the request belongs to.
    pub fn covering(&self, request: &Request) -> Option<Subset> {
        if self.0.is_empty() {
            return None;
        }
        let kinds = [LabelKind::Caller, LabelKind::Tenant, LabelKind::Job];
        let is_paused = |key| self.0.get(&key).is_some_and(|it| it.pause.is_paused);
        let kind =
            kinds.into_iter().find(|&kind| is_paused((Scope::Each(kind), request.label(kind))));
        let route = is_paused((Scope::Route(request.route), Label::NONE)).then_some(Subset::Route);
        kind.map(Subset::Label).or(route)
    }

    /// Returns false, and changes nothing, if there are too many pauses already.
    pub fn set(&mut self, pause: Pause) -> bool {
        let others = self.iter().filter(|it| it.is_paused && it.target != pause.target).count();
        let has_room = !pause.is_paused || others < MAX_PAUSES;
        if has_room {
            self.insert(Record { pause, version: None });
        }
        has_room
    }

    /// Takes a fact from the store. `is_reply` says that it answers this instance's own write.
    pub fn hear(&mut self, pause: &Pause, version: u64, is_reply: bool) {
        let is_news = self.0.get(&key(&pause.target)).is_none_or(|known| match known.version {
            Some(known) => version > known,
            None => is_reply && known.pause == *pause,
        });
        if is_news {
            self.insert(Record { pause: pause.clone(), version: Some(version) });
        }
    }

    fn insert(&mut self, record: Record) {
        self.0.insert(key(&record.pause.target), record);
        if self.0.len() > MAX_PAUSES {
            let resumed = self.0.iter().filter(|(_, it)| !it.pause.is_paused);
            if let Some((_, oldest)) =
                resumed.filter_map(|(&key, it)| Some((it.version?, key))).min()
            {
                self.0.remove(&oldest);
            }
        }
    }

    pub fn has_unconfirmed(&self) -> bool {
        self.0.values().any(|record| record.version.is_none())
    }

    /// Writes what the store has yet to confirm and, in a full sync, whatever it may have lost.
    pub fn add_to_request(&mut self, request: &mut SyncRequest, store: &StoreConnection) {
        let Some(now) = store.clock.map(|clock| clock.to_store(store.requested_at)) else { return };
        let until = |Record { pause, version }: &Record| match pause.is_paused {
            true => MAX_EXACT,
            false => version.unwrap_or(now).saturating_add(micros(RESUMED_MEMORY)),
        };
        if store.is_full {
            self.0.retain(|_, record| until(record) > now);
        }
        for record in self.0.values().filter(|record| store.is_full || record.version.is_none()) {
            let notice = Notice::PausedFor(record.pause.clone());
            let when = record.version.map_or(When::ALWAYS, When::Below);
            request.facts.push(Envelope::from_operator(notice).write(until(record), when));
        }
    }
}
