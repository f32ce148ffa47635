//! Starting HTTP on a new connection, and sending on it in either version.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::Either;
use herdguard_runtime::pipeline::BoxError;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};

use super::Outgoing;
use crate::message::sloppy;
use crate::net::Local;
use crate::net::alarm::Alarms;
use crate::net::listener::MAX_HEADERS;
use crate::net::mending::Mending;
use crate::net::socket::{Side, Socket};

const MAX_HEAD: usize = 256 * 1024;

/// The connection's window is the largest there is, so responses that their callers leave unread
/// hold no other up.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

/// A dead HTTP/2 connection takes all calls with it, so a silent one is tested. gRPC servers hang
/// up on a client that pings more often than this.
const PING_AFTER: Duration = Duration::from_secs(310);

pub type Sent = Result<Response<Incoming>, TrySendError<Request<Outgoing>>>;

pub struct Sender {
    version: Version,
    /// Set by a request. In HTTP/1 its response's head clears it, and in HTTP/2 any byte does.
    unanswered: Arc<AtomicBool>,
}

enum Version {
    /// The task is aborted to cancel an attempt, which closes the connection.
    Http1(http1::SendRequest<Outgoing>, AbortHandle),
    /// With the server's present limit on streams.
    Http2(http2::SendRequest<Outgoing>, Rc<dyn Fn() -> usize>),
}

/// Readies a stream for HTTP/1, to take the responses that ordinary clients take.
pub(super) fn http1_client<S>(
    stream: S,
    stall_timeout: Duration,
    unanswered: Arc<AtomicBool>,
) -> (http1::Builder, TokioIo<Mending<Socket<S>>>) {
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true);
    builder.max_buf_size(MAX_HEAD).max_headers(MAX_HEADERS);
    builder.allow_spaces_after_header_name_in_responses(true);
    builder.allow_obsolete_multiline_headers_in_responses(true);
    builder.ignore_invalid_headers_in_responses(true);
    let socket = Socket::new(stream, Side::Http1Upstream, stall_timeout);
    (builder, TokioIo::new(Mending::new(socket, sloppy::response_head, MAX_HEAD, unanswered)))
}

impl Sender {
    pub(super) async fn start(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_http2: bool,
        stall_timeout: Duration,
    ) -> Result<Self, BoxError> {
        let unanswered = Arc::default();
        let version = if is_http2 {
            start_http2(stream, stall_timeout, Arc::clone(&unanswered)).await?
        } else {
            let (builder, stream) = http1_client(stream, stall_timeout, Arc::clone(&unanswered));
            let (sender, connection) = builder.handshake(stream).await?;
            Version::Http1(sender, spawn_local(connection.with_upgrades()).abort_handle())
        };
        Ok(Self { version, unanswered })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.version, Version::Http2(..))
    }

    pub(super) fn is_ready(&self) -> bool {
        match &self.version {
            Version::Http1(sender, _) => sender.is_ready(),
            Version::Http2(sender, _) => sender.is_ready(),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        match &self.version {
            Version::Http1(sender, _) => sender.is_closed(),
            Version::Http2(sender, _) => sender.is_closed(),
        }
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.unanswered.load(Relaxed)
    }

    pub(super) fn max_streams(&self) -> usize {
        match &self.version {
            Version::Http1(..) => 1,
            Version::Http2(_, max_streams) => max_streams(),
        }
    }

    /// Closes an HTTP/1 connection, whatever it is doing.
    pub(super) fn abort(&self) {
        if let Version::Http1(_, task) = &self.version {
            task.abort();
        }
    }

    /// Another handle on a connection that many calls can use at once.
    pub(super) fn share(&self) -> Option<Self> {
        let Version::Http2(sender, max_streams) = &self.version else { return None };
        let version = Version::Http2(sender.clone(), Rc::clone(max_streams));
        Some(Self { version, unanswered: Arc::clone(&self.unanswered) })
    }

    /// Not an `async fn`, whose future would have room for the request.
    pub fn try_send_request(
        &mut self,
        request: Request<Outgoing>,
    ) -> impl Future<Output = Sent> + use<> {
        self.unanswered.store(true, Relaxed);
        match &mut self.version {
            Version::Http1(sender, _) => Either::Left(sender.try_send_request(request)),
            Version::Http2(sender, _) => Either::Right(sender.try_send_request(request)),
        }
    }

    pub async fn send_request(
        &mut self,
        request: Request<Outgoing>,
    ) -> hyper::Result<Response<Incoming>> {
        self.try_send_request(request).await.map_err(TrySendError::into_error)
    }
}

/// Waits for the server's settings, as a request past its limit on streams would be refused or
/// would queue unseen within hyper.
async fn start_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    stall_timeout: Duration,
    unanswered: Arc<AtomicBool>,
) -> Result<Version, BoxError> {
    let heard = Arc::new(Notify::new());
    let side = Side::Http2Upstream { unanswered, heard: Arc::clone(&heard) };
    let mut builder = http2::Builder::new(Local);
    builder.timer(Alarms::default()).keep_alive_interval(PING_AFTER);
    builder.max_header_list_size(MAX_HEAD as u32).initial_max_send_streams(0);
    builder.initial_stream_window_size(STREAM_WINDOW);
    builder.initial_connection_window_size(CONNECTION_WINDOW);
    // Frames for streams that their callers have left count towards this, and must not end the rest.
    builder.max_local_error_reset_streams(None);
    let stream = TokioIo::new(Socket::new(stream, side, stall_timeout));
    let (sender, connection) = builder.handshake(stream).await?;

    let connection = Rc::new(RefCell::new(connection));
    let running = Rc::downgrade(&connection);
    let max_streams =
        move || running.upgrade().map_or(0, |it| it.borrow().current_max_send_streams());
    let mut task = spawn_local(poll_fn(move |cx| Pin::new(&mut *connection.borrow_mut()).poll(cx)));
    while max_streams() == 0 {
        tokio::select! {
            () = heard.notified() => {}
            ended = &mut task => {
                ended??;
                return Err("it closed the connection without starting HTTP/2".into());
            }
        }
    }
    Ok(Version::Http2(sender, Rc::new(max_streams)))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::Full;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_was_answered_early_closes_once_its_upload_has_left() {
        let (patience, body) = (Duration::from_secs(60), Bytes::from(vec![b'x'; 1000]));
        let (ours, mut server) = duplex(100);
        let (builder, stream) = http1_client(ours, patience, Arc::default());
        let (mut sender, connection) = builder.handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let response = sender.send_request(Request::new(Full::new(body.clone())));
        server.read_u8().await.unwrap();
        server.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        response.await.unwrap();
        drop(sender);

        let mut received = Vec::new();
        timeout(patience, server.read_to_end(&mut received)).await.unwrap().unwrap();
        assert!(received.ends_with(&body));
    }
}
