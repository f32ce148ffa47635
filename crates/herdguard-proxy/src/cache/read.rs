//! Reads and writes in progress. Each puts the table right when it is dropped, however its call ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use herdguard_core::cache::{CachePolicy, Key, ReadId, Resource};
use herdguard_runtime::pipeline::Recorder;

use super::{Cache, Kept, Shared};

pub struct Read {
    shared: Arc<Shared>,
    policy: CachePolicy,
    key: Key,
    id: ReadId,
    /// Its part of `Shared::collecting`.
    collected: u64,
    /// Other reads hold too much for it to hold its body. That says nothing of this request's answers.
    is_crowded_out: bool,
}

impl Read {
    pub(super) fn new(cache: &Cache, key: Key, id: ReadId) -> Self {
        let (shared, policy) = (Arc::clone(&cache.shared), cache.policy);
        Self { shared, policy, key, id, collected: 0, is_crowded_out: false }
    }

    pub fn keeps_answers(&self) -> bool {
        !self.policy.stale.is_zero()
    }

    pub fn has_kept_answer(&self) -> bool {
        let table = self.shared.table.lock();
        table.answer(self.key, self.shared.now()).is_some()
    }

    /// Whether it may hold so much of its body. All reads together may hold as much as `size`.
    pub fn may_collect(&mut self, bytes: u64) -> bool {
        let more = bytes.saturating_sub(self.collected);
        let add = |all: u64| all.checked_add(more).filter(|&all| all <= self.policy.size);
        let fits = bytes <= self.policy.max_body
            && self.shared.collecting.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.is_crowded_out = !fits && bytes <= self.policy.max_body;
        if fits {
            self.collected += more;
        }
        fits
    }

    pub fn end_joining(&self) {
        self.shared.table.lock().end_joining(self.id);
    }

    pub fn set_shared(&self, is_shared: bool) {
        if !self.is_crowded_out {
            self.shared.table.lock().set_shared(self.key, is_shared, self.shared.now());
        }
    }

    /// The API now says something else, which cannot be kept.
    pub fn drop_kept_answer(&self) {
        self.shared.table.lock().drop_key(self.key);
    }

    /// The same, unless only other reads have kept this answer out.
    pub fn give_up_keeping(&self) {
        if !self.is_crowded_out {
            self.drop_kept_answer();
        }
    }

    pub fn keep(&self, head: Kept, body: &[u8]) {
        let kept = head.with_body(body);
        let (bytes, kept) = (kept.bytes(), Arc::new(kept));
        let mut table = self.shared.table.lock();
        table.keep(self.id, kept, bytes, self.shared.now());
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        self.shared.collecting.fetch_sub(self.collected, Relaxed);
        self.shared.table.lock().end_read(self.id);
    }
}

/// Keeps an answer whose body was too slow to wait for, once its own caller has read it all.
pub struct Recording {
    read: Read,
    head: Kept,
    body: Vec<u8>,
}

impl Recording {
    pub fn new(read: Read, head: Kept) -> Self {
        Self { read, head, body: Vec::new() }
    }
}

impl Recorder for Recording {
    fn on_data(&mut self, data: &[u8]) -> bool {
        let fits = self.read.may_collect((self.body.len() + data.len()) as u64);
        if fits {
            self.body.extend_from_slice(data);
        } else {
            self.read.give_up_keeping();
        }
        fits
    }

    fn on_end(self: Box<Self>) {
        self.read.keep(self.head, &self.body);
    }
}

/// It drops the resource's answers as it ends, and not as it begins: until then a read can still be
/// given what it replaces, and would put that back.
pub struct Write<'a> {
    shared: &'a Shared,
    resource: Resource,
    may_have_acted: bool,
}

impl<'a> Write<'a> {
    pub(super) fn new(shared: &'a Shared, resource: Resource) -> Self {
        Self { shared, resource, may_have_acted: true }
    }

    /// A write that never left has changed nothing. In an outage most are like that.
    pub fn end(mut self, was_sent: bool) {
        self.may_have_acted = was_sent;
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        if self.may_have_acted {
            self.shared.table.lock().drop_resource(self.resource);
        }
    }
}
