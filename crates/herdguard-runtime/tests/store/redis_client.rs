//! The Redis client by itself: scripts and subscriptions, on each topology.

use std::process::Command;
use std::time::{Duration, Instant};

use herdguard_config::Location;
use herdguard_runtime::store::StoreError::Unavailable;
use herdguard_runtime::store::redis_client::{Client, EvalError, Heard, Script};
use redis::{InfoDict, Value};
use tokio::sync::mpsc::Receiver;
use tokio::time::{sleep, timeout};

use crate::redis_groups::{Pair, TAGS, cluster};
use crate::server::{Server, free_port};

const CHANNEL: &str = "herdguard:{b}:news";
const COUNT: &str = "return redis.call('INCR', KEYS[1])";

/// The 3 s in which a frozen server is noticed, and some more for a busy machine.
const SOON: Duration = Duration::from_secs(5);

async fn open(url: &str) -> Client {
    let Ok(Location::Redis(location)) = Location::parse(url, ".") else { panic!("{url}") };
    Client::open(&location).await.unwrap()
}

async fn eval(client: &Client, source: &str, tag: &str) -> Result<Value, EvalError> {
    let (script, keys) = (Script::new(source), [format!("herdguard:{tag}:key")]);
    let answer = timeout(Duration::from_millis(200), client.eval(&script, &keys, &[])).await;
    answer.unwrap_or_else(|_| Err(Unavailable("gave up".into()).into()))
}

async fn eventually(client: &Client, source: &str, tag: &str) -> Value {
    let began = Instant::now();
    loop {
        match eval(client, source, tag).await {
            Ok(value) => return value,
            Err(error) => assert!(began.elapsed() < Duration::from_secs(30), "{error}"),
        }
        sleep(Duration::from_millis(20)).await;
    }
}

async fn next(news: &mut Receiver<Heard>) -> Heard {
    timeout(Duration::from_secs(30), news.recv()).await.expect("heard nothing").unwrap()
}

async fn until_subscribed(news: &mut Receiver<Heard>) {
    while next(news).await != Heard::Subscribed {}
}

async fn subscribed(url: &str) -> (Client, Receiver<Heard>) {
    let client = open(url).await;
    let mut news = client.subscribe(CHANNEL.into());
    until_subscribed(&mut news).await;
    (client, news)
}

async fn assert_lost_soon(news: &mut Receiver<Heard>) {
    assert_eq!(timeout(SOON, news.recv()).await, Ok(Some(Heard::Lost)));
}

/// Publishes from the primary that has `tag`. A `Lost` excuses a message that does not come.
async fn assert_hears(client: &Client, news: &mut Receiver<Heard>, tag: &str) {
    let source = format!("redis.call('PUBLISH', '{CHANNEL}', '{tag}') {COUNT}");
    loop {
        eventually(client, &source, tag).await;
        match next(news).await {
            Heard::Lost => until_subscribed(news).await,
            heard => return assert_eq!(heard, Heard::Message(tag.into())),
        }
    }
}

fn calls(server: &Server, command: &str) -> u64 {
    let stats = server.run::<InfoDict>("INFO commandstats");
    let line = stats.get::<String>(&format!("cmdstat_{command}"));
    line.map_or(0, |line| line.split(['=', ',']).nth(1).unwrap().parse().unwrap())
}

async fn until_others_connected(server: &Server, count: usize) {
    let began = Instant::now();
    while server.run::<String>("CLIENT LIST").lines().count() != count + 1 {
        assert!(began.elapsed() < SOON, "{}", server.run::<String>("CLIENT LIST"));
        sleep(Duration::from_millis(10)).await;
    }
}

/// The user of docs/fleet.md, as a line of a server's settings.
fn documented_user(addition: &str) -> String {
    let page = include_str!("../../../../docs/fleet.md");
    assert!(page.contains(&format!("`{addition}`")));
    let rule = page.split_once("ACL SETUSER").unwrap().1.split_once('`').unwrap().0;
    // The tests' scripts count with INCR.
    format!("user {} {addition} +incr", rule.replace('\n', " "))
}

#[tokio::test]
async fn a_new_store_is_marked_1_and_one_marked_2_is_left_so() {
    let server = Server::start("");
    eventually(&open(&server.url()).await, COUNT, "{a}").await;
    assert_eq!(server.run::<u64>("GETSET herdguard:format 2"), 1);
    eventually(&open(&server.url()).await, COUNT, "{a}").await;
    assert_eq!(server.run::<u64>("GET herdguard:format"), 2);
}

#[tokio::test]
async fn a_scripts_errors_are_told_from_the_servers() {
    let server = Server::start("");
    let client = open(&server.url()).await;
    eventually(&client, COUNT, "{a}").await;
    for (source, says) in [("error('mine')", "mine"), ("redis.call('LLEN', KEYS[1])", "WRONGTYPE")]
    {
        let answer = client.eval(&Script::new(source), &["herdguard:{a}:key".into()], &[]).await;
        let Err(EvalError::Script { host, error }) = answer else { panic!("{answer:?}") };
        assert!(host == server.host() && error.to_string().contains(says), "{error}");
    }
    server.run::<()>("CONFIG SET maxmemory 1");
    assert!(matches!(eval(&client, COUNT, "{a}").await, Err(EvalError::Store(Unavailable(_)))));
}

#[tokio::test]
async fn a_script_that_was_given_up_is_not_sent_again() {
    let server = Server::start("");
    let client = open(&server.url()).await;
    eventually(&client, COUNT, "{a}").await;
    let before: u64 = server.run("GET herdguard:{a}:key");
    server.signal("STOP");
    eval(&client, COUNT, "{a}").await.unwrap_err();
    sleep(Duration::from_secs(1)).await;
    server.signal("CONT");
    eventually(&client, "return 1", "{a}").await;
    assert!(server.run::<u64>("GET herdguard:{a}:key") <= before + 1);
}

#[tokio::test]
async fn a_subscription_outlives_a_late_start_a_freeze_a_cut_and_a_restart() {
    let mut server = Server::start("");
    server.kill();
    let client = open(&server.url()).await;
    let mut news = client.subscribe(CHANNEL.into());
    assert_lost_soon(&mut news).await;
    server.restart();
    assert_eq!(next(&mut news).await, Heard::Subscribed);

    server.signal("STOP");
    assert_lost_soon(&mut news).await;
    server.signal("CONT");
    assert_eq!(next(&mut news).await, Heard::Subscribed);

    server.run::<()>("CLIENT KILL TYPE pubsub");
    assert_lost_soon(&mut news).await;
    assert_eq!(next(&mut news).await, Heard::Subscribed);

    server.restart();
    assert_lost_soon(&mut news).await;
    assert_eq!(next(&mut news).await, Heard::Subscribed);
    assert_hears(&client, &mut news, "{a}").await;
}

#[tokio::test]
async fn a_subscription_logs_in_over_tls_and_needs_no_resp3() {
    let folder = tempfile::TempDir::new().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis \
                   -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
    let made = Command::new("openssl").args(request.split(' ')).current_dir(&folder).output();
    assert!(made.unwrap().status.success());
    let (port, files) = (free_port(), folder.path().display());
    let _server = Server::start(&format!(
        "tls-port {port}\ntls-cert-file {files}/cert.pem\ntls-key-file {files}/key.pem\n\
         tls-auth-clients no\nrequirepass word\nrename-command HELLO \"\""
    ));
    let url = format!("rediss://:word@127.0.0.1:{port}/2?ca_file={files}/cert.pem");
    let (client, mut news) = subscribed(&url).await;
    assert_hears(&client, &mut news, "{a}").await;
}

#[tokio::test]
async fn a_full_receiver_gets_an_unbroken_run_and_then_lost() {
    let server = Server::start("");
    let (client, mut news) = subscribed(&server.url()).await;
    let flood = format!("for n = 0, 4999 do redis.call('PUBLISH', '{CHANNEL}', n) end");
    client.eval(&Script::new(&flood), &[], &[]).await.unwrap();
    until_others_connected(&server, 1).await;
    let waiting = news.len();
    // This makes room for `Lost`, but not for a new subscription.
    assert_eq!(next(&mut news).await, Heard::Message("0".into()));
    sleep(Duration::from_millis(500)).await;
    until_others_connected(&server, 1).await;
    for number in 1..waiting {
        assert_eq!(next(&mut news).await, Heard::Message(number.to_string().into()));
    }
    assert_eq!([next(&mut news).await, next(&mut news).await], [Heard::Lost, Heard::Subscribed]);
}

#[tokio::test]
async fn only_a_silent_server_is_pinged() {
    let server = Server::start("");
    let (client, _news) = subscribed(&server.url()).await;
    let before = calls(&server, "ping");
    let script = Script::new(COUNT);
    for turn in 0..24 {
        if turn < 12 {
            client.eval(&script, &["key".into()], &[]).await.unwrap();
        } else {
            server.run::<()>(&format!("PUBLISH {CHANNEL} news"));
        }
        sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(calls(&server, "ping"), before);
    let began = Instant::now();
    sleep(Duration::from_secs(5)).await;
    let pings = calls(&server, "ping") - before;
    assert!((1..=began.elapsed().as_secs().div_ceil(2)).contains(&pings), "{pings}");
}

#[tokio::test]
async fn a_denied_subscription_warns_once_and_leaves_scripts_working() {
    for settings in [
        "user default on nopass ~* &* +@all -subscribe",
        "user default on nopass ~* resetchannels +@all",
        "rename-command SUBSCRIBE \"\"",
    ] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
        let _logging = tracing::subscriber::set_default(logger);
        let server = Server::start(settings);
        let client = open(&server.url()).await;
        eventually(&client, COUNT, "{a}").await;
        let mut news = client.subscribe(CHANNEL.into());
        assert_lost_soon(&mut news).await;
        server.run::<()>("CONFIG RESETSTAT");
        assert!(timeout(Duration::from_secs(1), news.recv()).await.is_err());
        assert!(server.says("INFO stats", "total_connections_received:1\r"), "{settings}");
        eventually(&client, COUNT, "{a}").await;
        let log = std::fs::read_to_string(log.path()).unwrap();
        assert_eq!(log.matches("`&herdguard:* +subscribe +publish`").count(), 1, "{log}");
    }
}

#[tokio::test]
async fn connections_close_with_their_receiver_and_their_client() {
    let server = Server::start("");
    let (client, mut news) = subscribed(&server.url()).await;
    let other = client.subscribe("other".into());
    until_others_connected(&server, 3).await;
    drop(other);
    until_others_connected(&server, 2).await;
    drop(client);
    assert_eq!(news.recv().await, None);
    until_others_connected(&server, 0).await;
}

#[tokio::test]
async fn the_documented_user_follows_a_planned_sentinel_failover() {
    let pair = Pair::start(&documented_user("+role"));
    let (client, mut news) = subscribed(&pair.url().replace("//", "//herdguard:PASSWORD@")).await;
    assert_hears(&client, &mut news, "{a}").await;
    pair.sentinel.run::<()>("SENTINEL FAILOVER main");
    assert_eq!(next(&mut news).await, Heard::Lost);
    until_subscribed(&mut news).await;
    assert_hears(&client, &mut news, "{a}").await;
    assert_eq!(pair.replica.run::<Vec<String>>("PUBSUB CHANNELS herdguard:*"), [CHANNEL]);
    for server in [pair.primary, pair.replica] {
        assert_eq!(server.run::<Vec<Value>>("ACL LOG"), []);
    }
}

#[tokio::test]
async fn a_subscription_leaves_a_frozen_primary_behind_sentinel() {
    let pair = Pair::start("");
    let (client, mut news) = subscribed(&pair.url()).await;
    pair.primary.signal("STOP");
    assert_lost_soon(&mut news).await;
    until_subscribed(&mut news).await;
    assert_hears(&client, &mut news, "{a}").await;
}

#[tokio::test]
async fn the_documented_user_hears_every_cluster_primary_while_one_is_frozen() {
    let mut nodes = cluster(&documented_user("+cluster|slots"));
    let url = format!("redis+cluster://herdguard:PASSWORD@{}", nodes[1].host());
    let (client, mut news) = subscribed(&url).await;
    for (node, tag) in nodes.iter().zip(TAGS) {
        assert_hears(&client, &mut news, tag).await;
        assert!(node.run::<bool>(&format!("EXISTS herdguard:{tag}:key")));
    }
    assert_eq!(nodes[0].run::<Vec<String>>("PUBSUB CHANNELS"), [CHANNEL]);
    // With no replica to take over, the subscription has to move to another slot's primary.
    nodes[3].kill();
    nodes[0].signal("STOP");
    assert_lost_soon(&mut news).await;
    until_subscribed(&mut news).await;
    for tag in &TAGS[1..] {
        assert_hears(&client, &mut news, tag).await;
    }
    let error = eval(&client, COUNT, TAGS[0]).await.unwrap_err();
    assert!(error.to_string().contains("does not answer"), "{error}");
    for node in &nodes[1..3] {
        assert_eq!(node.run::<Vec<Value>>("ACL LOG"), []);
    }
}
