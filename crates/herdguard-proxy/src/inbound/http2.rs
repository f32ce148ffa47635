//! A caller that speaks HTTP/2.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{copy, sink};
use tokio::time::timeout;

use super::connection::{Caller, Stream, drive};
use super::watched::Watched;
use super::worker::Stage;
use crate::dispatch;
use crate::net::Local;
use crate::net::alarm::Alarms;
use crate::net::listener::{HEAD_TIMEOUT, MAX_HEAD};

/// A gRPC client keeps to one connection, however many streams it has.
const MAX_STREAMS: u32 = 10_000;

/// Streams that are cancelled before they are accepted. Past this the connection is closed with all
/// its calls, and the usual 20 is only a small batch whose deadline has passed.
const MAX_EARLY_RESETS: usize = 1024;

/// The connection's window covers all of its streams', so an unread body holds no other up.
const STREAM_WINDOW: u32 = 128 * 1024;

/// How long a caller has, at a stop, to read the end of its last response and hang up.
const LINGER: Duration = Duration::from_secs(5);

pub async fn serve(caller: Rc<Caller>, mut stream: impl Stream) {
    converse(&caller, &mut stream).await;
    // A caller goes on sending window updates as it reads. On a closed socket they would draw a
    // reset, which throws away what it has not read yet.
    if caller.worker.stage() >= Stage::Redirecting {
        let _ = timeout(LINGER, copy(&mut stream, &mut sink())).await;
    }
}

async fn converse(caller: &Rc<Caller>, stream: &mut impl Stream) {
    let service = service_fn(|request| {
        let stall_timeout = caller.worker.settings().longest_idle;
        let response = Box::pin(dispatch::handle(Rc::clone(caller), request));
        async move { response.await.map(|it| it.map(|body| Watched::new(body, stall_timeout))) }
    });
    let connection = Builder::new(Local)
        .timer(Alarms::default())
        .keep_alive_interval(HEAD_TIMEOUT)
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW)
        .max_header_list_size(MAX_HEAD as u32)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);
    // hyper sends GOAWAY twice, a round trip apart, so requests that cross the first are served.
    let connection = pin!(connection);
    drive(&caller.worker, connection, Stage::Redirecting, |it| it.graceful_shutdown(), || false)
        .await;
}
