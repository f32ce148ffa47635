//! However a call ends, exactly one event says so, and its slot is free afterwards.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use herdguard_config::Overrides;
use herdguard_core::{CallEnd, Event, EventKind, Fault, HeaderFacts};
use http::{HeaderMap, Method, Uri};
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use parking_lot::Mutex;

use super::grpc::Framing;
use super::*;
use crate::driver::{Context, Departs, Observer};

type Stream = Channel<Bytes, io::Error>;

#[derive(Default)]
struct Endings(Mutex<Vec<(CallEnd, u8)>>);

impl Observer for Endings {
    fn observe(&self, events: &[Event], _: &Context<'_>) {
        for event in events {
            if let EventKind::CallEnded { end, attempts, .. } = event.kind {
                self.0.lock().push((end, attempts));
            }
        }
    }
}

/// What each attempt comes to, in turn.
struct Script(VecDeque<Result<Reply<Stream, ()>, Fault>>);

impl Transport for Script {
    type Connection = ();
    type RequestBody = String;
    type ResponseBody = Stream;
    type Extra = ();

    fn headers(&self) -> Option<&http::HeaderMap> {
        None
    }

    fn set_body_length(&mut self, _: usize) {}

    fn ready(&self, _: Instant) -> Result<Departs, Cause> {
        Ok(Departs::AtOnce)
    }

    async fn connect(&mut self, _: &Attempt<'_>) -> Result<(), AttemptError> {
        Ok(())
    }

    async fn send(
        &mut self,
        (): (),
        _: &Attempt<'_>,
        _: &mut Upload<String>,
    ) -> Result<Reply<Stream, ()>, AttemptError> {
        self.0.pop_front().unwrap().map_err(|fault| Failure::new(fault, fault.code()).into())
    }
}

/// A response whose body is what the sender is given.
fn reply(status: u16, framing: Framing) -> (Sender<Bytes, io::Error>, Reply<Stream, ()>) {
    let (sender, body) = Stream::new(4);
    let response = Response::builder().status(status).body(body).unwrap();
    (sender, Reply::new(response, Bytes::new(), framing, ()))
}

struct World {
    pipeline: Pipeline,
    endings: Arc<Endings>,
}

impl World {
    fn new() -> Self {
        let text = "upstreams: {api: https://api.example}";
        let loaded = herdguard_config::parse("test.yaml", text, &Overrides::default(), &|_| None);
        let config = &loaded.unwrap().config.upstreams[0];
        let endings = Arc::new(Endings::default());
        let guard = Guard::new("api", Arc::clone(&config.policy), 1, endings.clone(), None);
        Self { pipeline: Pipeline::new(guard, config), endings }
    }

    async fn get(
        &self,
        script: impl Into<VecDeque<Result<Reply<Stream, ()>, Fault>>>,
    ) -> Result<Response<Download<Stream>>, CallError> {
        let request = Request {
            identity: None,
            method: &Method::GET,
            other_host: None,
            uri: &Uri::default(),
            prefix: 0,
            headers: &HeaderFacts::default(),
            route: None,
            timeout: None,
            is_grpc: false,
            is_upgrade: false,
            awaits_continue: false,
            replay: Replay::Streams,
            traceparent: None,
        };
        Ok(self.pipeline.call(&request, String::new(), &mut Script(script.into()), None).await?.0)
    }

    fn assert_going(&self) {
        assert_eq!(*self.endings.0.lock(), []);
        assert_eq!(self.pipeline.guard().load().in_flight, 1);
    }

    fn assert_ended(&self, end: CallEnd, attempts: u8) {
        assert_eq!(*self.endings.0.lock(), [(end, attempts)]);
        assert_eq!(self.pipeline.guard().load().in_flight, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_lasts_until_the_last_byte_of_its_response() {
    let world = World::new();
    let (mut upstream, streamed) = reply(200, Framing::Plain);
    let mut response = world.get([Err(Fault::Reset), Ok(streamed)]).await.unwrap();
    assert_eq!(response.headers()[ATTEMPTS], "2");
    upstream.send_data("first".into()).await.unwrap();
    response.body_mut().frame().await.unwrap().unwrap();
    world.assert_going();

    drop(upstream);
    assert!(response.body_mut().frame().await.is_none());
    world.assert_ended(CallEnd::Completed, 2);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_dropped_unread_was_left_by_its_caller() {
    let world = World::new();
    let (_upstream, streamed) = reply(200, Framing::Plain);
    drop(world.get([Ok(streamed)]).await.unwrap());
    world.assert_ended(CallEnd::CallerLeft, 1);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_falls_silent_is_cut_off_after_the_idle_time() {
    let world = World::new();
    let (_upstream, streamed) = reply(200, Framing::Plain);
    let (response, since) = (world.get([Ok(streamed)]).await.unwrap(), Instant::now());
    assert!(response.into_body().collect().await.is_err());
    assert_eq!(since.elapsed(), world.pipeline.guard().policy().calls.timeout.idle(Duration::ZERO));
    world.assert_ended(CallEnd::CutOff, 1);
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_grpc_trailers_cuts_the_call_off() {
    let world = World::new();
    let (mut upstream, streamed) = reply(200, Framing::Messages);
    let response = world.get([Ok(streamed)]).await.unwrap();
    let unavailable = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 14.into())]);
    upstream.send_data("message".into()).await.unwrap();
    upstream.send_trailers(unavailable.clone()).await.unwrap();
    drop(upstream);
    assert_eq!(response.into_body().collect().await.unwrap().trailers(), Some(&unavailable));
    world.assert_ended(CallEnd::CutOff, 1);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_stream_that_ends_with_no_status_is_cut_off() {
    let world = World::new();
    let (mut upstream, streamed) = reply(200, Framing::Messages);
    let response = world.get([Ok(streamed)]).await.unwrap();
    upstream.send_data("message".into()).await.unwrap();
    drop(upstream);
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "message");
    world.assert_ended(CallEnd::CutOff, 1);
}

#[tokio::test(start_paused = true)]
async fn the_caller_gets_an_earlier_response_if_no_retry_has_one() {
    let world = World::new();
    let (mut upstream, failed) = reply(503, Framing::Plain);
    upstream.send_data("busy".into()).await.unwrap();
    drop(upstream);
    let response = world.get([Ok(failed), Err(Fault::Connect), Err(Fault::Connect)]).await.unwrap();
    world.assert_ended(CallEnd::Completed, 3);
    assert_eq!(response.status(), 503);
    assert_eq!(response.headers()["x-should-retry"], "false");
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), "busy");
}

#[tokio::test(start_paused = true)]
async fn a_failure_to_connect_does_not_hide_an_attempt_that_may_have_arrived() {
    let world = World::new();
    let script = [Err(Fault::Reset), Err(Fault::Connect), Err(Fault::Connect)];
    let Err(CallError {
        cause: Cause::Failed { last, earlier_sent }, attempts: 3, sent: true, ..
    }) = world.get(script).await
    else {
        panic!("the call did not fail after three attempts, one of them sent");
    };
    assert_eq!((last.fault, earlier_sent.unwrap().fault), (Fault::Connect, Fault::Reset));
    world.assert_ended(CallEnd::Completed, 3);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_during_the_backoff_ends_the_call() {
    let world = World::new();
    let call = world.get([Err(Fault::Reset)]);
    assert!(tokio::time::timeout(Duration::ZERO, call).await.is_err());
    world.assert_ended(CallEnd::CallerLeft, 1);
}
