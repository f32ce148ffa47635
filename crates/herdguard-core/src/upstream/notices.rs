//! Notices on their way to the store, and the news that comes from it.

use std::time::Duration;

use super::hosts::HostKey;
use crate::call::Fingerprint;
use crate::sync::{
    Cursor, Envelope, Fact, News, Notice, Post, StoreClock, StoreConnection, SyncRequest,
};
use crate::time::Time;

/// The most notices that wait for a sync. More than this means an outage, of which the breaker
/// tells.
const MAX_PENDING: usize = 64;

/// A request's first failure is shared too, or a stuck request would count towards the breaker
/// once on each instance. The whole fleet tells of about this many a second, or of fewer if that
/// would be more than `MAX_DELIVERIES` a second to its instances.
const FIRST_FAILURES_PER_SECOND: u32 = 100;
const MAX_DELIVERIES: u32 = 10_000;
const FIRST_FAILURE_BURST: u32 = 8;
const FIRST_FAILURE_TTL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Notices {
    pub author: u64,
    pending: Vec<Pending>,
    /// Those of the sync in progress, in case it fails.
    sent: Vec<Pending>,
    cursor: Cursor,
    /// All that the store had when this instance started has been read.
    pub has_caught_up: bool,
    /// When the next first failure would be due, if all had been sent at an even pace.
    first_failure_due: Time,
}

#[derive(Debug)]
struct Pending {
    route: HostKey,
    key: String,
    post: Post,
}

impl Notices {
    pub fn new(author: u64) -> Self {
        Self {
            author,
            pending: Vec::new(),
            sent: Vec::new(),
            cursor: Cursor::default(),
            has_caught_up: false,
            first_failure_due: Time::ZERO,
        }
    }

    fn envelope(&self, (route, host): HostKey, notice: &Notice) -> Envelope {
        Envelope { author: self.author, route, host, notice: notice.clone() }
    }

    /// Keeps it until a sync succeeds. It replaces any unsent notice about the same thing.
    pub fn post(&mut self, route: HostKey, post: Post) {
        let key = self.envelope(route, &post.notice).key();
        self.pending.retain(|pending| pending.key != key);
        if self.pending.len() < MAX_PENDING {
            self.pending.push(Pending { route, key, post });
        }
    }

    /// Returns whether it has posted it.
    pub fn post_first_failure(
        &mut self,
        route: HostKey,
        request: Fingerprint,
        now: Time,
        fleet_size: u32,
    ) -> bool {
        let per_second = FIRST_FAILURES_PER_SECOND.min(MAX_DELIVERIES / fleet_size.max(1));
        let gap = Duration::from_secs(fleet_size.into()) / per_second.max(1);
        let burst = if per_second < FIRST_FAILURES_PER_SECOND { 0 } else { FIRST_FAILURE_BURST };
        // Room is kept for holds and pauses, which matter more.
        let has_room = self.pending.len() < MAX_PENDING / 2;
        let is_due = has_room && fleet_size > 1 && self.first_failure_due <= now + gap * burst;
        if is_due {
            self.first_failure_due = self.first_failure_due.max(now) + gap;
            self.post(route, Notice::Failing(request).at(now + FIRST_FAILURE_TTL));
        }
        is_due
    }

    /// Sends it with this request only.
    pub fn write(&self, request: &mut SyncRequest, route: HostKey, post: &Post, clock: StoreClock) {
        let envelope = self.envelope(route, &post.notice);
        request.facts.push(envelope.write(clock.to_store(post.moment), post.when));
    }

    pub fn add_to_request(&mut self, request: &mut SyncRequest, store: &StoreConnection) {
        request.cursor = Some(self.cursor);
        // Each try may arrive, so a notice waits for a sync that is likely to succeed.
        let Some(clock) = store.clock.filter(|_| !store.is_down()) else { return };
        // A write that has expired would remove the fact, which may be another instance's by now.
        self.pending.retain(|it| it.post.moment + it.post.notice.afterlife() > store.requested_at);
        self.sent = std::mem::take(&mut self.pending);
        for pending in &self.sent {
            self.write(request, pending.route, &pending.post, clock);
        }
    }

    /// Keeps the lost notices for the next sync, but for those that newer ones replace. To hear one
    /// twice does no harm.
    pub fn on_sync_error(&mut self) {
        let newer = std::mem::replace(&mut self.pending, std::mem::take(&mut self.sent));
        for Pending { route, post, .. } in newer {
            self.post(route, post);
        }
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Returns whether the store has lost writes since it gave out the cursor that was `asked`.
    pub fn on_sync_reply(&mut self, asked: Cursor, news: &News) -> bool {
        self.sent.clear();
        let starts_again = news.cursor.made != asked.made || news.after != asked.position;
        if starts_again && (news.cursor.made != self.cursor.made || asked.made != 0) {
            self.cursor = Cursor { made: news.cursor.made, position: 0 };
        }
        starts_again && asked.made != 0
    }

    /// The facts that have not been heard yet. `None` if others before them have been missed.
    pub fn take_unread<'a>(
        &mut self,
        news: &'a News,
    ) -> Option<impl Iterator<Item = &'a Fact> + use<'a>> {
        let read = self.cursor.position;
        if news.cursor.made != self.cursor.made || news.after > read {
            return None;
        }
        self.cursor.position = read.max(news.cursor.position);
        Some(news.facts.iter().filter(move |(at, _)| *at > read).map(|(_, fact)| fact))
    }
}
