//! A rate limit shared by a fleet.
//!
//! Time is cut into evenly spaced permits, and the store grants each to one instance. A permit is
//! valid from its own moment for a short lifetime, and that lifetime is what allows a burst. So
//! the limit holds in every span whoever uses the permits, and one sync can fetch thousands.
//!
//! While the store is down, instance k of n takes every nth permit, starting from the kth. That is
//! its *share*. It needs no coordination, and unlike an nth of the rate for each instance, it does
//! not add up to n bursts.
//!
//! In a large fleet each instance syncs seldom, and would get whatever had come free since anyone
//! last asked. So there the store keeps most of the horizon for those that ask for their *due*: an
//! even part of the permits since their last sync.

use std::collections::VecDeque;
use std::time::Duration;

use crate::policy::RateLimit;
use crate::sync::{
    BUSY_SYNC_INTERVAL, FleetPosition, StoreClock, StoreConnection, TurnsReply, TurnsRequest,
};
use crate::time::{Time, nanos, times};

/// How far ahead permits are granted. Shares can therefore begin this long after the store fails.
pub(crate) const GRANT_HORIZON: Duration = Duration::from_millis(100);

/// A permit must last long enough for a timer to fire. Where the burst allows less, permits are
/// spaced that much further apart.
const MIN_LIFETIME: Duration = Duration::from_millis(5);

/// Up to this much of the burst is kept back for attempts that are slow to reach the wire.
const WIRE_MARGIN: Duration = Duration::from_millis(50);

/// Below this many calls a second, permits are fetched only for calls that wait. Fetching ahead
/// wastes some, which the rest of the fleet then lacks.
const PREFETCH_RATE: u128 = 100;

/// A permit lasts at least its spacing divided by this. Under a slow limit, one that expires
/// unused takes long to replace.
const LIFETIME_DIVISOR: u32 = 100;

/// A burst is made of past permits, which can be older than the process, and a [`Time`] cannot be
/// negative. So every time kept in this module is the driver's time plus this offset.
const CLOCK_OFFSET: Duration = Duration::from_secs(366 * 24 * 3600);

/// The permits of one rate that this instance holds.
#[derive(Debug)]
pub(super) struct FleetRateLease {
    limit: RateLimit,
    batches: VecDeque<Batch>,
    /// The fleet's first free permit as of the last reply, on the store's clock and on ours.
    next_free_on_store: u64,
    next_free: Time,
    /// The last permit used, if it came from the share. The store's next must be spaced from it.
    last_share: Option<Time>,
    /// The permits used since `counted_from`, which give the recent rate.
    taken: u64,
    counted_from: Time,
    /// The lifetime of the permits that the sync in progress asks for.
    requested_lifetime: Duration,
    /// It has had its due up to this time.
    served_until: Time,
}

/// Evenly spaced permits, from one grant or from the share.
#[derive(Debug, Clone, Copy)]
struct Batch {
    first: Time,
    spacing: Duration,
    count: u64,
    lifetime: Duration,
    is_share: bool,
    /// Its permits do not expire before then, as a call is counting on them.
    kept_until: Time,
}

pub(super) enum NextPermit {
    Granted(Time),
    Share(Time),
    /// The lease has none for the call, and the store has none before this time.
    NotBefore(Time),
}

impl NextPermit {
    pub fn at(self) -> Time {
        let (Self::Granted(at) | Self::Share(at) | Self::NotBefore(at)) = self;
        at
    }
}

fn with_offset(clock: StoreClock) -> StoreClock {
    StoreClock { received_at: clock.received_at + CLOCK_OFFSET, ..clock }
}

impl Batch {
    fn skip(&mut self, permits: u64) {
        debug_assert!(permits <= self.count, "more permits were used than the batch holds");
        self.first += times(self.spacing, permits);
        self.count = self.count.saturating_sub(permits);
    }

    fn skip_expired(&mut self, now: Time) {
        if now >= self.kept_until {
            self.skip(self.count_before(now - self.lifetime));
        }
    }

    fn count_before(&self, time: Time) -> u64 {
        nanos(time.since(self.first)).div_ceil(nanos(self.spacing).max(1)).min(self.count)
    }
}

impl FleetRateLease {
    pub fn new(limit: &RateLimit) -> Self {
        Self {
            limit: *limit,
            batches: VecDeque::new(),
            next_free_on_store: 0,
            next_free: Time::ZERO,
            last_share: None,
            taken: 0,
            counted_from: Time::ZERO,
            requested_lifetime: Duration::ZERO,
            served_until: Time::ZERO,
        }
    }

    /// Carries on from a lone instance whose burst is whole again at `full_at`.
    pub fn start_from(&mut self, full_at: Time, clock: StoreClock) {
        self.next_free = full_at + CLOCK_OFFSET - self.limit.tolerance();
        self.next_free_on_store = with_offset(clock).to_store(self.next_free + clock.round_trip);
    }

    /// The reverse of `start_from`.
    pub fn full_at(&self) -> Time {
        self.next_free + self.limit.tolerance() - CLOCK_OFFSET
    }

    /// The time between two permits of an instance's due. It is a little over an even part, so that
    /// the horizon does not fill up.
    fn due_spacing(&self, store: &StoreConnection) -> Duration {
        times(self.limit.interval(), store.busy.into()).saturating_mul(21) / 20
    }

    /// How many permits are due to this instance.
    fn due(&mut self, now: Time, store: &StoreConnection) -> u64 {
        if !store.is_large_fleet() {
            return u64::MAX;
        }
        let spacing = self.due_spacing(store);
        let longest = spacing.saturating_add(store.pace() * 2).max(GRANT_HORIZON);
        self.served_until = self.served_until.max(now - longest);
        nanos(now.since(self.served_until)) / nanos(spacing).max(1)
    }

    /// How permits are spaced and how long each lasts, if it must last at least `min_lifetime`.
    fn spacing_and_lifetime(&self, min_lifetime: Duration) -> (Duration, Duration) {
        let (interval, tolerance) = (self.limit.interval(), self.limit.tolerance());
        let min_lifetime = min_lifetime.max((interval / LIFETIME_DIVISOR).min(GRANT_HORIZON));
        let lifetime = (tolerance - (tolerance / 2).min(WIRE_MARGIN)).max(min_lifetime);
        (interval + min_lifetime.saturating_sub(tolerance), lifetime)
    }

    fn drop_expired(&mut self, now: Time) {
        while let Some(batch) = self.batches.front_mut() {
            batch.skip_expired(now);
            if batch.count > 0 {
                return;
            }
            self.batches.pop_front();
        }
    }

    /// The permit for a call that has `ahead` others before it.
    pub fn next_permit(&self, now: Time, ahead: usize) -> NextPermit {
        let now = now + CLOCK_OFFSET;
        let mut ahead = ahead as u64;
        let mut found_live = false;
        for mut batch in self.batches.iter().copied() {
            // This passes over the same permits that `drop_expired` would remove.
            if !found_live {
                batch.skip_expired(now);
                found_live = batch.count > 0;
            }
            if ahead < batch.count {
                let at = batch.first + times(batch.spacing, ahead) - CLOCK_OFFSET;
                return if batch.is_share {
                    NextPermit::Share(at)
                } else {
                    NextPermit::Granted(at)
                };
            }
            ahead -= batch.count;
        }
        let (_, lifetime) = self.spacing_and_lifetime(MIN_LIFETIME);
        let oldest = self.next_free.max(now - lifetime);
        NextPermit::NotBefore(oldest + times(self.limit.interval(), ahead) - CLOCK_OFFSET)
    }

    pub fn take(&mut self, now: Time) {
        self.drop_expired(now + CLOCK_OFFSET);
        debug_assert!(!self.batches.is_empty(), "an attempt left with no rate permit");
        self.taken += 1;
        if let Some(batch) = self.batches.front_mut() {
            self.last_share = batch.is_share.then_some(batch.first);
            batch.skip(1);
            // A share has no end, so its permits would pile up.
            if batch.is_share {
                batch.kept_until = Time::ZERO;
            }
        }
    }

    /// Makes the permits that are valid now last until then, and a moment longer for a late timer.
    pub fn keep_until(&mut self, until: Time, now: Time) {
        let (until, now) = (until + CLOCK_OFFSET + GRANT_HORIZON, now + CLOCK_OFFSET);
        self.drop_expired(now);
        for batch in self.batches.iter_mut().filter(|batch| batch.first <= now) {
            batch.kept_until = batch.kept_until.max(until);
        }
    }

    /// When a sync is next likely to bring permits. Waiting for half the horizon to come free keeps
    /// a saturated fleet from syncing for every permit.
    pub fn next_useful_sync(&self) -> Time {
        self.next_free - GRANT_HORIZON / 2 - CLOCK_OFFSET
    }

    /// Permits used a second. Older use fades, so that the figure follows a change in demand.
    fn recent_rate(&mut self, now: Time) -> u128 {
        let span = now.since(self.counted_from).max(BUSY_SYNC_INTERVAL);
        let rate = u128::from(self.taken) * 1_000_000_000 / span.as_nanos();
        if span > BUSY_SYNC_INTERVAL * 2 {
            self.taken /= 2;
            self.counted_from = now - span.min(GRANT_HORIZON * 4) / 2;
        }
        rate
    }

    /// Also returns how soon to sync again, if it is fetching ahead.
    pub fn sync_request(
        &mut self,
        key: &str,
        (waiting, may_prefetch): (usize, bool),
        now: Time,
        store: &StoreConnection,
    ) -> (TurnsRequest, Option<Duration>) {
        let now = now + CLOCK_OFFSET;
        self.drop_expired(now);
        let round_trip = store.clock.map_or(Duration::ZERO, |clock| clock.round_trip);
        let min_lifetime = (MIN_LIFETIME + round_trip * 2).min(GRANT_HORIZON);
        let (spacing, lifetime) = self.spacing_and_lifetime(min_lifetime);
        self.requested_lifetime = lifetime;

        let sync_interval = (lifetime / 2).min(BUSY_SYNC_INTERVAL);
        let rate = self.recent_rate(now);
        let prefetches = may_prefetch && rate >= PREFETCH_RATE && spacing == self.limit.interval();
        let (prefetch, needed_lifetime) = if prefetches {
            // One and a half times what the recent rate uses between two syncs.
            let permits = rate * sync_interval.as_nanos() * 3 / 2_000_000_000;
            (permits as u64, lifetime.min(GRANT_HORIZON))
        } else {
            (0, (lifetime / 2).min(WIRE_MARGIN / 2))
        };

        let held = self.batches.iter().fold(0u64, |sum, batch| sum.saturating_add(batch.count));
        let after_share = match (self.last_share, store.clock) {
            (Some(share), Some(clock)) => with_offset(clock).to_store(share + spacing),
            _ => 0,
        };
        let request = TurnsRequest {
            key: key.to_owned(),
            spacing,
            next_free: self.next_free_on_store.max(after_share),
            want: (waiting as u64).saturating_add(prefetch).saturating_sub(held),
            look_back: lifetime.saturating_sub(needed_lifetime.max(min_lifetime)),
            horizon: GRANT_HORIZON,
            share: self.due(now, store),
        };
        (request, prefetches.then_some(sync_interval))
    }

    pub fn on_sync_reply(
        &mut self,
        turns: Option<(&TurnsRequest, &TurnsReply)>,
        resume_at: u64,
        store: &StoreConnection,
    ) {
        let Some(clock) = store.clock.map(with_offset) else { return };
        let resume = clock.to_local(resume_at);
        if let Some((_, reply)) = turns {
            self.next_free_on_store = reply.next_free;
            self.next_free = clock.to_local(reply.next_free);
        }
        self.next_free = self.next_free.max(resume);
        // The share ends where the store's grants begin again.
        let (spacing, _) = self.spacing_and_lifetime(MIN_LIFETIME);
        for batch in self.batches.iter_mut().filter(|batch| batch.is_share) {
            batch.count = batch.count_before(resume - spacing);
        }
        self.batches.retain(|batch| batch.count > 0);
        if let Some((request, reply)) = turns.filter(|(_, reply)| reply.granted > 0) {
            if store.is_large_fleet() {
                let served = times(self.due_spacing(store), reply.granted.min(request.share));
                self.served_until += served;
            }
            self.batches.push_back(Batch {
                first: clock.to_local(reply.first),
                spacing: request.spacing,
                count: reply.granted.min(request.want),
                // On the store's clock, a permit may have begun up to a round trip earlier.
                lifetime: self.requested_lifetime.saturating_sub(clock.round_trip),
                is_share: false,
                kept_until: Time::ZERO,
            });
        }
    }

    /// Starts on this instance's share, after the last permit that the store can have granted.
    pub fn use_share(&mut self, last_grant: Time, store: &StoreConnection) {
        let (spacing, lifetime) = self.spacing_and_lifetime(MIN_LIFETIME);
        let last_grant = last_grant + CLOCK_OFFSET;
        let clock = store.clock.map(with_offset);
        let FleetPosition { rank, size } = store.fleet.position;
        let alone = size == 1 || clock.is_none();
        self.batches.retain(|batch| !batch.is_share);

        let mut from = if alone { last_grant } else { last_grant + GRANT_HORIZON + spacing };
        if let Some(clock) = clock {
            from = from.max(clock.to_local(self.next_free_on_store));
        }
        if let Some(share) = self.last_share {
            from = from.max(share + spacing);
        }
        if let Some(batch) = self.batches.back() {
            let last = batch.first + times(batch.spacing, batch.count.saturating_sub(1));
            from = from.max(last + spacing);
        }

        // Instances take their permits in rank order, in a cycle aligned to the store's clock.
        let cycle = times(spacing, size.into());
        let cycle_nanos = cycle.as_nanos().max(1);
        let on_store = clock.map_or(0, |clock| clock.to_store(from));
        let into_cycle = u128::from(on_store) * 1000 % cycle_nanos;
        let ours = u128::from(rank) * spacing.as_nanos();
        let until_ours = (ours + cycle_nanos - into_cycle) % cycle_nanos;
        let first = if alone { from } else { from + Duration::from_nanos(until_ours as u64) };
        let share = Batch {
            first,
            spacing: cycle,
            count: u64::MAX,
            lifetime,
            is_share: true,
            kept_until: Time::ZERO,
        };
        self.batches.push_back(share);
    }
}
