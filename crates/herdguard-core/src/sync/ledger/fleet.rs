//! The part of a ledger that only matters between instances. All of it may be lost.

use std::collections::BTreeMap;

use super::breaker::Breaker;
use super::notices::Notices;
use super::slots::Slots;
use super::{Member, after, count, rate};
use crate::sync::{FleetReply, FleetRequest, MAX_SILENCE, SETTLE_TIME};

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
            Some(last) if now >= after(last, MAX_SILENCE) => self.silence_ended = now,
            Some(_) => {}
        }
        // These bite only after the clock has been set back.
        self.silence_ended = self.silence_ended.min(now);
        self.resume_at = self.resume_at.min(after(now, SETTLE_TIME));
    }

    pub fn apply(
        &mut self,
        instance: &str,
        request: &FleetRequest,
        members: &BTreeMap<String, Member>,
        now: u64,
    ) -> FleetReply {
        let settled = after(self.silence_ended, SETTLE_TIME);
        if request.was_down && now < settled && self.resume_at <= now {
            self.resume_at = settled;
        }
        let rates = request.rates.iter().map(|request| {
            rate::apply(
                self.next_free.entry(request.id.clone()).or_default(),
                request,
                self.resume_at,
                now,
            )
        });
        let slots = (request.slots.iter()).map(|request| {
            self.slots.entry(request.id.clone()).or_default().apply(instance, request, now)
        });
        let breakers = request.breakers.iter().map(|request| {
            self.breakers
                .entry(request.route.clone())
                .or_default()
                .apply(instance, request, members, now)
        });
        self.notices.post(instance, &request.notices);
        let (notices, cursor) = self.notices.read(instance, &request.cursor, self.made);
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
