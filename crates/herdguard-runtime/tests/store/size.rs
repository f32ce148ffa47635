//! Every store holds 100,000 live keys in a space, and forgets those that are idle.

use herdguard_core::sync::{CounterRequest, FactWrite, SyncRequest, When};

use crate::world::{SECOND, START, World, lease, on_each, with};

const KEYS: u64 = 100_000;
const BATCH: u64 = 250;

on_each!([memory, sqlite, redis][keys_are_kept_until_they_are_idle]);

fn counter(key: u64, taken: u64, end: u64) -> CounterRequest {
    let ask = with(lease(taken, 0, 0), |it| (it.end, it.is_last) = (end, true));
    CounterRequest { key: format!("job/{key}"), lasts: Default::default(), ..ask }
}

async fn keys_are_kept_until_they_are_idle(world: World) {
    let (first_end, later_end) = (START + 60 * SECOND, START + 600 * SECOND);
    let fact = |key| FactWrite::new(format!("job/{key}"), "paused", first_end, When::ALWAYS);
    for first in (0..KEYS / 2).step_by(BATCH as usize) {
        let counters = (first..first + BATCH).map(|key| counter(key, key + 1, first_end)).collect();
        let facts = (first..first + BATCH).map(fact).collect();
        world.ask("a", SyncRequest { counters, facts, ..SyncRequest::default() }).await;
    }
    assert_eq!(world.keys_kept(KEYS / 2), KEYS);
    for key in [0, 777, KEYS / 2 - 1] {
        assert_eq!(world.counter("b", counter(key, 0, later_end)).await.used(), key + 1);
    }

    world.set(first_end);
    for _ in 0..KEYS / BATCH / 2 {
        let facts = vec![FactWrite::read("none"); BATCH as usize];
        let facts =
            facts.into_iter().enumerate().map(|(n, it)| FactWrite { key: n.to_string(), ..it });
        world.ask("a", SyncRequest { facts: facts.collect(), ..SyncRequest::default() }).await;
    }
    assert_eq!(world.keys_kept(KEYS / 2), 3);
    assert_eq!(world.counter("b", counter(777, 0, later_end)).await.used(), 778);
    assert_eq!(world.counter("b", counter(778, 0, later_end)).await.used(), 0);
}
