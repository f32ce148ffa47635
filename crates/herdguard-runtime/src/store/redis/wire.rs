//! An exchange as the script reads and answers it.
//!
//! What is absent travels as `false`, since Lua takes JSON's `null` for true.

use herdguard_core::exchange::{
    Ask, BreakerAsk, BreakerReply, Counter, FleetAsk, FleetReply, ManualPause, Notice, NoticeKind,
    QuotaAsk, QuotaReply, RateAsk, RateReply, Reply, SharedOutage, SlotsAsk,
};
use herdguard_core::ledger::{
    Cursor, LARGEST, NOTICES_KEPT, cap, micros, spacing_nanos, span_micros,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The figures and the notices.
pub type Answer = (Vec<u64>, Vec<Vec<u8>>);

/// The ask, and then its notices.
pub fn arguments(instance: &str, ask: &Ask, now: Option<u64>) -> Vec<String> {
    let encoded = json!({
        "instance": instance,
        "now": or_false(now),
        "serial": cap(ask.serial),
        "leaving": ask.leaving,
        "paused": u8::from(ask.pause.paused),
        "pause_version": cap(ask.pause.version),
        "set_pause": or_false(ask.set_pause.map(u8::from)),
        "quotas": list(&ask.quotas, quota),
        "claims": list(&ask.claims, |claim| json!({"name": claim.name, "hold": micros(claim.hold)})),
        "fleet": or_false(ask.fleet.as_ref().map(fleet)),
    });
    let notices = ask.fleet.as_ref().map_or(&[][..], |fleet| &fleet.notices);
    let kept = notices.iter().skip(notices.len().saturating_sub(NOTICES_KEPT));
    let entries = kept.map(|notice| json!(Entry::new(instance, notice)));
    [encoded].into_iter().chain(entries).map(|value| value.to_string()).collect()
}

fn or_false(value: Option<impl Into<Value>>) -> Value {
    value.map_or(Value::Bool(false), Into::into)
}

fn list<T>(items: &[T], encode: impl Fn(&T) -> Value) -> Value {
    items.iter().map(encode).collect()
}

fn quota(ask: &QuotaAsk) -> Value {
    let seen = ask.seen.map(|seen| {
        json!({
            "generation": cap(seen.generation),
            "reserved": cap(seen.reserved),
            "drift": cap(seen.drift),
            "since": cap(seen.since),
        })
    });
    json!({
        "id": ask.id,
        "start": cap(ask.start),
        "ends": cap(ask.end),
        "seen": or_false(seen),
        "seen_at": cap(ask.seen_at),
        "fresh": ask.fresh,
        "seen_by": ask.seen_by,
        "taken": cap(ask.taken),
        "held": cap(ask.held),
        "set_used": or_false(ask.set_used.map(cap)),
        "provider_used": or_false(ask.provider_used.map(cap)),
        "ceiling": ask.ceiling.map_or(LARGEST, cap),
        "want": cap(ask.want),
        "least": cap(ask.least),
    })
}

fn fleet(ask: &FleetAsk) -> Value {
    let cursor = Cursor::parse(&ask.cursor);
    json!({
        "was_down": ask.was_down,
        "rates": list(&ask.rates, rate),
        "slots": list(&ask.slots, slots),
        "breakers": list(&ask.breakers, breaker),
        "posted": ask.notices.len(),
        "made": cap(cursor.made),
        "read": cap(cursor.read),
    })
}

fn rate(ask: &RateAsk) -> Value {
    json!({
        "id": ask.id,
        "spacing_ns": spacing_nanos(ask.spacing),
        "next_free": cap(ask.next_free),
        "want": cap(ask.want),
        "look_back": span_micros(ask.look_back),
        "horizon": span_micros(ask.horizon),
    })
}

fn slots(ask: &SlotsAsk) -> Value {
    let SlotsAsk { id, limit, holding, need, want } = ask;
    json!({"id": id, "limit": limit, "holding": holding, "need": need, "want": want})
}

fn breaker(ask: &BreakerAsk) -> Value {
    let opened = ask.opened.map(|it| json!({"since": cap(it.since), "probe_at": cap(it.probe_at)}));
    let probe =
        ask.probe.map(|it| json!({"interval": micros(it.interval), "lapse": micros(it.lapse)}));
    json!({
        "route": ask.route,
        "successes": ask.successes,
        "failures": ask.failures,
        "trailing": ask.trailing,
        "well": ask.well,
        "opened": or_false(opened),
        "is_open": ask.is_open,
        "probing": ask.probing,
        "probe": or_false(probe),
    })
}

/// `None` if the answer does not fit the ask.
pub fn reply(instance: &str, ask: &Ask, (figures, entries): Answer) -> Option<Reply> {
    let mut figures = Figures(figures.into_iter());
    Some(Reply {
        now: figures.next()?,
        pause: ManualPause { paused: figures.flag()?, version: figures.next()? },
        quotas: figures.each(&ask.quotas, Figures::quota)?,
        claims: figures.each(&ask.claims, Figures::flag)?,
        meters: Vec::new(),
        fleet: match &ask.fleet {
            Some(ask) => Some(figures.fleet(ask, notices(instance, &entries))?),
            None => None,
        },
    })
}

/// An entry that cannot be read is passed over, so that a later version can add kinds.
fn notices(instance: &str, entries: &[Vec<u8>]) -> Vec<Notice> {
    let entries = entries.iter().filter_map(|entry| serde_json::from_slice::<Entry>(entry).ok());
    entries.filter(|entry| entry.from != instance).map(Entry::into_notice).collect()
}

/// Fields are read in the order that they are written in here, which is the script's.
struct Figures(std::vec::IntoIter<u64>);

impl Figures {
    fn next(&mut self) -> Option<u64> {
        self.0.next()
    }

    fn small(&mut self) -> Option<u32> {
        self.next()?.try_into().ok()
    }

    fn flag(&mut self) -> Option<bool> {
        Some(self.next()? != 0)
    }

    fn each<A, R>(&mut self, asks: &[A], read: fn(&mut Self) -> Option<R>) -> Option<Vec<R>> {
        asks.iter().map(|_| read(self)).collect()
    }

    fn quota(&mut self) -> Option<Option<QuotaReply>> {
        if !self.flag()? {
            return Some(None);
        }
        Some(Some(QuotaReply {
            granted: self.next()?,
            counter: Counter {
                generation: self.next()?,
                reserved: self.next()?,
                drift: self.next()?,
                since: self.next()?,
            },
            held: self.next()?,
            restoring: self.flag()?,
        }))
    }

    fn fleet(&mut self, ask: &FleetAsk, notices: Vec<Notice>) -> Option<FleetReply> {
        Some(FleetReply {
            rates: self.each(&ask.rates, Self::rate)?,
            breakers: self.each(&ask.breakers, Self::breaker)?,
            slots: self.each(&ask.slots, Self::small)?,
            size: self.small()?,
            rank: self.small()?,
            resume_at: self.next()?,
            cursor: Cursor { made: self.next()?, read: self.next()? }.to_string(),
            notices,
        })
    }

    fn rate(&mut self) -> Option<RateReply> {
        Some(RateReply { first: self.next()?, granted: self.next()?, next_free: self.next()? })
    }

    fn breaker(&mut self) -> Option<BreakerReply> {
        let (run, failure_rate) = (self.small()?, self.small()?);
        let mut reply = BreakerReply { run, failure_rate, ..BreakerReply::default() };
        if self.flag()? {
            reply.outage = Some(SharedOutage { since: self.next()?, probe_at: self.next()? });
            reply.probe_granted = self.flag()?;
        }
        Some(reply)
    }
}

/// A notice as it is stored.
#[derive(Serialize, Deserialize)]
struct Entry {
    from: String,
    route: String,
    #[serde(with = "Kind")]
    kind: NoticeKind,
    key: u64,
    until: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NoticeKind", rename_all = "lowercase")]
enum Kind {
    Hold { failures: u32, doublings: u8 },
    Release,
    Pause { then_test: bool },
}

impl Entry {
    fn new(from: &str, notice: &Notice) -> Self {
        let Notice { route, kind, key, until } = notice.clone();
        Self { from: from.to_owned(), route, kind, key, until }
    }

    fn into_notice(self) -> Notice {
        let Self { route, kind, key, until, .. } = self;
        Notice { route, kind, key, until }
    }
}
