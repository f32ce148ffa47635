//! A sync as the script reads and answers it, and the news that it pushes.
//!
//! What is absent travels as `false`, since Lua takes JSON's `null` for true.

use herdguard_core::ledger::{cap, micros, spacing_nanos, span_micros};
use herdguard_core::sync::{
    Count, CounterReply, CounterRequest, Cursor, Fact, FactWrite, MAX_EXACT, News, Presence,
    Spending, SyncReply, SyncRequest, TurnsReply, TurnsRequest, When, Written,
};
use serde_json::{Value, json};

/// The figures and the texts.
pub type Answer = (Vec<u64>, Vec<String>);

pub struct Sender<'a> {
    pub instance: &'a str,
    pub space: &'a str,
    /// Where the news is pushed.
    pub channel: &'a str,
    /// In place of the server's clock.
    pub now: Option<u64>,
}

pub fn argument(sender: &Sender, request: &SyncRequest) -> String {
    let cursor = |it: Cursor| json!({"made": cap(it.made), "position": cap(it.position)});
    json!({
        "instance": sender.instance,
        "space": sender.space,
        "channel": sender.channel,
        "now": or_false(sender.now),
        "serial": cap(request.serial),
        "is_noted": request.presence != Presence::Unnoted,
        "is_returning": request.presence == Presence::Returning,
        "counters": request.counters.iter().map(counter).collect::<Value>(),
        "turns": request.turns.iter().map(turns).collect::<Value>(),
        "facts": request.facts.iter().map(fact).collect::<Value>(),
        "cursor": or_false(request.cursor.map(cursor)),
    })
    .to_string()
}

fn or_false(value: Option<impl Into<Value>>) -> Value {
    value.map_or(Value::Bool(false), Into::into)
}

fn counter(request: &CounterRequest) -> Value {
    let most = request.spending.as_ref().map_or(MAX_EXACT, |spending| spending.taken);
    json!({
        "spending": or_false(request.spending.as_ref().map(spending)),
        "held": cap(request.held.min(most)),
        "want": cap(request.want),
        "least": cap(request.least),
        "ceiling": request.ceiling.map_or(MAX_EXACT, cap),
        "need": cap(request.need),
        "lasts": micros(request.lasts),
        "is_ranked": request.is_ranked,
    })
}

fn spending(spending: &Spending) -> Value {
    let seen = spending.seen.map(|seen| {
        json!({
            "generation": cap(seen.count.generation),
            "version": cap(seen.count.version),
            "reserved": cap(seen.count.reserved),
            "drift": cap(seen.count.drift),
            "since": cap(seen.count.since),
            "taken": cap(seen.taken),
            "by": seen.by,
        })
    });
    json!({
        "start": cap(spending.start),
        "ends": cap(spending.end),
        "seen": or_false(seen),
        "first_asked": cap(spending.first_asked),
        "taken": cap(spending.taken),
        "set_used": or_false(spending.set_used.map(cap)),
        "provider_used": or_false(spending.provider_used.map(cap)),
        "is_last": spending.is_last,
    })
}

fn turns(request: &TurnsRequest) -> Value {
    json!({
        "key": request.key,
        "spacing_ns": spacing_nanos(request.spacing),
        "next_free": cap(request.next_free),
        "want": cap(request.want),
        "look_back": span_micros(request.look_back),
        "horizon": span_micros(request.horizon),
        "share": cap(request.share),
    })
}

fn fact(write: &FactWrite) -> Value {
    let (condition, figure) = match write.when {
        When::OlderThan(age) => ("older_than", micros(age)),
        When::Below(version) => ("below", cap(version)),
    };
    json!({
        "key": write.key,
        "value": write.value,
        "ends": cap(write.until),
        "is_news": write.is_news,
        condition: figure,
    })
}

/// `None` if the answer does not fit the request.
pub fn reply(request: &SyncRequest, (figures, texts): Answer) -> Option<SyncReply> {
    let mut answer = Reader { figures: figures.into_iter(), texts: texts.into_iter() };
    Some(SyncReply {
        now: answer.next()?,
        resume_at: answer.next()?,
        counters: request.counters.iter().map(|_| answer.counter()).collect::<Option<_>>()?,
        turns: request.turns.iter().map(|_| answer.turns()).collect::<Option<_>>()?,
        facts: request.facts.iter().map(|write| answer.written(write)).collect::<Option<_>>()?,
        news: if request.cursor.is_some() { answer.news()? } else { News::default() },
    })
}

/// A pushed message's space and news. Its figures are text, as Lua's JSON would round them.
pub fn pushed(message: &[u8]) -> Option<(String, News)> {
    let parts: Vec<Value> = serde_json::from_slice(message).ok()?;
    let [space, made, after, facts @ ..] = parts.as_slice() else { return None };
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let figure = |value: &Value| value.as_str()?.parse().ok();
    let facts = facts.iter().map(|fact| {
        let [position, key, value, until, version] = fact.as_array()?.as_slice() else {
            return None;
        };
        let (until, version) = (figure(until)?, figure(version)?);
        Some((figure(position)?, Fact { key: text(key)?, value: text(value)?, until, version }))
    });
    let facts: Vec<_> = facts.collect::<Option<_>>()?;
    let cursor = Cursor { made: figure(made)?, position: facts.last()?.0 };
    Some((text(space)?, News { after: figure(after)?, cursor, facts, has_more: false }))
}

/// Fields are read in the order that they are written in here, which is the script's.
struct Reader {
    figures: std::vec::IntoIter<u64>,
    texts: std::vec::IntoIter<String>,
}

impl Reader {
    fn next(&mut self) -> Option<u64> {
        self.figures.next()
    }

    fn small(&mut self) -> Option<u32> {
        self.next()?.try_into().ok()
    }

    fn flag(&mut self) -> Option<bool> {
        Some(self.next()? != 0)
    }

    fn counter(&mut self) -> Option<Option<CounterReply>> {
        if !self.flag()? {
            return Some(None);
        }
        Some(Some(CounterReply {
            granted: self.next()?,
            held: self.next()?,
            borrowed: self.next()?,
            others: self.small()?,
            others_short: self.small()?,
            rank: self.small()?,
            count: Count {
                generation: self.next()?,
                version: self.next()?,
                reserved: self.next()?,
                drift: self.next()?,
                since: self.next()?,
            },
            restoring: self.flag()?,
        }))
    }

    fn turns(&mut self) -> Option<TurnsReply> {
        Some(TurnsReply { first: self.next()?, granted: self.next()?, next_free: self.next()? })
    }

    fn fact(&mut self, key: String) -> Option<Fact> {
        Some(Fact { key, until: self.next()?, version: self.next()?, value: self.texts.next()? })
    }

    fn written(&mut self, write: &FactWrite) -> Option<Written> {
        let won = self.flag()?;
        let fact = if self.flag()? { Some(self.fact(write.key.clone())?) } else { None };
        Some(Written { won, fact })
    }

    fn news(&mut self) -> Option<News> {
        let after = self.next()?;
        let cursor = Cursor { made: self.next()?, position: self.next()? };
        let mut news = News { after, cursor, has_more: self.flag()?, facts: Vec::new() };
        while let Some(position) = self.next() {
            let key = self.texts.next()?;
            news.facts.push((position, self.fact(key)?));
        }
        Some(news)
    }
}
