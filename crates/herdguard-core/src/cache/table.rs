//! The kept answers of one upstream, and its reads in progress.
//!
//! A read is registered before it is sent, and its answer is kept only if it still is. So whatever
//! drops an answer also drops the reads that could bring it back.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::CachePolicy;
use super::key::{Key, Resource};
use crate::time::Time;

/// What an entry takes beside its answer, with its place in both maps.
const ENTRY_BYTES: u64 = 512;

/// The least time for which it is remembered that a request's answers cannot be shared.
const MIN_LIFETIME: Duration = Duration::from_secs(60);

/// A key's later reads sort after its earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadId(Key, u64);

/// `A` is an answer, and `F` is the means to join a read that is in flight.
#[derive(Debug)]
pub struct Table<A, F> {
    policy: CachePolicy,
    entries: BTreeMap<Key, Entry<A>>,
    /// By serial, so the first is both the next to expire and the next to be evicted.
    oldest_first: BTreeMap<u64, Key>,
    reads: BTreeMap<ReadId, Option<F>>,
    bytes: u64,
    last_serial: u64,
}

#[derive(Debug)]
struct Entry<A> {
    answer: Option<A>,
    /// The last answer could not be shared, so to wait for another call's would only lose time.
    goes_alone: bool,
    written_at: Time,
    serial: u64,
    bytes: u64,
}

fn reads_of(keys: RangeInclusive<Key>) -> RangeInclusive<ReadId> {
    ReadId(*keys.start(), 0)..=ReadId(*keys.end(), u64::MAX)
}

impl<A, F> Table<A, F> {
    pub fn new(policy: CachePolicy) -> Self {
        let (entries, oldest_first, reads) = Default::default();
        Self { policy, entries, oldest_first, reads, bytes: 0, last_serial: 0 }
    }

    pub fn reconfigure(&mut self, policy: CachePolicy, now: Time) {
        self.policy = policy;
        self.trim(now);
    }

    pub fn entries(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The kept answer with its age, unless that is over `stale`.
    pub fn answer(&self, key: Key, now: Time) -> Option<(&A, Duration)> {
        let entry = self.entries.get(&key)?;
        let age = now.since(entry.written_at);
        entry.answer.as_ref().filter(|_| age < self.policy.stale).map(|answer| (answer, age))
    }

    /// The reads that a call with this key may join.
    pub fn flights(&self, key: Key) -> impl Iterator<Item = &F> {
        let is_open = !self.entries.get(&key).is_some_and(|entry| entry.goes_alone);
        let reads = is_open.then(|| self.reads.range(reads_of(key..=key)));
        reads.into_iter().flatten().filter_map(|(_, flight)| flight.as_ref())
    }

    pub fn all_flights(&self) -> impl Iterator<Item = &F> {
        self.reads.values().flatten()
    }

    /// It must be given to [`Table::end_read`].
    pub fn begin_read(&mut self, key: Key, flight: Option<F>) -> ReadId {
        self.last_serial += 1;
        let read = ReadId(key, self.last_serial);
        self.reads.insert(read, flight);
        read
    }

    pub fn end_joining(&mut self, read: ReadId) {
        if let Some(flight) = self.reads.get_mut(&read) {
            *flight = None;
        }
    }

    pub fn end_read(&mut self, read: ReadId) {
        self.reads.remove(&read);
    }

    /// Keeps a read's answer, unless a write, a denial or a later read has overtaken it.
    pub fn keep(&mut self, read @ ReadId(key, _): ReadId, answer: A, bytes: u64, now: Time) {
        if !self.reads.contains_key(&read) || self.policy.stale.is_zero() {
            return;
        }
        self.reads.extract_if(ReadId(key, 0)..=read, |_, _| true).for_each(drop);
        let goes_alone = self.remove(key).is_some_and(|entry| entry.goes_alone);
        self.insert(key, Some(answer), bytes, goes_alone, now);
    }

    /// Notes whether the latest answer for this key could be shared.
    pub fn set_shared(&mut self, key: Key, is_shared: bool, now: Time) {
        match self.entries.get_mut(&key) {
            Some(entry) => entry.goes_alone = !is_shared,
            None if is_shared => {}
            None => self.insert(key, None, 0, true, now),
        }
    }

    pub fn drop_key(&mut self, key: Key) {
        self.drop_keys(key..=key);
    }

    pub fn drop_resource(&mut self, resource: Resource) {
        self.drop_keys(Key { resource, digest: 0 }..=Key { resource, digest: u128::MAX });
    }

    pub fn clear(&mut self) {
        *self = Self { last_serial: self.last_serial, ..Self::new(self.policy) };
    }

    /// Forgets what has expired, and then the oldest of the rest until they fit.
    pub fn trim(&mut self, now: Time) {
        let lifetime = self.policy.stale.max(MIN_LIFETIME);
        while let Some((_, &key)) = self.oldest_first.first_key_value()
            && let Some(oldest) = self.entries.get(&key)
            && (self.bytes > self.policy.size || now.since(oldest.written_at) >= lifetime)
        {
            self.remove(key);
        }
        debug_assert_eq!(self.entries.len(), self.oldest_first.len());
    }

    fn drop_keys(&mut self, keys: RangeInclusive<Key>) {
        self.reads.extract_if(reads_of(keys.clone()), |_, _| true).for_each(drop);
        while let Some((&key, _)) = self.entries.range(keys.clone()).next() {
            self.remove(key);
        }
    }

    fn insert(&mut self, key: Key, answer: Option<A>, bytes: u64, goes_alone: bool, now: Time) {
        let bytes = bytes.saturating_add(ENTRY_BYTES);
        // It would push out every other entry, and then itself.
        if bytes > self.policy.size {
            return;
        }
        self.last_serial += 1;
        let serial = self.last_serial;
        self.entries.insert(key, Entry { answer, goes_alone, written_at: now, serial, bytes });
        self.oldest_first.insert(serial, key);
        self.bytes += bytes;
        self.trim(now);
    }

    fn remove(&mut self, key: Key) -> Option<Entry<A>> {
        let entry = self.entries.remove(&key)?;
        self.oldest_first.remove(&entry.serial);
        self.bytes -= entry.bytes;
        Some(entry)
    }
}
