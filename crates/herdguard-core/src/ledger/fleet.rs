//! The part of a ledger that only matters between instances. All of it may be lost.

use std::collections::BTreeMap;

use super::breaker::Breaker;
use super::notices::Notices;
use super::slots::Slots;
use super::{Member, after, count, rate};
use crate::exchange::{FleetAsk, FleetReply, SETTLE, SILENCE};

#[derive(Debug, Clone, Default)]
pub struct Fleet {
    heard: Option<u64>,
    made: u64,
    silence_ended: u64,
    resume_at: u64,
    next_free: BTreeMap<String, u64>,
    slots: BTreeMap<String, Slots>,
    breakers: BTreeMap<String, Breaker>,
    notices: Notices,
}

impl Fleet {
    pub fn hear(&mut self, now: u64) {
        match self.heard.replace(now) {
            None => (self.made, self.silence_ended) = (now, now),
            Some(last) if now >= after(last, SILENCE) => self.silence_ended = now,
            Some(_) => {}
        }
        // These bite only after the clock has been set back.
        self.silence_ended = self.silence_ended.min(now);
        self.resume_at = self.resume_at.min(after(now, SETTLE));
    }

    pub fn apply(
        &mut self,
        instance: &str,
        ask: &FleetAsk,
        members: &BTreeMap<String, Member>,
        now: u64,
    ) -> FleetReply {
        let settled = after(self.silence_ended, SETTLE);
        if ask.was_down && now < settled && self.resume_at <= now {
            self.resume_at = settled;
        }
        let rates = ask.rates.iter().map(|ask| {
            rate::apply(self.next_free.entry(ask.id.clone()).or_default(), ask, self.resume_at, now)
        });
        let slots = (ask.slots.iter())
            .map(|ask| self.slots.entry(ask.id.clone()).or_default().apply(instance, ask, now));
        let breakers = ask.breakers.iter().map(|ask| {
            self.breakers.entry(ask.route.clone()).or_default().apply(instance, ask, members, now)
        });
        self.notices.post(instance, &ask.notices);
        let (notices, cursor) = self.notices.read(instance, &ask.cursor, self.made);
        FleetReply {
            size: count(members.len()),
            rank: count(members.keys().take_while(|id| id.as_str() < instance).count()),
            resume_at: self.resume_at,
            rates: rates.collect(),
            slots: slots.collect(),
            breakers: breakers.collect(),
            notices,
            cursor: cursor.to_string(),
        }
    }

    pub fn release(&mut self, instance: &str) {
        self.slots.values_mut().for_each(|slots| slots.release(instance));
    }
}
