//! The facts of a space, and the order in which they became news.

use std::collections::{BTreeMap, BTreeSet};

use super::{add, after, cap};
use crate::sync::{Cursor, Fact, FactWrite, NEWS_PAGE, News, When, Written};

#[derive(Debug, Clone, Default)]
pub struct Facts {
    records: BTreeMap<String, Record>,
    by_position: BTreeMap<u64, String>,
    by_expiry: BTreeSet<(u64, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub fact: Fact,
    pub written_at: u64,
    /// Its place in the news, if it is news.
    pub position: Option<u64>,
}

impl Record {
    fn yields_to(&self, when: When, now: u64) -> bool {
        match when {
            // A time ahead of now is from before the clock was set back.
            When::OlderThan(age) => !(self.written_at..after(self.written_at, age)).contains(&now),
            When::Below(version) => self.fact.version < cap(version),
        }
    }
}

impl Facts {
    pub fn get(&self, key: &str) -> Option<&Record> {
        self.records.get(key)
    }

    pub fn insert(&mut self, record: Record) {
        let key = record.fact.key.clone();
        self.remove(&key);
        self.by_position.extend(record.position.map(|position| (position, key.clone())));
        self.by_expiry.insert((record.fact.until, key.clone()));
        self.records.insert(key, record);
    }

    fn remove(&mut self, key: &str) {
        if let Some(Record { fact, position, .. }) = self.records.remove(key) {
            self.by_position.remove(&position.unwrap_or(0));
            self.by_expiry.remove(&(fact.until, fact.key));
        }
    }

    pub(super) fn expire(&mut self, now: u64) {
        while let Some((_, key)) = self.by_expiry.first().filter(|(until, _)| *until <= now) {
            self.remove(&key.clone());
        }
    }

    pub(super) fn write(&mut self, write: &FactWrite, latest: &mut Cursor, now: u64) -> Written {
        let FactWrite { key, value, until, when, is_news } = write.clone();
        let standing = self.records.get(&key);
        if let Some(record) = standing.filter(|record| !record.yields_to(when, now)) {
            return Written { won: false, fact: Some(record.fact.clone()) };
        }
        if until <= now {
            self.remove(&key);
            return Written { won: true, fact: None };
        }
        let (written_at, version) = match when {
            When::OlderThan(_) => (now, standing.map_or(0, |it| add(it.fact.version, 1)).max(now)),
            When::Below(version) => (cap(version), cap(version)),
        };
        if is_news {
            let made = if latest.made == 0 { now } else { latest.made };
            *latest = Cursor { made, position: now.max(add(latest.position, 1)) };
        }
        let fact = Fact { key, value, until: cap(until), version };
        let position = is_news.then_some(latest.position);
        self.insert(Record { fact: fact.clone(), written_at, position });
        Written { won: true, fact: Some(fact) }
    }

    pub(super) fn news(&self, after: u64, latest: Cursor) -> News {
        let page = self.by_position.range(after.saturating_add(1)..).take(NEWS_PAGE);
        let facts: Vec<_> =
            page.filter_map(|(&at, key)| Some((at, self.get(key)?.fact.clone()))).collect();
        let has_more = facts.len() == NEWS_PAGE;
        let position = facts.last().filter(|_| has_more).map_or(latest.position, |&(at, _)| at);
        News { after, cursor: Cursor { position, ..latest }, facts, has_more }
    }
}
