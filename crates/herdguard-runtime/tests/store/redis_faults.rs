//! Redis behind TLS and passwords, damaged, restarted, frozen and failed over.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use herdguard_core::sync::{
    CounterReply, CounterRequest, Cursor, FactWrite, Presence, Seen, SyncRequest, TurnsRequest,
    When,
};
use herdguard_runtime::store::StoreError::{Refused, Unavailable};
use herdguard_runtime::store::{Store, StoreEvent, system_clock};

use crate::redis_groups::cluster_with;
use crate::server::{Server, free_port, wait_until};
use crate::world::{END, borrow, eventually, lease, open, redis_store, refusal, try_quota, with};

/// What an instance asks next, once it has spent the ten that it was granted.
fn after(reply: CounterReply) -> CounterRequest {
    with(lease(10, 0, 5), |it| it.seen = Some(Seen { count: reply.count, taken: 10, by: 1 }))
}

fn contents(server: &Server) -> BTreeMap<String, Vec<u8>> {
    let keys: Vec<String> = server.run("KEYS *");
    keys.into_iter().map(|key| (key.clone(), server.run(&format!("DUMP {key}")))).collect()
}

/// An exchange that touches every kind of key.
fn everything() -> SyncRequest {
    let slot = CounterRequest { key: "slot".into(), is_ranked: true, ..borrow(0, 1) };
    let fact = FactWrite { is_news: true, ..FactWrite::new("fact", "value", END, When::ALWAYS) };
    SyncRequest {
        presence: Presence::Steady,
        counters: vec![lease(0, 0, 10), slot],
        turns: vec![TurnsRequest { key: "rate".into(), want: 1, ..TurnsRequest::default() }],
        facts: vec![fact],
        ..SyncRequest::default()
    }
}

#[tokio::test]
async fn time_comes_from_redis_and_only_soft_state_can_be_evicted() {
    let server = Server::start("");
    let store = redis_store(&server).await;
    let before = system_clock()();
    let now = store.sync("api", &everything()).await.unwrap().now;
    assert!((before..=system_clock()()).contains(&now));
    for key in contents(&server).keys() {
        let is_soft = [":leases:", ":ranks:", ":live"].iter().any(|part| key.contains(part));
        assert_eq!(server.run::<i64>(&format!("TTL {key}")) > 0, is_soft, "{key}");
    }
}

#[tokio::test]
async fn a_short_lease_does_not_cut_short_a_long_one_of_the_same_exchange() {
    let server = Server::start("");
    let store = redis_store(&server).await;
    let standby = CounterRequest { lasts: Duration::from_secs(1200), ..borrow(50, 0) };
    let ask = SyncRequest { counters: vec![standby, lease(0, 0, 10)], ..SyncRequest::default() };
    store.sync("api", &ask).await.unwrap();
    assert!(server.run::<i64>("TTL herdguard:{api}:leases:month") >= 1200);
}

#[tokio::test]
async fn evicted_leases_leak_no_slots_and_no_ranks() {
    let server = Server::start("");
    let store = redis_store(&server).await;
    store.sync("api", &everything()).await.unwrap();
    server.run::<()>("DEL herdguard:{api}:leases:slot herdguard:{api}:leases:month");
    let reply = store.handle("b").sync("api", &everything()).await.unwrap();
    let [month, slot] = [0, 1].map(|index| reply.counters[index].unwrap());
    assert_eq!((month.count.reserved, slot.granted, slot.others, slot.rank), (20, 1, 0, 0));
}

#[tokio::test]
async fn news_is_pushed_as_a_reply_has_it_and_only_within_its_database() {
    let server = Server::start("");
    let listener = redis_store(&server).await;
    assert_eq!(listener.next_event().await, Some(StoreEvent::Pushing(true)));
    let ask = SyncRequest { cursor: Some(Cursor::default()), ..everything() };
    let other = open(&format!("{}/1", server.url()), "c").await.unwrap();
    other.sync("other", &ask).await.unwrap();
    let news = listener.handle("b").sync("api", &ask).await.unwrap().news;
    assert_eq!(listener.next_event().await, Some(StoreEvent::News { space: "api".into(), news }));
}

#[tokio::test]
async fn a_newer_or_foreign_store_is_refused_at_the_start() {
    let server = Server::start("");
    for (value, says) in [("3", "newer"), ("junk", "did not write")] {
        server.run::<()>(&format!("SET herdguard:format {value}"));
        assert!(refusal(&server.url()).await.contains(says));
    }
}

#[tokio::test]
async fn damaged_keys_are_refused_and_nothing_is_written() {
    let server = Server::start("");
    let store = redis_store(&server).await;
    let keys = ["head", "expiry", "facts", "news", "live", "quota:month", "leases:month"];
    let mut damage = keys.map(|key| format!("SET herdguard:{{api}}:{key} junk")).to_vec();
    damage.extend(
        [
            "HSET herdguard:{api}:quota:month reserved -5",
            "HDEL herdguard:{api}:quota:month reserved",
            "HSET herdguard:{api}:leases:slot b junk",
            "HSET herdguard:{api}:live rate:rate junk",
            "HSET herdguard:{api}:facts fact junk",
        ]
        .map(String::from),
    );
    for damage in damage {
        server.run::<()>("FLUSHALL");
        store.sync("api", &everything()).await.unwrap();
        server.run::<()>(&damage);
        let before = contents(&server);
        let reply = store.handle("b").sync("api", &everything()).await;
        assert!(matches!(reply, Err(Refused(_))), "{damage}: {reply:?}");
        assert_eq!(contents(&server), before, "{damage}");
    }
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_refused_and_never_shown() {
    let server = Server::start("requirepass p@ss\nuser guard on >word ~herdguard:* +@all");
    let host = server.host();
    assert!(refusal(&server.url()).await.contains("needs a password"));
    let why = refusal(&format!("redis://:s3cret@{host}")).await;
    assert!(why.contains("rejects") && !why.contains("s3cret"), "{why}");
    for url in [format!("redis://:p%40ss@{host}"), format!("redis://guard:word@{host}/3")] {
        let store = open(&url, &url).await.unwrap();
        assert_eq!(eventually(&*store, lease(0, 0, 10)).await.count.reserved, 10);
    }
}

#[tokio::test]
async fn tls_is_verified() {
    let folder = tempfile::TempDir::new().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for rest in [
        "-subj /CN=ca -keyout ca.key -out ca.pem",
        "-subj /CN=redis -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
         -addext extendedKeyUsage=serverAuth",
    ] {
        let arguments = request.split(' ').chain(rest.split(' '));
        let made = Command::new("openssl").args(arguments).current_dir(&folder).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let (port, files) = (free_port(), folder.path().display());
    let _server = Server::start(&format!(
        "tls-port {port}\ntls-cert-file {files}/cert.pem\ntls-key-file {files}/key.pem\n\
         tls-auth-clients no"
    ));
    let url = format!("rediss://127.0.0.1:{port}");
    let trusting = open(&format!("{url}?ca_file={files}/ca.pem"), "a").await.unwrap();
    assert_eq!(eventually(&*trusting, lease(0, 0, 10)).await.granted, 10);
    let wary = open(&url, "b").await.unwrap();
    let error = try_quota(&*wary, lease(0, 0, 10)).await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
}

#[tokio::test]
async fn a_store_that_is_down_opens_and_is_used_when_it_comes_up() {
    let mut server = Server::start("");
    server.kill();
    let store = open(&server.url(), "a").await.unwrap();
    let error = try_quota(&*store, lease(0, 0, 10)).await.unwrap_err();
    assert!(matches!(&error, Unavailable(why) if why.contains("cannot reach")), "{error}");
    server.restart();
    assert_eq!(eventually(&*store, lease(0, 0, 10)).await.granted, 10);
}

#[tokio::test]
async fn the_count_outlives_a_script_flush_and_an_empty_restart() {
    let mut server = Server::start("");
    let store = redis_store(&server).await;
    let first = eventually(&store, lease(0, 0, 10)).await;
    server.run::<()>("SCRIPT FLUSH");
    store.sync("api", &SyncRequest::default()).await.unwrap();
    server.restart();
    assert_eq!(eventually(&store, after(first)).await.count.reserved, 15);
}

#[tokio::test]
async fn exchanges_with_a_frozen_server_soon_fail_at_once() {
    let server = Server::start("");
    let store = redis_store(&server).await;
    let first = eventually(&store, lease(0, 0, 10)).await;
    server.signal("STOP");
    let began = Instant::now();
    while try_quota(&store, after(first)).await == Err(Unavailable("gave up".into())) {
        assert!(began.elapsed() < Duration::from_secs(3));
    }
    let late = open(&server.url(), "b").await.unwrap();
    server.signal("CONT");
    assert_eq!(eventually(&store, after(first)).await.granted, 5);
    assert_eq!(eventually(&*late, lease(0, 0, 1)).await.granted, 1);
}

#[tokio::test]
async fn a_demoted_or_full_server_is_unavailable_until_it_mends() {
    let (server, other) = (Server::start(""), Server::start("requirepass keeps-it-from-syncing"));
    let store = redis_store(&server).await;
    for (harm, cure) in [
        (format!("REPLICAOF 127.0.0.1 {}", other.port), "REPLICAOF NO ONE"),
        ("CONFIG SET maxmemory 1".into(), "CONFIG SET maxmemory 0"),
    ] {
        server.run::<()>(&harm);
        assert!(matches!(try_quota(&store, lease(0, 0, 10)).await, Err(Unavailable(_))), "{harm}");
        server.run::<()>(cure);
        assert_eq!(eventually(&store, lease(0, 0, 10)).await.granted, 10);
    }
}

#[tokio::test]
async fn sentinel_leads_to_the_new_primary_when_the_old_one_freezes() {
    let primary = Server::start("");
    let replica = Server::start(&format!("replicaof 127.0.0.1 {}", primary.port));
    wait_until("it replicates", || replica.says("INFO replication", "master_link_status:up"));
    let sentinel = Server::start(&format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 1000\n\
         sentinel failover-timeout main 2000\nrequirepass guide",
        primary.port
    ));
    let mut dead = Server::start("");
    dead.kill();
    let url = format!("redis+sentinel://{},{}/main", dead.host(), sentinel.host());
    assert!(refusal(&url).await.contains("sentinel_password"));
    let store = open(&format!("{url}?sentinel_password=guide"), "a").await.unwrap();
    let first = eventually(&*store, lease(0, 0, 10)).await;
    wait_until("the sentinel knows the replica", || replica.says("CLIENT LIST", "name=sentinel"));
    primary.signal("STOP");
    assert_eq!(eventually(&*store, after(first)).await.count.reserved, 15);
    assert!(replica.says("INFO replication", "role:master"));
}

#[tokio::test]
async fn a_cluster_primarys_death_is_survived() {
    let mut nodes = cluster_with("cluster-node-timeout 1000", |first| {
        let slot: u16 = first.run("CLUSTER KEYSLOT herdguard:{api}:state");
        // The first node has this one slot, so a wrong hash finds nothing.
        [(slot, slot), (0, slot - 1), (slot + 1, 16383)]
    });

    let store = open(&format!("redis+cluster://{}", nodes[0].host()), "a").await.unwrap();
    let first = eventually(&*store, lease(0, 0, 10)).await;
    nodes[0].kill();
    assert_eq!(eventually(&*store, after(first)).await.count.reserved, 15);
}
