//! The tower layer and the reqwest middleware, against an API on loopback.
#![cfg(test)]

use std::convert::Infallible;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use bytes::Bytes;
use herdguard::{Builder, Guard, Reason, Refusal};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Channel};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use reqwest::Body;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};

const NO_CREDIT: &[u8] = br#"{"error": {"code": "insufficient_quota"}}"#;

const TEXT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const USAGE: &str =
    "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":0,\"completion_tokens\":100}}\n\n";
const DONE: &str = "data: [DONE]\n\n";

/// Answers `/503` with that status and the number of the request, and a few paths in other ways.
async fn answer(path: &str, number: usize) -> axum::response::Response {
    match path.rsplit('/').next().unwrap() {
        "hang" => std::future::pending().await,
        "stream" => {
            let (mut sender, body) = Channel::<Bytes, Infallible>::new(1);
            tokio::spawn(async move {
                sender.send_data("start".into()).await.unwrap();
                std::future::pending::<()>().await;
            });
            axum::body::Body::new(body).into_response()
        }
        "wait" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "50")]).into_response(),
        "moved" => (StatusCode::FOUND, [("location", "/200")]).into_response(),
        "completions" => {
            ([("content-type", "text/event-stream")], [TEXT, USAGE, DONE].concat()).into_response()
        }
        "usage" => [("x-used", "100")].into_response(),
        "credit" => {
            let mut packed = Vec::new();
            let mut encoder = flate2::read::GzEncoder::new(NO_CREDIT, Default::default());
            encoder.read_to_end(&mut packed).unwrap();
            (StatusCode::TOO_MANY_REQUESTS, [("content-encoding", "gzip")], packed).into_response()
        }
        status => (status.parse::<StatusCode>().unwrap(), number.to_string()).into_response(),
    }
}

struct Rig {
    url: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
    guard: Guard,
    /// With none, requests go through the tower layer.
    client: Option<reqwest_middleware::ClientWithMiddleware>,
}

/// One rig for the layer and one for the middleware, each with an API and a guard of its own.
async fn rigs(settings: impl Fn(Builder) -> Builder) -> Vec<Rig> {
    let mut rigs = Vec::new();
    for by_reqwest in [false, true] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/api", listener.local_addr().unwrap());
        let bodies = Arc::<Mutex<Vec<Bytes>>>::default();
        let seen = Arc::clone(&bodies);
        let app = axum::Router::new().fallback(async move |uri: http::Uri, body: Bytes| {
            seen.lock().push(body);
            let number = seen.lock().len();
            answer(uri.path(), number).await
        });
        tokio::spawn(async { axum::serve(listener, app).await });
        let builder = Guard::builder("courier").set("url", &url).set("retry.base", "1ms");
        let guard = settings(builder).start().await.unwrap();
        let client = by_reqwest.then(|| guard.client(reqwest::Client::builder().no_proxy()));
        rigs.push(Rig { url, bodies, guard, client: client.map(Result::unwrap) });
    }
    rigs
}

impl Rig {
    async fn send(&self, line: &str, body: impl Into<Body>) -> Result<Response<Body>, BoxError> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let body = body.into();
        let length = body.as_bytes().map(<[u8]>::len).filter(|&length| length > 0);
        let request =
            length.into_iter().fold(request, |it, length| it.header("content-length", length));
        let request = request.body(body)?;
        let Some(client) = &self.client else {
            let client = Client::builder(TokioExecutor::new()).build_http();
            return Ok(self.guard.layer().layer(client).oneshot(request).await?.map(Body::wrap));
        };
        Ok(client.execute(request.try_into()?).await?.into())
    }

    async fn refusal(&self, line: &str) -> Option<Reason> {
        let error = self.send(line, "").await.err()?;
        Some(Refusal::find(&*error).unwrap().reason())
    }

    fn seen(&self) -> usize {
        self.bodies.lock().len()
    }
}

#[tokio::test]
async fn retries_resend_the_body_and_end_with_the_last_response() {
    for rig in rigs(|builder| builder).await {
        let (head, body) = rig.send("PUT /503", "parcel").await.unwrap().into_parts();
        assert_eq!(head.status, 503);
        assert_eq!(head.headers["herdguard-attempts"], "3");
        assert_eq!(head.headers["x-should-retry"], "false");
        assert_eq!(body.collect().await.unwrap().to_bytes(), "3");
        assert_eq!(*rig.bodies.lock(), ["parcel"; 3]);
    }
}

#[tokio::test]
async fn a_post_is_sent_once_unless_its_route_allows_more() {
    let routes = "[{name: safe, path: /safe, retry: {non_idempotent: always}}]";
    for rig in rigs(|builder| builder.set("routes", routes)).await {
        rig.send("POST /503", "a").await.unwrap();
        assert_eq!(rig.seen(), 1);
        rig.send("POST /safe/503", "a").await.unwrap();
        assert_eq!(rig.seen(), 4);
    }
}

#[tokio::test]
async fn a_post_that_found_no_connection_is_retried_and_spends_no_quota() {
    // Bound and not listening, so that connections are refused and nothing else can take the port.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let settings = |builder: Builder| builder.quota("1/month").in_memory().set("loops.after", "3");
    for mut rig in rigs(settings).await {
        let dead = format!("http://{}", closed.local_addr().unwrap());
        let live = std::mem::replace(&mut rig.url, dead);
        assert!(Refusal::find(&*rig.send("POST /200", "").await.unwrap_err()).is_none());
        assert_eq!(rig.refusal("POST /200").await, Some(Reason::Loop), "it failed three times");
        rig.url = live;
        assert_eq!(rig.refusal("POST /200").await, None);
    }
}

#[tokio::test]
async fn a_slow_or_large_body_arrives_whole_and_only_once() {
    for rig in rigs(|builder| builder.set("retry.replay_buffer", "8")).await {
        let (mut sender, body) = Channel::<Bytes, Infallible>::new(1);
        tokio::spawn(async move {
            for part in ["a", "b", "c"] {
                sender.send_data(part.into()).await.unwrap();
                sleep(Duration::from_millis(150)).await;
            }
        });
        rig.send("PUT /503", Body::wrap(body)).await.unwrap();
        rig.send("PUT /503", "over eight bytes").await.unwrap();
        assert_eq!(*rig.bodies.lock(), ["abc", "over eight bytes"]);
    }
}

#[tokio::test]
async fn hints_and_compressed_errors_are_understood() {
    for rig in rigs(|builder| builder).await {
        assert_eq!(rig.send("GET /credit", "").await.unwrap().status(), 429);
        assert_eq!(rig.send("GET /wait", "").await.unwrap().status(), 429);
        assert_eq!(rig.refusal("GET /wait").await, Some(Reason::Paused));
        assert_eq!(rig.seen(), 2);
        assert_eq!(rig.refusal("GET /credit").await, None, "another lane is not paused");
    }
}

#[tokio::test]
async fn a_usage_header_raises_the_count() {
    let quota = "{limit: 100, per: month, usage: {used_header: x-used}}";
    for rig in rigs(|builder| builder.set("quota", quota).in_memory()).await {
        rig.send("GET /usage", "").await.unwrap();
        sleep(Duration::from_millis(200)).await;
        assert_eq!(rig.refusal("GET /200").await, Some(Reason::Quota));
    }
}

#[tokio::test]
async fn a_slot_is_held_until_the_body_ends_stalls_or_is_dropped() {
    let settings = |it: Builder| it.concurrency(1).set("wait", "0").set("timeout.idle", "200ms");
    for rig in rigs(settings).await {
        let streaming = rig.send("GET /stream", "").await.unwrap();
        assert_eq!(rig.refusal("GET /200").await, Some(Reason::Concurrency));
        drop(streaming);

        for (line, ends_well) in [("GET /200", true), ("GET /stream", false)] {
            let mut body = rig.send(line, "").await.unwrap().into_body();
            assert_eq!((&mut body).collect().await.is_ok(), ends_well);
            assert_eq!(rig.refusal("GET /200").await, None);
        }
        timeout(Duration::from_millis(100), rig.send("GET /hang", "")).await.unwrap_err();
        assert_eq!(rig.refusal("GET /200").await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_service_times_out_after_each_attempt_has_had_its_time() {
    let guard = Guard::builder("courier").set("timeout.attempt", "5s").start().await.unwrap();
    let attempts = Arc::new(Mutex::new(0));
    let count = Arc::clone(&attempts);
    let silent = service_fn(move |_| {
        *count.lock() += 1;
        std::future::pending::<io::Result<Response<String>>>()
    });
    let error = guard.layer().layer(silent).oneshot(Request::new(String::new())).await.unwrap_err();
    assert_eq!(error.downcast::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    assert_eq!(*attempts.lock(), 3);
}

#[tokio::test]
async fn reqwest_keeps_its_url_length_and_errors_and_follows_no_redirect() {
    let rig = rigs(|builder| builder).await.pop().unwrap();
    let (client, url) = (rig.client.as_ref().unwrap(), format!("{}/200", rig.url));
    let response = client.get(&url).send().await.unwrap();
    assert_eq!((response.url().as_str(), response.content_length()), (url.as_str(), Some(1)));
    assert_eq!(rig.send("GET /moved", "").await.unwrap().status(), 302);
    assert!(client.get("ftp://127.0.0.1/").send().await.unwrap_err().is_builder());
    let hurried = client.get(format!("{}/hang", rig.url)).timeout(Duration::from_millis(200));
    timeout(Duration::from_secs(20), hurried.send()).await.unwrap().unwrap_err();
}

#[tokio::test]
async fn the_bare_middleware_does_not_take_a_failure_to_connect_for_unsent() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let guard = Guard::builder("courier").quota("2/month").in_memory().start().await.unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let client = reqwest_middleware::ClientBuilder::new(client).with(guard.middleware()).build();
    let url = format!("http://{}", closed.local_addr().unwrap());
    for refused in [false, false, true] {
        let error = client.post(&url).send().await.unwrap_err();
        assert_eq!((Refusal::find(&error).is_some(), error.is_connect()), (refused, !refused));
    }
}

/// Each such call costs 100 tokens, or 1 USD.
const CHAT: &str = r#"{"model":"m","stream":true,"max_tokens":100}"#;
const PRICES: &str = "{m: {input: 0, output: 10000}}";

#[tokio::test]
async fn a_stream_is_asked_for_its_usage_and_counts_against_spend_and_tokens() {
    for (key, limit, reason) in
        [("spend", "$3/day", Reason::Spend), ("tokens", "330/day", Reason::Tokens)]
    {
        for rig in rigs(|it| it.set(key, limit).set("model_prices", PRICES).in_memory()).await {
            for _ in 0..3 {
                let response = rig.send("POST /chat/completions", CHAT).await.unwrap();
                let events = response.into_body().collect().await.unwrap().to_bytes();
                assert_eq!(events, [TEXT, DONE].concat());
            }
            let refused = rig.send("POST /chat/completions", CHAT).await.unwrap_err();
            assert_eq!((Refusal::find(&*refused).unwrap().reason(), rig.seen()), (reason, 3));
            let sent: serde_json::Value = serde_json::from_slice(&rig.bodies.lock()[0]).unwrap();
            assert_eq!(sent["stream_options"]["include_usage"], true);
        }
    }
}

#[tokio::test]
async fn labels_are_read_from_headers_and_not_sent_on() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let echo = axum::Router::new().fallback(async |sent: http::HeaderMap| format!("{sent:?}"));
    tokio::spawn(async { axum::serve(listener, echo).await });
    for by_reqwest in [false, true] {
        let guard =
            Guard::builder("courier").set("each.tenant.rate", "1/hour").start().await.unwrap();
        let send = async |tenant: &str| -> Result<Bytes, BoxError> {
            let request = Request::get(&url).header("herdguard-tenant", tenant).header("x-a", "1");
            let request = request.body(Body::default())?;
            if by_reqwest {
                let client = guard.client(reqwest::Client::builder().no_proxy())?;
                return Ok(client.execute(request.try_into()?).await?.bytes().await?);
            }
            let client = Client::builder(TokioExecutor::new()).build_http();
            Ok(guard.layer().layer(client).oneshot(request).await?.collect().await?.to_bytes())
        };
        for tenant in ["acme", "globex"] {
            let sent = String::from_utf8(send(tenant).await.unwrap().into()).unwrap();
            assert!(sent.contains("x-a") && !sent.contains("herdguard"), "{sent}");
        }
        let refused = send("acme").await.unwrap_err();
        assert!(Refusal::find(&*refused).unwrap().to_string().contains("each.tenant"));
        let error = send(&"a".repeat(129)).await.unwrap_err();
        assert!(error.to_string().contains("longer than 128 bytes"), "{error}");
    }
}
