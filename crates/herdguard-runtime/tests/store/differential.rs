//! The Redis script and the Rust ledger give the same reply to any sequence of exchanges.

use std::time::Duration;

use herdguard_core::sync::{
    BreakerRequest, Claim, FleetRequest, Notice, NoticeKind, ProbeRequest, QuotaRequest,
    RateRequest, SharedOutage, SlotsRequest, SyncReply, SyncRequest,
};

use crate::world::{MS, SECOND, World};

#[tokio::test]
async fn the_script_agrees_with_the_ledger() {
    let (memory, redis) = (World::memory().await, World::redis().await);
    for seed in 1..=4 {
        let mut dice = Dice(seed);
        let mut last = vec![SyncReply::default(); 5];
        for step in 0..2000 {
            let now = match dice.below(400) {
                0 => memory.now() - dice.below(10 * SECOND),
                1 => memory.now() + 61 * SECOND,
                2..12 => memory.now() + dice.below(4 * SECOND),
                _ => memory.now() + 1 + dice.below(90 * MS),
            };
            let forget = dice.one_in(150);
            for world in [&memory, &redis] {
                world.set(now);
                if forget {
                    world.forget();
                }
            }
            let who = dice.below(5) as usize;
            let (name, ask) = (format!("guard-{who}"), dice.ask(step, now, &last[who]));
            let expected = memory.sync(&name, "api", &ask).await;
            let got = redis.sync(&name, "api", &ask).await;
            assert_eq!(got, expected, "seed {seed}, step {step}: {ask:#?}");
            if let Some(reply) = got.ok().filter(|_| !dice.one_in(10)) {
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
        SyncRequest {
            serial: if self.one_in(30) { step.saturating_sub(20) } else { step },
            leaving: self.one_in(40),
            pause: last.pause,
            set_pause: self.one_in(30).then(|| self.one_in(2)),
            quotas: self.some(|dice, id| dice.quota(id, now, last)),
            claims: self.some(|dice, name| Claim { name, hold: dice.span(SECOND) }),
            bursts: Vec::new(),
            fleet: (!self.one_in(20)).then(|| self.fleet(now, last)),
        }
    }

    fn quota(&mut self, id: String, now: u64, last: &SyncReply) -> QuotaRequest {
        let period = 20 * SECOND;
        let start = now / period * period + if self.one_in(20) { period / 2 } else { 0 };
        QuotaRequest {
            seen: last.quotas.get(id.len()).copied().flatten().map(|reply| reply.counter),
            id,
            start,
            end: start + period,
            seen_at: if self.one_in(30) { now } else { 0 },
            fresh: self.one_in(10),
            seen_by: self.small(5),
            taken: self.below(60),
            held: self.below(20),
            set_used: self.one_in(40).then(|| self.below(200)),
            provider_used: self.one_in(20).then(|| self.below(300)),
            ceiling: (!self.one_in(5)).then(|| self.below(600)),
            want: self.below(30),
            least: self.below(8),
        }
    }

    fn fleet(&mut self, now: u64, last: &SyncReply) -> FleetRequest {
        FleetRequest {
            was_down: self.one_in(60),
            rates: self.some(|dice, id| RateRequest {
                id,
                spacing: dice.span(30 * MS),
                next_free: if dice.one_in(20) { now + dice.below(SECOND) } else { 0 },
                want: dice.below(12),
                look_back: dice.span(100 * MS),
                horizon: dice.span(200 * MS),
            }),
            slots: self.some(|dice, id| {
                let (limit, need) = (if id.is_empty() { 12 } else { 2 }, dice.small(7));
                let holding = if dice.one_in(2) { 0 } else { dice.small(limit.into()) };
                SlotsRequest { id, limit, holding, need, want: need + dice.small(3) }
            }),
            breakers: self.some(|dice, route| dice.breaker(route, now)),
            notices: self.some(|dice, route| {
                let kinds = [NoticeKind::Release, NoticeKind::Pause { then_test: true }];
                let kind = kinds[dice.below(2) as usize];
                Notice { route, kind, key: dice.below(u64::MAX), until: now }
            }),
            cursor: last.fleet.as_ref().map(|fleet| fleet.cursor.clone()).unwrap_or_default(),
        }
    }

    fn breaker(&mut self, route: String, now: u64) -> BreakerRequest {
        let outage = SharedOutage { since: now - self.below(SECOND), probe_at: now + 99 * MS };
        let probe = ProbeRequest { interval: self.span(SECOND), lapse: self.span(9 * SECOND) };
        BreakerRequest {
            route,
            successes: if self.one_in(2) { 0 } else { self.small(90) },
            failures: self.small(9),
            trailing: self.small(4),
            recovered: self.one_in(40),
            opened: self.one_in(15).then_some(outage),
            is_open: self.one_in(2),
            probing: !self.one_in(4),
            probe: self.one_in(2).then_some(probe),
        }
    }
}
