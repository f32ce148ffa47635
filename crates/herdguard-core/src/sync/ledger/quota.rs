//! One quota's counter, and each instance's part in it.

use std::collections::BTreeMap;

use super::{MAX_EXACT, SavedQuota, add, after, cap};
use crate::sync::{Counter, QuotaReply, QuotaRequest, SETTLE_TIME};

#[derive(Debug, Clone, Default)]
pub struct Quota {
    counter: Counter,
    end: u64,
    /// When it was last asked about.
    heard: u64,
    /// These outlive a death, as an instance that was only cut off states its `taken` again.
    parts: BTreeMap<String, Part>,
    restored: Restored,
}

#[derive(Debug, Clone, Copy, Default)]
struct Part {
    taken: u64,
    held: u64,
    has_restored: bool,
}

/// What instances have told this generation about a counter that was lost.
#[derive(Debug, Clone, Copy, Default)]
struct Restored {
    reserved: u64,
    drift: u64,
    by: u32,
    awaited: u32,
    began: u64,
}

pub fn apply(
    quotas: &mut BTreeMap<String, Quota>,
    instance: &str,
    request: &QuotaRequest,
    now: u64,
) -> Option<QuotaReply> {
    if !(request.start..cap(request.end)).contains(&now) {
        return None;
    }
    let quota = quotas.entry(request.id.clone()).or_default();
    if quota.end <= now {
        let generation = now.max(add(quota.counter.generation, 1));
        let counter = Counter { generation, since: now, ..Counter::default() };
        *quota = Quota { counter, ..Quota::default() };
    } else if cap(request.seen_at) > quota.heard {
        quota.on_rollback(now);
    }
    quota.heard = quota.heard.max(now);
    quota.end = cap(request.end);
    Some(quota.apply(instance, request, now))
}

impl Quota {
    fn apply(&mut self, instance: &str, request: &QuotaRequest, now: u64) -> QuotaReply {
        let mut part = self.parts.remove(instance).unwrap_or_default();
        let taken = cap(request.taken);
        if let Some(seen) =
            request.seen.filter(|seen| cap(seen.generation) != self.counter.generation)
        {
            self.restore(seen, request.seen_by, now);
            // A repeat means that the reply was lost, and with it a grant that has to go back.
            if !part.has_restored {
                part = Part { taken, held: 0, has_restored: true };
                self.restored.by = self.restored.by.saturating_add(1);
            }
        }
        if request.fresh {
            part.taken = part.taken.min(taken);
        }
        let counter = &mut self.counter;
        counter.reserved = cap((counter.reserved + taken).saturating_sub(part.taken));
        (part.taken, part.held) = (taken, request.held.min(taken));
        let held = self.parts.values().fold(part.held, |sum, other| add(sum, other.held));

        if let Some(used) = request.set_used {
            (counter.reserved, counter.drift, counter.since) = (add(used, held), 0, request.start);
        }
        if let Some(used) = request.provider_used {
            let unseen = cap(used).saturating_sub(counter.reserved.saturating_sub(held));
            counter.reserved = add(counter.reserved, unseen);
            counter.drift = add(counter.drift, unseen);
            counter.since = request.start;
        }

        let Restored { by, awaited, began, .. } = self.restored;
        let restoring = by < awaited && (began..after(began, SETTLE_TIME)).contains(&now);
        let room = request.ceiling.map_or(MAX_EXACT, cap).saturating_sub(counter.reserved);
        let offer = request.want.min(room);
        let granted = if restoring || offer < cap(request.least) { 0 } else { offer };
        counter.reserved += granted;
        (part.taken, part.held) = (add(part.taken, granted), add(part.held, granted));
        self.parts.insert(instance.to_owned(), part);
        QuotaReply { granted, counter: *counter, held: add(held, granted), restoring }
    }

    fn on_rollback(&mut self, now: u64) {
        let Counter { generation, reserved, drift, .. } = self.counter;
        self.counter.generation = now.max(add(generation, 1));
        self.restored = Restored { reserved, drift, ..Restored::default() };
        self.parts.values_mut().for_each(|part| (part.held, part.has_restored) = (0, false));
    }

    fn restore(&mut self, seen: Counter, seen_by: u32, now: u64) {
        let Self { counter, restored, .. } = self;
        if restored.by == 0 {
            restored.began = now;
        }
        restored.awaited = restored.awaited.max(seen_by);
        for (figure, most, seen) in [
            (&mut counter.reserved, &mut restored.reserved, cap(seen.reserved)),
            (&mut counter.drift, &mut restored.drift, cap(seen.drift)),
        ] {
            *figure = add(*figure, seen.saturating_sub(*most));
            *most = seen.max(*most);
        }
        counter.since = counter.since.min(seen.since);
    }

    pub fn release(&mut self, instance: &str) {
        if let Some(part) = self.parts.get_mut(instance) {
            part.held = 0;
        }
    }

    pub fn forget(&mut self, instance: &str) {
        self.parts.remove(instance);
    }

    pub fn saved(&self, instance: &str) -> SavedQuota {
        let taken = self.parts.get(instance).map_or(0, |part| part.taken);
        SavedQuota { counter: self.counter, end: self.end, taken }
    }

    pub fn from_saved(saved: SavedQuota, instance: &str) -> Self {
        let counter = Counter { reserved: cap(saved.counter.reserved), ..saved.counter };
        let part = Part { taken: cap(saved.taken), ..Part::default() };
        let parts = BTreeMap::from([(instance.to_owned(), part)]);
        // A file is written before each reply, so it cannot be behind one.
        Self { counter, end: saved.end, heard: MAX_EXACT, parts, restored: Restored::default() }
    }
}
