//! What a store keeps for one upstream, and how an exchange changes it.
//!
//! This is [`crate::exchange`] as code. The memory and SQLite stores run it, and the Redis script
//! is tested against it, so a change here needs the same change there. Only bursts are not in the
//! script, as a shared store has turns in their place.

mod breaker;
mod fleet;
mod notices;
mod quota;
mod rate;
mod slots;

use std::collections::BTreeMap;
use std::time::Duration;

use fleet::Fleet;
pub use notices::{Cursor, NOTICES_KEPT, NOTICES_READ};
use quota::Quota;
pub use rate::{spacing_nanos, span_micros};

use crate::sync::{BurstRequest, Claim, Counter, MEMBER_TTL, ManualPause, SyncReply, SyncRequest};

/// Every figure stops here, at the largest whole number that Redis's Lua holds exactly.
pub const MAX_EXACT: u64 = (1 << 53) - 1;

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pause: ManualPause,
    quotas: BTreeMap<String, Quota>,
    /// When each was last won.
    claims: BTreeMap<String, u64>,
    /// When each rate's burst is whole again.
    bursts: BTreeMap<String, u64>,
    members: BTreeMap<String, Member>,
    fleet: Fleet,
}

#[derive(Debug, Clone, Copy)]
struct Member {
    serial: u64,
    heard: u64,
}

impl Member {
    fn is_alive(self, now: u64) -> bool {
        now < after(self.heard, MEMBER_TTL)
    }
}

/// The part of a ledger that must outlive the one process that uses it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Saved {
    pub pause: ManualPause,
    pub quotas: BTreeMap<String, SavedQuota>,
    pub claims: BTreeMap<String, u64>,
    pub bursts: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SavedQuota {
    pub counter: Counter,
    pub end: u64,
    /// The instance's own part of `reserved`.
    pub taken: u64,
}

impl Ledger {
    /// `None`, with nothing changed, if a later exchange has overtaken this one.
    pub fn apply(
        &mut self,
        instance: &str,
        request: &SyncRequest,
        now_micros: u64,
    ) -> Option<SyncReply> {
        let (now, serial) = (cap(now_micros), cap(request.serial));
        // A serial dies with its member, so an instance that starts counting again gets back in.
        if self.members.get(instance).is_some_and(|me| me.is_alive(now) && serial < me.serial) {
            return None;
        }
        self.bury_the_dead(now);
        self.members.insert(instance.to_owned(), Member { serial, heard: now });
        self.fleet.hear(now);

        let reply = SyncReply {
            now,
            pause: self.settle_pause(request, now),
            quotas: (request.quotas.iter())
                .map(|request| quota::apply(&mut self.quotas, instance, request, now))
                .collect(),
            claims: request.claims.iter().map(|claim| self.claim(claim, now)).collect(),
            bursts: request.bursts.iter().map(|request| self.burst(request, now)).collect(),
            fleet: (request.fleet.as_ref())
                .map(|request| self.fleet.apply(instance, request, &self.members, now)),
        };
        if request.leaving {
            self.remove(instance);
            for asked in &request.quotas {
                if let Some(quota) = self.quotas.get_mut(&asked.id) {
                    quota.forget(instance);
                }
            }
        }
        Some(reply)
    }

    pub fn saved(&self, instance: &str) -> Saved {
        let quotas = self.quotas.iter().map(|(id, quota)| (id.clone(), quota.saved(instance)));
        let (claims, bursts) = (self.claims.clone(), self.bursts.clone());
        Saved { pause: self.pause, quotas: quotas.collect(), claims, bursts }
    }

    /// Nothing is held in it: the leases of a process that died stay in `reserved`.
    pub fn from_saved(saved: Saved, instance: &str) -> Self {
        let Saved { pause, quotas, claims, bursts } = saved;
        let quotas = quotas.into_iter().map(|(id, quota)| (id, Quota::from_saved(quota, instance)));
        Self { pause, quotas: quotas.collect(), claims, bursts, ..Self::default() }
    }

    fn bury_the_dead(&mut self, now: u64) {
        let mut dead = Vec::new();
        for (id, member) in &mut self.members {
            // A clock that was set back must not keep the dead alive until it catches up.
            member.heard = member.heard.min(now);
            if !member.is_alive(now) {
                dead.push(id.clone());
            }
        }
        dead.iter().for_each(|id| self.remove(id));
    }

    fn remove(&mut self, instance: &str) {
        self.members.remove(instance);
        self.quotas.values_mut().for_each(|quota| quota.release(instance));
        self.fleet.release(instance);
    }

    fn settle_pause(&mut self, request: &SyncRequest, now: u64) -> ManualPause {
        if cap(request.pause.version) > self.pause.version {
            self.pause = ManualPause { version: cap(request.pause.version), ..request.pause };
        }
        if let Some(paused) = request.set_pause {
            self.pause = ManualPause { paused, version: now.max(add(self.pause.version, 1)) };
        }
        self.pause
    }

    fn claim(&mut self, claim: &Claim, now: u64) -> bool {
        let last = self.claims.get(&claim.name).map(|&won_at| won_at.min(now));
        let standing = last.filter(|&won_at| now < after(won_at, claim.hold));
        self.claims.insert(claim.name.clone(), standing.unwrap_or(now));
        standing.is_none()
    }

    fn burst(&mut self, request: &BurstRequest, now: u64) -> Duration {
        if let Some(refill) = request.refill {
            // Only here, so that an exchange with nothing to keep causes no write.
            self.bursts.retain(|_, full_at| *full_at > now);
            // Both the time and the span have been rounded down.
            self.bursts.insert(request.id.clone(), add(after(now, refill), 2));
        }
        let Some(full_at) = self.bursts.get_mut(&request.id) else { return Duration::ZERO };
        *full_at = after(now, request.longest).min(*full_at);
        Duration::from_micros(full_at.saturating_sub(now))
    }
}

pub fn cap(figure: u64) -> u64 {
    figure.min(MAX_EXACT)
}

pub fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).map_or(MAX_EXACT, cap)
}

fn add(one: u64, other: u64) -> u64 {
    cap(one.saturating_add(other))
}

fn after(time: u64, span: Duration) -> u64 {
    add(time, micros(span))
}

fn count(items: usize) -> u32 {
    u32::try_from(items).unwrap_or(u32::MAX)
}
