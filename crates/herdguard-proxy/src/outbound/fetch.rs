//! The guard's own requests: for a provider's usage, to an alert channel, or to the admin API.

use std::sync::Arc;

use bytes::Bytes;
use herdguard_core::Fault;
use herdguard_runtime::deadline::timeout_at;
use herdguard_runtime::pipeline::Failure;
use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;

use super::failure::{in_connecting, in_exchange};
use super::sender::http1_client;
use super::{Endpoint, HttpVersion};

const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("herdguard/", env!("CARGO_PKG_VERSION")));

impl Endpoint {
    /// Sends one request on a connection of its own, and waits until `deadline` for the head of the
    /// response. It follows no redirect, as that would take a credential along.
    pub async fn fetch(
        &self,
        mut request: Request<Bytes>,
        deadline: Instant,
    ) -> Result<Response<Incoming>, Failure> {
        request.headers_mut().entry(HOST).or_insert_with(|| self.host.clone());
        request.headers_mut().entry(USER_AGENT).or_insert(AGENT);
        self.address(&mut request, false);

        let allowed = deadline.saturating_duration_since(Instant::now());
        let late = |fault| Failure::timed_out(fault, format!("timed out after {allowed:.1?}"));
        let connected = timeout_at(deadline, self.connect()).await;
        let mut sender = connected.ok_or_else(|| late(Fault::ConnectTimeout))??;
        let response = timeout_at(deadline, sender.send_request(request.map(Full::new))).await;
        response.ok_or_else(|| late(Fault::Timeout))?.map_err(in_exchange)
    }

    /// The same over HTTP/2, for a request whose URI is whole. It has no deadline of its own.
    pub async fn fetch_http2(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Incoming>, Failure> {
        let stream = self.dial(true).await?;
        match &self.tls {
            Some(tls) => {
                exchange_http2(tls.handshake(stream, HttpVersion::Http2).await?, request).await
            }
            None => exchange_http2(stream, request).await,
        }
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>, Failure> {
        let stream = self.dial(self.tls.is_some()).await?;
        match &self.tls {
            Some(tls) => self.start(tls.handshake(stream, HttpVersion::Http1).await?).await,
            None => self.start(stream).await,
        }
    }

    async fn start(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<SendRequest<Full<Bytes>>, Failure> {
        let (builder, stream) = http1_client(stream, self.stall_timeout, Arc::new(true.into()));
        let started = builder.handshake(stream).await;
        let (sender, connection) = started.map_err(in_connecting)?;
        // It ends once the response has been read or dropped.
        tokio::spawn(connection);
        Ok(sender)
    }
}

async fn exchange_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Bytes>,
) -> Result<Response<Incoming>, Failure> {
    let started = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await;
    let (mut sender, connection) = started.map_err(in_connecting)?;
    tokio::spawn(connection);
    sender.send_request(request.map(Full::new)).await.map_err(in_exchange)
}
