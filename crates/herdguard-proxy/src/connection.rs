//! Serving one caller's connection, in HTTP/1.1 or HTTP/2.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep_until, timeout};

use crate::body::Watched;
use crate::dispatch::{self, Entry};
use crate::listener::{self, HEAD_TIMEOUT, LARGEST_HEAD};
use crate::preface::Sniffed;
use crate::worker::{Local, Worker};

/// A caller that connected just before a stop has this long to send its request.
const FIRST_REQUEST: Duration = Duration::from_secs(1);

const MOST_STREAMS: u32 = 1024;

/// The connection's window covers all of its streams', so an unread body holds no other up.
const STREAM_WINDOW: u32 = 128 * 1024;

/// Boxed, because a CONNECT within leads back here. A connection's errors are its caller's doing,
/// and hyper has answered those that it can.
pub fn serve(
    worker: Rc<Worker>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    entry: Entry,
) -> Pin<Box<dyn Future<Output = ()>>> {
    Box::pin(async move {
        let Some(stream) = Box::pin(first_bytes(&worker, stream)).await else { return };
        let shared = Rc::new((Rc::clone(&worker), entry));
        // Boxed, so that an idle connection does not carry a call's worth of memory.
        let handle = move |request| Box::pin(dispatch::handle(Rc::clone(&shared), request));
        if stream.is_http2() {
            let settings = Rc::clone(&worker);
            let service = service_fn(move |request| {
                let (response, patience) = (handle(request), settings.settings().longest_idle);
                async move { response.await.map(|it| it.map(|body| Watched::new(body, patience))) }
            });
            let connection = http2::Builder::new(Local)
                .timer(TokioTimer::new())
                .keep_alive_interval(HEAD_TIMEOUT)
                .max_concurrent_streams(MOST_STREAMS)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(MOST_STREAMS * STREAM_WINDOW)
                .max_header_list_size(LARGEST_HEAD as u32)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service);
            drive(&worker, Box::pin(connection).as_mut(), |it| it.graceful_shutdown()).await;
        } else {
            let connection = listener::http1()
                .preserve_header_case(true)
                .title_case_headers(true)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service_fn(handle))
                .with_upgrades();
            drive(&worker, Box::pin(connection).as_mut(), |it| it.graceful_shutdown()).await;
        }
    })
}

async fn first_bytes<S: AsyncRead + Unpin>(worker: &Worker, stream: S) -> Option<Sniffed<S>> {
    let opened = Instant::now();
    tokio::select! {
        biased;
        start = timeout(HEAD_TIMEOUT, Sniffed::read(stream)) => start.ok()?.ok(),
        () = async { worker.stopping().await; sleep_until(opened + FIRST_REQUEST).await } => None,
    }
}

async fn drive<C: Future>(
    worker: &Worker,
    mut connection: Pin<&mut C>,
    close: impl FnOnce(Pin<&mut C>),
) {
    let mut stopping = pin!(worker.stopping());
    // One poll is enough for it to wake this task, and each takes a lock.
    let _ = poll_fn(|task| Poll::Ready(stopping.as_mut().poll(task))).await;
    let ended = poll_fn(|task| match connection.as_mut().poll(task) {
        Poll::Pending if !worker.is_stopping() => Poll::Pending,
        polled => Poll::Ready(polled.is_ready()),
    });
    if ended.await {
        return;
    }
    close(connection.as_mut());
    connection.await;
}
