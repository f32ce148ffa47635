//! The limits in `each`: an *allowance*, which is a [`Limiter`], for every label that is in use.
//!
//! There can be any number of labels, so an idle allowance is forgotten once the store has all that
//! it knows, and is read again if its label comes back. Each allowance asks for its own syncs, and
//! a sync names only those that are due.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::Limiter;
use crate::call::{Label, Request};
use crate::policy::{Each, LabelKind, Limits, MAX_LIVE_LABELS, OnUnlabelled};
use crate::sync::{Exchange, Post, StoreConnection, SyncRequest};
use crate::time::Time;

/// Idle allowances are kept while there are no more than this, and for no longer than this.
const MAX_KEPT: usize = MAX_LIVE_LABELS / 2;
const MAX_IDLE: Duration = Duration::from_secs(120);

/// The most in one sync, so that the store answers well within its timeout.
const SYNC_PAGE: usize = 100;

/// Those that are due this soon go with a sync that is leaving anyway.
const NEARLY_DUE: Duration = Duration::from_millis(100);

/// When all are to be stated again, they fall due this far apart, so that one with a call waiting is
/// not behind them all. The last is well within `SETTLE_TIME`.
const RESTATING_GAP: Duration = Duration::from_micros(50);

/// The idle allowances that are looked at as one is added. It is more than one, so that they cannot
/// pile up.
const SWEPT_FOR_NEW: usize = 4;

/// Where an allowance is kept. It stays valid while a call has the allowance open.
pub(crate) type Slot = u32;

/// One entry of `each`, as it stands on this instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EachSnapshot {
    pub kind: LabelKind,
    /// The labels whose allowances are in memory.
    pub live: usize,
    /// The calls, since the start, that had no such label.
    pub unlabelled: u64,
    /// The calls that shared an allowance, as too many labels were live.
    pub overflowed: u64,
}

/// What a call has of one entry of `each`.
pub(crate) enum Opened {
    Own(Slot),
    Overflow(Slot),
    Unlabelled,
}

#[derive(Debug, Default)]
pub(crate) struct Allowances {
    each: Vec<Each>,
    /// By kind.
    counts: [Counts; LabelKind::ALL.len()],
    slots: BTreeMap<(LabelKind, Label), Slot>,
    entries: Vec<Option<Box<Allowance>>>,
    free: Vec<Slot>,
    due: BTreeSet<(Time, Slot)>,
    /// Those that have had no call open, each with when that was, oldest first.
    idle: VecDeque<(Time, Slot)>,
    /// Those in the sync in progress.
    syncing: Vec<Slot>,
    is_leaving: bool,
}

#[derive(Debug, Clone, Copy, Default)]
struct Counts {
    live: usize,
    unlabelled: u64,
    overflowed: u64,
}

#[derive(Debug)]
struct Allowance {
    key: (LabelKind, Label),
    limiter: Limiter,
    open_calls: usize,
    used_at: Time,
    due: Time,
    is_listed_idle: bool,
    is_syncing: bool,
    /// Its next sync states every lease.
    needs_full: bool,
    /// Its next sync gives every lease back, so that it can be forgotten.
    is_retiring: bool,
}

/// No route's name has an `@`.
fn name((kind, label): (LabelKind, Label)) -> String {
    format!("@{}/{:x}", kind.name(), label.0)
}

/// The reverse of `name`, for a key in the store.
fn owner(key: &str) -> Option<(LabelKind, Label)> {
    let mut parts = key.strip_prefix('@')?.split('/');
    let kind = parts.next()?;
    let kind = LabelKind::ALL.into_iter().find(|it| it.name() == kind)?;
    Some((kind, Label(u64::from_str_radix(parts.next()?, 16).ok()?)))
}

impl Allowances {
    pub fn configure(&mut self, each: &[Each], now: Time, store: &StoreConnection) {
        if self.each == each {
            return;
        }
        self.each = each.to_vec();
        let none = Limits::default();
        for entry in self.entries.iter_mut().flatten() {
            let each = each.iter().find(|each| each.kind == entry.key.0);
            entry.limiter.configure(each.map_or(&none, |each| &each.limits), now, store);
        }
    }

    pub fn kind(&self, index: usize) -> Option<LabelKind> {
        self.each.get(index).map(|each| each.kind)
    }

    /// A label that the request lacks, and must have.
    pub fn missing(&self, request: &Request) -> Option<LabelKind> {
        let mut insisting = self.each.iter().filter(|it| it.unlabelled == OnUnlabelled::Refuse);
        insisting.find(|each| request.label(each.kind).is_none()).map(|each| each.kind)
    }

    /// For a call that begins, and must `close` the slot when it ends.
    pub fn open(
        &mut self,
        kind: LabelKind,
        request: &Request,
        now: Time,
        store: &mut StoreConnection,
    ) -> Opened {
        self.counts[kind as usize].unlabelled += u64::from(request.label(kind).is_none());
        let label = Self::label_of(kind, request);
        if label == Label::NONE {
            return Opened::Unlabelled;
        }
        let mut found = self.slots.get(&(kind, label)).copied();
        let mut overflows = false;
        if found.is_none() {
            self.sweep(SWEPT_FOR_NEW, now, store);
            // There are only so many listed callers, and a flood of labels must not crowd them out.
            overflows = self.slots.len() >= MAX_LIVE_LABELS && kind != LabelKind::Caller;
            found = self.slots.get(&(kind, Label::SHARED)).copied().filter(|_| overflows);
        }
        let label = if overflows { Label::SHARED } else { label };
        let slot = found.unwrap_or_else(|| self.insert((kind, label), now, store));
        if let Some(entry) = self.entry_mut(slot) {
            entry.open_calls += 1;
            entry.is_retiring = false;
        }
        self.counts[kind as usize].overflowed += u64::from(overflows);
        if overflows { Opened::Overflow(slot) } else { Opened::Own(slot) }
    }

    /// For a second call under an allowance that is open.
    pub fn open_again(&mut self, slot: Slot) {
        if let Some(entry) = self.entry_mut(slot) {
            entry.open_calls += 1;
        }
    }

    fn insert(&mut self, key: (LabelKind, Label), now: Time, store: &StoreConnection) -> Slot {
        let mut limiter = Limiter::for_label(name(key), key.0);
        if let Some(each) = self.each.iter().find(|each| each.kind == key.0) {
            limiter.configure(&each.limits, now, store);
        }
        let slot = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            (self.entries.len() - 1) as Slot
        });
        self.entries[slot as usize] = Some(Box::new(Allowance {
            key,
            limiter,
            open_calls: 0,
            used_at: now,
            due: Time::NEVER,
            is_listed_idle: false,
            is_syncing: false,
            needs_full: false,
            is_retiring: false,
        }));
        self.slots.insert(key, slot);
        self.counts[key.0 as usize].live += 1;
        slot
    }

    pub fn close(&mut self, slot: Slot, now: Time) {
        let Some(entry) = self.entry_mut(slot) else { return };
        debug_assert!(entry.open_calls > 0, "an allowance was closed that was not open");
        (entry.open_calls, entry.used_at) = (entry.open_calls.saturating_sub(1), now);
        if entry.open_calls == 0 {
            debug_assert!(entry.limiter.is_unused(), "an allowance with no calls is still in use");
            if !std::mem::replace(&mut entry.is_listed_idle, true) {
                self.idle.push_back((now, slot));
            }
        }
    }

    fn entry_mut(&mut self, slot: Slot) -> Option<&mut Allowance> {
        self.entries.get_mut(slot as usize)?.as_deref_mut()
    }

    pub fn get(&self, slot: Slot) -> Option<&Limiter> {
        Some(&self.entries.get(slot as usize)?.as_ref()?.limiter)
    }

    /// The live allowances that cover a request.
    pub fn covering(&self, request: &Request) -> Vec<Slot> {
        let key = |each: &Each| (each.kind, Self::label_of(each.kind, request));
        self.each.iter().filter_map(|each| self.slots.get(&key(each)).copied()).collect()
    }

    fn label_of(kind: LabelKind, request: &Request) -> Label {
        // Or a caller could leave its limit by changing its name, or by giving none.
        let is_unlisted = kind == LabelKind::Caller && !request.labels.is_listed;
        if is_unlisted { Label::SHARED } else { request.label(kind) }
    }

    /// The allowance that has this counter in the store.
    pub fn slot_of(&self, key: &str) -> Option<Slot> {
        self.slots.get(&owner(key)?).copied()
    }

    /// Changes an allowance, and notes any sync that the change asks for as that allowance's.
    pub fn change<T>(
        &mut self,
        slot: Slot,
        store: &mut StoreConnection,
        change: impl FnOnce(&mut Limiter, &mut StoreConnection) -> T,
    ) -> Option<T> {
        let entry = self.entries.get_mut(slot as usize)?.as_deref_mut()?;
        let (result, at) = store.noting_due(|store| change(&mut entry.limiter, store));
        if at < entry.due {
            self.due.remove(&(std::mem::replace(&mut entry.due, at), slot));
            self.due.insert((at, slot));
        }
        Some(result)
    }

    pub fn limiters(&mut self) -> impl Iterator<Item = &mut Limiter> {
        self.entries.iter_mut().flatten().map(|entry| &mut entry.limiter)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Limiter> {
        self.entries.iter().flatten().map(|entry| &entry.limiter)
    }

    /// Looks at up to `most` of the longest idle, and forgets or retires those that are not wanted.
    pub fn sweep(&mut self, most: usize, now: Time, store: &mut StoreConnection) {
        for _ in 0..most.min(self.idle.len()) {
            let is_over = self.slots.len() >= MAX_KEPT;
            let is_unwanted = |(since, _): &mut (Time, Slot)| is_over || *since + MAX_IDLE <= now;
            let Some((since, slot)) = self.idle.pop_front_if(is_unwanted) else { return };
            let Some(entry) = self.entry_mut(slot) else { continue };
            if entry.open_calls > 0 {
                entry.is_listed_idle = false;
            } else if entry.used_at > since {
                let used_at = entry.used_at;
                self.idle.push_back((used_at, slot));
            } else if !entry.is_syncing && entry.limiter.can_be_forgotten(now, store) {
                self.remove(slot);
            } else {
                let was_retiring = std::mem::replace(&mut entry.is_retiring, true);
                self.idle.push_back((since, slot));
                if !was_retiring {
                    self.change(slot, store, |_, store| store.sync_by(now));
                }
            }
        }
    }

    /// For one that has been taken off `idle`.
    fn remove(&mut self, slot: Slot) {
        let Some(entry) = self.entries.get_mut(slot as usize).and_then(Option::take) else {
            return;
        };
        self.slots.remove(&entry.key);
        self.due.remove(&(entry.due, slot));
        self.free.push(slot);
        self.counts[entry.key.0 as usize].live -= 1;
    }

    /// Makes them all due, but those that have nothing to give back to a store that is being left.
    fn restate_all(&mut self, now: Time, store: &StoreConnection) {
        self.due.clear();
        for (entry, slot) in self.entries.iter_mut().zip(0..) {
            let Some(entry) = entry else { continue };
            (entry.needs_full, entry.due) = (true, Time::NEVER);
            if !(store.is_leaving && entry.limiter.can_be_forgotten(now, store)) {
                let ahead = if store.is_leaving { 0 } else { self.due.len() as u32 };
                entry.due = now + RESTATING_GAP * ahead;
                self.due.insert((entry.due, slot));
            }
        }
    }

    /// Gives what the fleet should hear.
    pub fn add_to_request(
        &mut self,
        request: &mut SyncRequest,
        now: Time,
        store: &mut StoreConnection,
    ) -> Vec<Post> {
        self.end_sync();
        let (is_full, is_leaving) = (store.is_full, store.is_leaving);
        // While the store is down, each try at it would have to go through them all.
        if store.is_down() && !is_leaving {
            return Vec::new();
        }
        if is_full && !std::mem::replace(&mut self.is_leaving, is_leaving) {
            self.restate_all(now, store);
        }
        let mut posts = Vec::new();
        while self.syncing.len() < SYNC_PAGE
            && self.due.first().is_some_and(|&(at, _)| at <= now + NEARLY_DUE)
            && let Some((_, slot)) = self.due.pop_first()
            && let Some(entry) = self.entry_mut(slot)
        {
            (entry.due, entry.is_syncing) = (Time::NEVER, true);
            store.is_leaving = is_leaving || entry.is_retiring;
            store.is_full = std::mem::take(&mut entry.needs_full) || store.is_leaving;
            posts.extend(entry.limiter.add_to_request(request, 0, now, store));
            self.syncing.push(slot);
        }
        (store.is_full, store.is_leaving) = (is_full, is_leaving);
        posts
    }

    fn end_sync(&mut self) -> Vec<Slot> {
        let slots = std::mem::take(&mut self.syncing);
        for &slot in &slots {
            if let Some(entry) = self.entry_mut(slot) {
                entry.is_syncing = false;
            }
        }
        slots
    }

    /// Gives the allowances that were in the sync.
    pub fn on_sync_reply(
        &mut self,
        exchange: Exchange,
        was_down: bool,
        now: Time,
        store: &mut StoreConnection,
    ) -> Vec<Slot> {
        let slots = self.end_sync();
        for &slot in &slots {
            self.change(slot, store, |limiter, store| {
                limiter.on_sync_reply(exchange, now, store);
                if !store.is_leaving {
                    limiter.plan_sync(now, store);
                }
            });
        }
        if was_down && !self.is_leaving {
            self.restate_all(now, store);
        }
        slots
    }

    /// Only a reply ends the shares that they keep to while the store settles.
    pub fn on_settled(&mut self, now: Time, store: &StoreConnection) {
        self.limiters().for_each(|limiter| limiter.set_shared(now, store));
        self.restate_all(now, store);
    }

    pub fn next_sync(&self) -> Time {
        self.due.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    pub fn snapshot(&self) -> Vec<EachSnapshot> {
        let snapshot = |&Each { kind, .. }: &Each| {
            let Counts { live, unlabelled, overflowed } = self.counts[kind as usize];
            EachSnapshot { kind, live, unlabelled, overflowed }
        };
        self.each.iter().map(snapshot).collect()
    }
}
