//! Serving one caller's connection, in HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::time::{Instant, sleep_until, timeout};

use crate::body::CallerBody;
use crate::dispatch::{self, Entry};
use crate::listener::{self, HEAD_TIMEOUT, LARGEST_HEAD};
use crate::worker::{Local, Worker};

/// How HTTP/2's preface begins, which no HTTP/1 method does.
const PREFACE: &[u8] = b"PRI ";

/// A caller that connected just before a stop has this long to send its request.
const FIRST_REQUEST: Duration = Duration::from_secs(1);

const MOST_STREAMS: u32 = 1024;

/// Boxed, because a CONNECT within leads back here. A connection's errors are its caller's doing,
/// and hyper has answered those that it can.
pub fn serve(
    worker: Rc<Worker>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    entry: Entry,
) -> Pin<Box<dyn Future<Output = ()>>> {
    Box::pin(async move {
        // Reads that are larger than this buffer pass it by.
        let mut stream = BufReader::with_capacity(PREFACE.len(), stream);
        let opened = Instant::now();
        let is_http2 = tokio::select! {
            biased;
            start = timeout(HEAD_TIMEOUT, stream.fill_buf()) => match start {
                Ok(Ok(start)) => start == PREFACE,
                _ => return,
            },
            () = async { worker.stopping().await; sleep_until(opened + FIRST_REQUEST).await } => return,
        };

        let shared = Rc::new((Rc::clone(&worker), entry));
        // Boxed, so that an idle connection does not carry a call's worth of memory.
        let service = service_fn(move |request: http::Request<Incoming>| {
            let shared = Rc::clone(&shared);
            Box::pin(async move {
                let request = request.map(CallerBody::from);
                Ok::<_, Infallible>(dispatch::handle(&shared.0, &shared.1, request).await)
            })
        });
        if is_http2 {
            let connection = http2::Builder::new(Local)
                .timer(TokioTimer::new())
                .keep_alive_interval(HEAD_TIMEOUT)
                .max_concurrent_streams(MOST_STREAMS)
                .max_header_list_size(LARGEST_HEAD as u32)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service);
            Box::pin(drive(&worker, connection, |it| it.graceful_shutdown())).await;
        } else {
            let connection = listener::http1()
                .preserve_header_case(true)
                .title_case_headers(true)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades();
            drive(&worker, connection, |it| it.graceful_shutdown()).await;
        }
    })
}

async fn drive<C: Future>(worker: &Worker, connection: C, close: impl FnOnce(Pin<&mut C>)) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = worker.stopping() => close(connection.as_mut()),
    }
    connection.await;
}
