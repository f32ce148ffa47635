//! Serving one caller's connection, in HTTP/1.1 or HTTP/2.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::LazyConfigAcceptor;

use super::stream::CallerStream;
use super::worker::{Stage, Worker};
use super::{http1, http2};
use crate::dispatch::{self, Entry, Interception, Peer};
use crate::net::Site;
use crate::net::listener::HEAD_TIMEOUT;
use crate::net::tls::{HANDSHAKE_RECORD, HANDSHAKE_TIME};
use crate::outbound::Pools;
use crate::settings::Settings;

/// A caller that connected just before a stop has this long to send its request.
const FIRST_REQUEST: Duration = Duration::from_secs(1);

/// One connection, as its requests see it.
pub struct Caller {
    pub worker: Rc<Worker>,
    entry: Entry,
    peer: Peer,
    /// It has sent no request yet.
    pub is_new: Cell<bool>,
}

impl dispatch::Caller for Caller {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn peer(&self) -> &Peer {
        &self.peer
    }

    fn settings(&self) -> Arc<Settings> {
        self.worker.settings()
    }

    fn pools(&self) -> &Pools {
        self.worker.pools()
    }

    fn should_reconnect(&self) -> bool {
        self.worker.stage() >= Stage::Redirecting
    }

    fn intercept(&self, tunnel: Interception) {
        let peer = Peer::new(self.peer.address, self.peer.is_tls);
        spawn_local(serve_tunnel(Rc::clone(&self.worker), tunnel, peer));
    }
}

async fn serve_tunnel(worker: Rc<Worker>, tunnel: Interception, peer: Peer) {
    let Ok(stream) = tunnel.stream.await.map(TokioIo::new) else { return };
    let (mut stream, mut tls) = (CallerStream::new(stream), tunnel.tls);
    if tunnel.may_be_plain {
        if !has_bytes(&worker, &mut stream, Instant::now() + FIRST_REQUEST).await {
            return;
        }
        tls = tls.filter(|_| stream.starts_with(HANDSHAKE_RECORD));
    }
    let site = Site { origin: tunnel.origin, is_secure: tls.is_some() };
    let entry = Entry::Tunnel(site, tunnel.pass);
    let Some(tls) = tls else { return serve(worker, boxed(stream), entry, peer).await };
    let handshake = async {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        if !tunnel.hello_delay.is_zero() {
            tokio::time::sleep(tunnel.hello_delay).await;
        }
        hello.into_stream(Arc::clone(tls.config())).await
    };
    match timeout(HANDSHAKE_TIME, handshake).await {
        Ok(Ok(stream)) => serve(worker, boxed(stream), entry, peer).await,
        Ok(Err(error)) => worker.settings().warn_once(&tunnel.upstream, "distrust", || {
            format!("a client broke off the TLS handshake ({error}); does it trust ca.pem?")
        }),
        Err(_) => {}
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// The rarer kinds of stream share one copy of hyper's code.
pub fn boxed(stream: impl Stream) -> Box<dyn Stream> {
    Box::new(stream)
}

/// Serves a connection once its TLS handshake has succeeded.
pub async fn serve_after(
    worker: Rc<Worker>,
    handshake: impl Future<Output = Option<Box<dyn Stream>>>,
    entry: Entry,
    peer: Peer,
) {
    let stop_at = Instant::now() + FIRST_REQUEST;
    let stream = tokio::select! {
        biased;
        stream = handshake => stream,
        () = stopped(&worker, stop_at) => None,
    };
    if let Some(stream) = stream {
        serve(worker, stream, entry, peer).await;
    }
}

async fn stopped(worker: &Worker, not_before: Instant) {
    worker.reached(Stage::Closing).await;
    sleep_until(not_before).await;
}

/// Boxed, because a CONNECT within leads back here. A connection's errors are its caller's doing,
/// and hyper has answered those that it can.
pub fn serve(
    worker: Rc<Worker>,
    stream: impl Stream,
    entry: Entry,
    peer: Peer,
) -> Pin<Box<dyn Future<Output = ()>>> {
    let caller = Rc::new(Caller { worker, entry, peer, is_new: Cell::new(true) });
    let mut stream = CallerStream::new(stream);
    Box::pin(async move {
        let mut stop_at = Instant::now() + FIRST_REQUEST;
        while has_bytes(&caller.worker, &mut stream, stop_at).await {
            // hyper's state is boxed, so that it takes no room between two of its lives.
            if stream.is_http2() {
                return Box::pin(http2::serve(Rc::clone(&caller), stream)).await;
            }
            let Some(resting) = Box::pin(http1::serve(&caller, stream)).await else { return };
            (stream, stop_at) = (resting, Instant::now());
        }
        // The end of a response may still be on its way out.
        let _ = stream.shutdown().await;
    })
}

/// Waits for the start of a request. A stop ends the wait, though not before `stop_at`.
async fn has_bytes(
    worker: &Worker,
    stream: &mut CallerStream<impl Stream>,
    stop_at: Instant,
) -> bool {
    tokio::select! {
        biased;
        read = timeout(HEAD_TIMEOUT, stream.read_start()) => matches!(read, Ok(Ok(()))),
        () = stopped(worker, stop_at) => false,
    }
}

/// Runs a connection until it ends, closing it in good order at the stage `close_at`. Returns true,
/// and leaves it open, if it is still running at a moment when `interrupt` holds.
pub async fn drive<C: Future>(
    worker: &Worker,
    mut connection: Pin<&mut C>,
    close_at: Stage,
    close: impl FnOnce(Pin<&mut C>),
    interrupt: impl Fn() -> bool,
) -> bool {
    let mut closing = pin!(worker.reached(close_at));
    let mut polled_at = None;
    let ended = poll_fn(|cx| {
        // One poll in each stage is enough for it to wake this task, and each takes a lock.
        if polled_at.replace(worker.stage()) != Some(worker.stage()) {
            let _ = closing.as_mut().poll(cx);
        }
        match connection.as_mut().poll(cx) {
            Poll::Pending if worker.stage() < close_at && !interrupt() => Poll::Pending,
            polled => Poll::Ready(polled.is_ready()),
        }
    });
    if ended.await {
        return false;
    }
    if worker.stage() < close_at {
        return true;
    }
    close(connection.as_mut());
    connection.await;
    false
}
