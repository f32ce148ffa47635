//! All three stores give the same reply to any sequence of exchanges.

use std::time::Duration;

use herdguard_core::sync::{
    Count, CounterRequest, Cursor, FactWrite, Presence, Seen, Spending, SyncReply, SyncRequest,
    TurnsRequest, When,
};

use crate::world::{MS, SECOND, World};

#[tokio::test]
async fn sqlite_and_the_script_agree_with_the_ledger() {
    let worlds = [World::memory().await, World::sqlite().await, World::redis().await];
    for seed in 1..=3 {
        let (mut dice, space) = (Dice(seed), seed.to_string());
        let mut last = vec![SyncReply::default(); 5];
        for step in 0..1000 {
            let now = worlds[0].now()
                + match dice.below(400) {
                    0 => 61 * SECOND,
                    1..12 => dice.below(4 * SECOND),
                    _ => dice.below(90 * MS),
                };
            let who = dice.below(5) as usize;
            let (name, ask) = (format!("guard-{who}"), dice.ask(step, now, &last[who]));
            let mut replies = Vec::new();
            for world in &worlds {
                world.set(now);
                replies.push(world.sync(&name, &space, &ask).await);
            }
            for reply in &replies[1..] {
                assert_eq!(*reply, replies[0], "seed {seed}, step {step}: {ask:#?}");
            }
            if let Some(reply) = replies.remove(0).ok().filter(|_| !dice.one_in(10)) {
                last[who] = reply;
            }
        }
    }
}

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }

    fn small(&mut self, bound: u64) -> u32 {
        self.below(bound) as u32
    }

    fn one_in(&mut self, chances: u64) -> bool {
        self.below(chances) == 0
    }

    fn span(&mut self, micros: u64) -> Duration {
        Duration::from_nanos(self.below(micros * 1000))
    }

    fn some<T>(&mut self, mut make: impl FnMut(&mut Self, String) -> T) -> Vec<T> {
        (0..self.below(3)).map(|index| make(self, "x".repeat(index as usize))).collect()
    }

    fn ask(&mut self, step: u64, now: u64, last: &SyncReply) -> SyncRequest {
        let mut counters = self.some(|dice, key| dice.counter(key));
        counters.extend(self.some(|dice, key| {
            let spending = Some(dice.spending(now, last));
            CounterRequest { spending, is_ranked: false, ..dice.counter(key) }
        }));
        counters.extend(self.one_in(2).then(|| CounterRequest {
            is_ranked: true,
            lasts: Duration::from_secs(2),
            ..self.counter("members".into())
        }));
        let presences = [Presence::Unnoted, Presence::Returning];
        let stale = Cursor { position: self.below(2 * now), ..last.news.cursor };
        SyncRequest {
            serial: if self.one_in(30) { step.saturating_sub(20) } else { step },
            presence: *presences.get(self.below(40) as usize).unwrap_or(&Presence::Steady),
            counters,
            turns: self.some(|dice, key| dice.turns(key, now)),
            facts: self.some(|dice, _| dice.fact(now)),
            cursor: (!self.one_in(9))
                .then(|| if self.one_in(20) { stale } else { last.news.cursor }),
        }
    }

    fn counter(&mut self, key: String) -> CounterRequest {
        CounterRequest {
            key,
            spending: None,
            held: self.below(3) * self.below(10),
            want: self.below(2) * self.below(30),
            least: self.below(8),
            ceiling: (!self.one_in(5)).then(|| self.below(600)),
            need: self.below(2) * self.below(30),
            lasts: if self.one_in(10) { Duration::ZERO } else { self.span(3 * SECOND) },
            is_ranked: false,
        }
    }

    fn spending(&mut self, now: u64, last: &SyncReply) -> Spending {
        let period = 20 * SECOND;
        let start = now / period * period + if self.one_in(20) { period / 2 } else { 0 };
        let mut counts = last.counters.iter().flatten().map(|reply| reply.count);
        let seen = counts.find(|count| count.generation > 0).map(|count| {
            let version = if self.one_in(30) { now } else { count.version };
            Seen { count: Count { version, ..count }, taken: self.below(60), by: self.small(5) }
        });
        Spending {
            start,
            end: start + period,
            seen,
            first_asked: start + self.below(2) * period / 2,
            taken: self.below(60),
            set_used: self.one_in(40).then(|| self.below(200)),
            provider_used: self.one_in(20).then(|| self.below(300)),
            is_last: self.one_in(20),
        }
    }

    fn turns(&mut self, key: String, now: u64) -> TurnsRequest {
        TurnsRequest {
            key,
            spacing: self.span(30 * MS),
            next_free: if self.one_in(20) { now + self.below(SECOND) } else { 0 },
            want: self.below(12),
            look_back: self.span(100 * MS),
            horizon: self.span(200 * MS),
            share: self.below(12),
        }
    }

    fn fact(&mut self, now: u64) -> FactWrite {
        let when = match self.below(4) {
            0 => When::Below(now - SECOND + self.below(2 * SECOND)),
            1 => When::ALWAYS,
            _ => When::OlderThan(self.span(SECOND)),
        };
        let (key, value) = (self.below(12).to_string(), self.below(1000).to_string());
        let until = now - SECOND + self.below(9 * SECOND);
        FactWrite { is_news: !self.one_in(4), ..FactWrite::new(key, value, until, when) }
    }
}
