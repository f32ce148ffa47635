//! What an exchange costs Redis as the fleet and the space grow. `--nocapture` shows the figures.

use std::sync::Arc;
use std::time::Duration;

use herdguard_core::sync::{CounterRequest, Cursor, Presence, SyncRequest, TurnsRequest};
use herdguard_runtime::store::{RedisStore, Store};

use crate::server::Server;
use crate::world::{START, borrow, lease, redis_store};

const EXCHANGES: u64 = 1000;

fn busy(step: u64, key: u64) -> SyncRequest {
    let (spacing, horizon) = (Duration::from_micros(10), Duration::from_secs(1));
    SyncRequest {
        serial: step,
        presence: Presence::Steady,
        counters: vec![
            CounterRequest { key: "slots".into(), is_ranked: true, ..borrow(1, 0) },
            CounterRequest { key: key.to_string(), ceiling: None, ..lease(step, 0, 10) },
        ],
        turns: vec![TurnsRequest { spacing, horizon, want: 5, ..TurnsRequest::default() }],
        facts: Vec::new(),
        cursor: Some(Cursor::default()),
    }
}

/// The commands that the script runs in one exchange.
async fn measure(server: &Server, store: &RedisStore, members: u64, keys: u64) -> u64 {
    server.run::<()>("FLUSHALL");
    for step in 0..2 * EXCHANGES {
        if step == EXCHANGES {
            server.run::<()>("CONFIG RESETSTAT");
        }
        let member = store.handle(&format!("{:016}", step % members));
        member.sync("api", &busy(step, step % keys)).await.unwrap();
    }
    let stats: redis::InfoDict = server.run("INFO");
    let script: String =
        server.run::<redis::InfoDict>("INFO commandstats").get("cmdstat_evalsha").unwrap();
    let commands = stats.get::<u64>("total_commands_processed").unwrap() / EXCHANGES;
    println!("{members} members, {keys} keys: {commands} commands an exchange; {script}");
    commands
}

#[tokio::test]
async fn a_thousand_members_or_keys_take_no_more_commands_than_ten() {
    let server = Server::start("");
    // With time standing still, nobody dies however slowly the test runs.
    let store = redis_store(&server).await.with_clock(Arc::new(|| START));
    let few = measure(&server, &store, 10, 1).await;
    assert!(measure(&server, &store, 1000, 1).await <= few);
    assert!(measure(&server, &store, 10, 1000).await <= few);
}
