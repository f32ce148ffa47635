//! What a store keeps in one space, and how an exchange changes it.
//!
//! This is the [protocol](super) as code. The memory and SQLite stores run it, and the Redis script
//! is tested against it, so a change here needs the same change there.

mod counter;
mod facts;
mod leases;
mod tally;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::counter::Counter;
pub use self::facts::{Facts, Record};
pub use self::turns::{spacing_nanos, span_micros};
use crate::sync::{
    Cursor, MAX_EXACT, MAX_SILENCE, News, Presence, SETTLE_TIME, SyncReply, SyncRequest,
};

/// A store that keeps its records elsewhere loads those that an exchange names into an empty one.
#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub head: Head,
    pub facts: Facts,
    counters: BTreeMap<String, Counter>,
    /// The counters, by when they expire.
    expiry: BTreeSet<(u64, String)>,
}

/// What is kept of the space as a whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The latest news. `made` is zero until something is written here.
    pub latest: Cursor,
    heard: u64,
    silence_ended: u64,
    resume_at: u64,
}

impl Ledger {
    /// `None`, with nothing changed, if a later exchange has overtaken this one.
    pub fn apply(&mut self, instance: &str, request: &SyncRequest, now: u64) -> Option<SyncReply> {
        let (now, serial) = (cap(now), cap(request.serial));
        let is_overtaken = request.counters.iter().any(|asked| {
            self.counter(&asked.key).is_some_and(|it| it.last_serial(instance, asked, now) > serial)
        });
        if is_overtaken {
            return None;
        }
        self.expire(now);
        self.head.note(request.presence, now);
        let mut reply = SyncReply { now, resume_at: self.head.resume_at, ..SyncReply::default() };
        for asked in &request.counters {
            let leased = self.change(&asked.key, |it| it.lease(instance, serial, asked, now));
            reply.counters.push(leased);
        }
        for asked in &request.turns {
            let granted = self.change(&asked.key, |it| it.turns.grant(asked, reply.resume_at, now));
            reply.turns.push(granted);
        }
        for write in &request.facts {
            reply.facts.push(self.facts.write(write, &mut self.head.latest, now));
        }
        if let Some(cursor) = request.cursor {
            reply.news = self.news_since(cursor);
        }
        Some(reply)
    }

    pub fn news_since(&self, cursor: Cursor) -> News {
        self.facts.news(self.head.start_of(cursor), self.head.latest)
    }

    pub fn counter(&self, key: &str) -> Option<&Counter> {
        self.counters.get(key)
    }

    pub fn insert_counter(&mut self, key: &str, counter: Counter) {
        self.change(key, |slot| *slot = counter);
    }

    fn change<T>(&mut self, key: &str, change: impl FnOnce(&mut Counter) -> T) -> T {
        let counter = self.counters.entry(key.to_owned()).or_default();
        self.expiry.remove(&(counter.expires(), key.to_owned()));
        let result = change(counter);
        self.expiry.insert((counter.expires(), key.to_owned()));
        result
    }

    fn expire(&mut self, now: u64) {
        while self.expiry.first().is_some_and(|(expires, _)| *expires <= now) {
            if let Some((_, key)) = self.expiry.pop_first() {
                self.counters.remove(&key);
            }
        }
        self.facts.expire(now);
    }
}

impl Head {
    /// The position after which an instance with this cursor has yet to read.
    pub fn start_of(&self, cursor: Cursor) -> u64 {
        let is_valid = cursor.made == self.latest.made && cursor.position <= self.latest.position;
        if is_valid { cursor.position } else { 0 }
    }

    fn note(&mut self, presence: Presence, now: u64) {
        if presence == Presence::Unnoted {
            return;
        }
        if self.latest.made == 0 {
            self.latest.made = now;
        }
        // A time ahead of now is from before the clock was set back.
        if now >= after(self.heard, MAX_SILENCE) || now < self.silence_ended {
            self.silence_ended = now;
        }
        self.heard = now;
        self.resume_at = self.resume_at.min(after(now, SETTLE_TIME));
        let settled = after(self.silence_ended, SETTLE_TIME);
        if presence == Presence::Returning && now < settled && self.resume_at <= now {
            self.resume_at = settled;
        }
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
