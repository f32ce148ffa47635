//! What has been reserved of a counter in its period, and each instance's part in that.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{add, after, cap};
use crate::sync::{Count, SETTLE_TIME, Seen, Spending};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: Count,
    pub end: u64,
    /// These outlive a lease, as an instance that was only cut off states its `taken` again.
    parts: BTreeMap<String, Part>,
    restored: Restored,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Part {
    taken: u64,
    /// The last generation that it has restored.
    restored: u64,
    /// The `first_asked` of a lease that may not have heard of its first grant, or zero.
    #[serde(default)]
    unheard: u64,
}

/// What instances have told this generation about a count that was lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Restored {
    reserved: u64,
    drift: u64,
    by: u32,
    awaited: u32,
    began: u64,
}

impl Tally {
    pub fn at(count: Count, end: u64) -> Self {
        Self { count, end, ..Self::default() }
    }

    /// What must change for the count to get a new version.
    pub fn figures(&self, instance: &str) -> (Count, u64) {
        (self.count, self.parts.get(instance).map_or(0, |part| part.taken))
    }

    /// Returns whether a new generation begins, as the last has ended or was rolled back.
    pub fn renew(&mut self, spending: &Spending, now: u64) -> bool {
        let Count { generation, version, reserved, drift, .. } = self.count;
        let is_behind = |seen: Seen| cap(seen.count.version) > version;
        if self.end <= now {
            let count = Count { generation: now, version: now, since: now, ..Count::default() };
            *self = Self::at(count, 0);
        } else if spending.seen.is_some_and(is_behind) {
            self.count.generation = now.max(add(generation, 1));
            self.count.version = now.max(version);
            self.restored = Restored { reserved, drift, ..Restored::default() };
        }
        self.end = cap(spending.end);
        self.count.generation != generation
    }

    /// `held` is what all instances hold unspent.
    pub fn settle(&mut self, instance: &str, spending: &Spending, held: u64, now: u64) {
        let mut part = self.parts.get(instance).copied().unwrap_or_default();
        let (taken, generation) = (cap(spending.taken), self.count.generation);
        let is_repeat = part.unheard == cap(spending.first_asked);
        match spending.seen {
            None if is_repeat && self.restored.began < part.unheard => {}
            None => part.taken = part.taken.min(taken),
            Some(seen) if cap(seen.count.generation) != generation => {
                self.restore(seen, now);
                // A repeat means that the reply was lost, and with it a grant that has to go back.
                if part.restored != generation {
                    (part.taken, part.restored) = (seen.taken.min(taken), generation);
                    self.restored.by = self.restored.by.saturating_add(1);
                }
            }
            Some(_) => {}
        }
        let count = &mut self.count;
        count.reserved = cap(count.reserved.saturating_add(taken).saturating_sub(part.taken));
        self.parts.insert(instance.to_owned(), Part { taken, ..part });

        if let Some(used) = spending.set_used {
            (count.reserved, count.drift, count.since) = (add(used, held), 0, spending.start);
        }
        if let Some(used) = spending.provider_used {
            let unseen = cap(used).saturating_sub(count.reserved.saturating_sub(held));
            count.reserved = add(count.reserved, unseen);
            count.drift = add(count.drift, unseen);
            count.since = spending.start;
        }
    }

    pub fn reserve(&mut self, instance: &str, granted: u64, spending: &Spending) {
        self.count.reserved = add(self.count.reserved, granted);
        let mut part = self.parts.remove(instance).unwrap_or_default();
        part.taken = add(part.taken, granted);
        let is_first = granted > 0 && spending.seen.is_none();
        part.unheard = if is_first { cap(spending.first_asked) } else { 0 };
        if !spending.is_last && part != Part::default() {
            self.parts.insert(instance.to_owned(), part);
        }
    }

    pub fn is_restoring(&self, now: u64) -> bool {
        let Restored { by, awaited, began, .. } = self.restored;
        by < awaited && (began..after(began, SETTLE_TIME)).contains(&now)
    }

    fn restore(&mut self, seen: Seen, now: u64) {
        let Self { count, restored, .. } = self;
        if restored.by == 0 {
            restored.began = now;
        }
        restored.awaited = restored.awaited.max(seen.by);
        for (figure, most, seen) in [
            (&mut count.reserved, &mut restored.reserved, cap(seen.count.reserved)),
            (&mut count.drift, &mut restored.drift, cap(seen.count.drift)),
        ] {
            *figure = add(*figure, seen.saturating_sub(*most));
            *most = seen.max(*most);
        }
        count.since = count.since.min(seen.count.since);
        // Or a clock that was set back would make each restoration look like another rollback.
        count.version = count.version.max(cap(seen.count.version));
    }
}
