//! What an exchange costs Redis as the fleet grows. `--nocapture` shows the figures.

use std::sync::Arc;
use std::time::Duration;

use herdguard_core::sync::{
    BreakerRequest, FleetRequest, QuotaRequest, RateRequest, SlotsRequest, SyncRequest,
};
use herdguard_runtime::store::{RedisStore, Store};

use crate::server::Server;
use crate::world::{START, lease, redis_store};

const EXCHANGES: u64 = 1000;

fn idle(_: u64) -> SyncRequest {
    SyncRequest { fleet: Some(FleetRequest::default()), ..SyncRequest::default() }
}

fn busy(step: u64) -> SyncRequest {
    let (spacing, horizon) = (Duration::from_micros(10), Duration::from_secs(1));
    let fleet = FleetRequest {
        rates: vec![RateRequest { spacing, horizon, want: 5, ..RateRequest::default() }],
        slots: vec![SlotsRequest { limit: 256, need: 3, want: 4, ..SlotsRequest::default() }],
        breakers: vec![BreakerRequest { successes: 9, failures: 1, ..BreakerRequest::default() }],
        ..FleetRequest::default()
    };
    let quotas = vec![QuotaRequest { ceiling: None, ..lease(step, 0, 10) }];
    SyncRequest { serial: step, quotas, fleet: Some(fleet), ..SyncRequest::default() }
}

/// The commands that the script runs in one exchange.
async fn measure(
    server: &Server,
    store: &RedisStore,
    members: u64,
    ask: fn(u64) -> SyncRequest,
) -> u64 {
    server.run::<()>("FLUSHALL");
    for step in 0..members + EXCHANGES {
        if step == members {
            server.run::<()>("CONFIG RESETSTAT");
        }
        store.handle(&format!("{:032}", step % members)).sync("api", &ask(step)).await.unwrap();
    }
    let stats: redis::InfoDict = server.run("INFO");
    let script: String =
        server.run::<redis::InfoDict>("INFO commandstats").get("cmdstat_evalsha").unwrap();
    let commands = stats.get::<u64>("total_commands_processed").unwrap() / EXCHANGES;
    println!("{members} members: {commands} commands an exchange; {script}");
    commands
}

#[tokio::test]
async fn a_thousand_members_take_no_more_commands_than_ten() {
    let server = Server::start("");
    // With time standing still, nobody dies however slowly the test runs.
    let store = redis_store(&server).await.with_clock(Arc::new(|| START));
    for (name, ask) in [("idle", idle as fn(u64) -> SyncRequest), ("busy", busy)] {
        println!("{name}");
        let few = measure(&server, &store, 10, ask).await;
        // Only the large fleet has a line for slots to keep.
        assert!(measure(&server, &store, 1000, ask).await <= few + 6);
    }
}
