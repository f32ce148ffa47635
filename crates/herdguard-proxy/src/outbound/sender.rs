//! Starting HTTP on a new connection, and sending on it in either version.

use std::time::Duration;

use futures_util::future::Either;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{AbortHandle, spawn_local};

use super::Outgoing;
use crate::net::Local;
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

pub enum Sender {
    /// The task is aborted to cancel an attempt, which closes the connection.
    Http1(http1::SendRequest<Outgoing>, AbortHandle),
    Http2(http2::SendRequest<Outgoing>),
}

pub(super) fn http1_builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_HEAD);
    builder
}

impl Sender {
    pub(super) async fn start(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_http2: bool,
        stall_timeout: Duration,
    ) -> hyper::Result<Self> {
        let stream = TokioIo::new(Socket::new(stream, Side::Upstream { is_http2 }, stall_timeout));
        if is_http2 {
            let mut builder = http2::Builder::new(Local);
            builder.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER);
            builder.max_header_list_size(MAX_HEAD as u32);
            builder.initial_stream_window_size(STREAM_WINDOW);
            builder.initial_connection_window_size(CONNECTION_WINDOW);
            let (sender, connection) = builder.handshake(stream).await?;
            spawn_local(connection);
            return Ok(Self::Http2(sender));
        }
        let (sender, connection) = http1_builder().handshake(stream).await?;
        Ok(Self::Http1(sender, spawn_local(connection.with_upgrades()).abort_handle()))
    }

    pub fn is_http2(&self) -> bool {
        matches!(self, Self::Http2(_))
    }

    pub(super) fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_ready(),
            Self::Http2(sender) => sender.is_ready(),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender, _) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    /// Another handle on a connection that many calls can use at once.
    pub(super) fn share(&self) -> Option<Self> {
        match self {
            Self::Http1(..) => None,
            Self::Http2(sender) => Some(Self::Http2(sender.clone())),
        }
    }

    /// Not an `async fn`, whose future would have room for the request.
    pub fn try_send_request(
        &mut self,
        request: Request<Outgoing>,
    ) -> impl Future<Output = Sent> + use<> {
        match self {
            Self::Http1(sender, _) => Either::Left(sender.try_send_request(request)),
            Self::Http2(sender) => Either::Right(sender.try_send_request(request)),
        }
    }

    pub async fn send_request(
        &mut self,
        request: Request<Outgoing>,
    ) -> hyper::Result<Response<Incoming>> {
        self.try_send_request(request).await.map_err(TrySendError::into_error)
    }
}
