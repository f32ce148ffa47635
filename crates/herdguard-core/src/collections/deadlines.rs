//! Counts the keys whose deadline is still ahead, without looking at each.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::Time;

#[derive(Debug, Default)]
pub(crate) struct Deadlines {
    by_key: BTreeMap<u64, Time>,
    by_time: BTreeSet<(Time, u64)>,
}

impl Deadlines {
    pub fn set(&mut self, key: u64, deadline: Time, now: Time) {
        if let Some(old) = self.by_key.remove(&key) {
            self.by_time.remove(&(old, key));
        }
        if deadline > now {
            self.by_key.insert(key, deadline);
            self.by_time.insert((deadline, key));
            self.drop_past(now);
        }
    }

    pub fn count(&mut self, now: Time) -> usize {
        self.drop_past(now);
        self.by_key.len()
    }

    fn drop_past(&mut self, now: Time) {
        while let Some(&(deadline, key)) = self.by_time.first().filter(|(at, _)| *at <= now) {
            self.by_time.remove(&(deadline, key));
            self.by_key.remove(&key);
        }
    }
}
