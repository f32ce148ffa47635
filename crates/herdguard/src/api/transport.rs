//! What the tower layer and the reqwest middleware share on their way into the pipeline.

use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, UdpSocket};
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::{Fault, HeaderFacts};
use herdguard_runtime::deadline::timeout_at;
use herdguard_runtime::driver::Departs;
use herdguard_runtime::pipeline::grpc::Framing;
use herdguard_runtime::pipeline::{
    Attempt, AttemptError, BoxError, Cause, Failure, Replay, Reply, Request, Shortage, Transport,
    Upload, causes,
};
use http::header::{CONTENT_LENGTH, UPGRADE};
use http::{HeaderMap, Method, Response, Uri};
use tokio::time::Instant;
use url::Position;

use super::body::BoxBody;
use super::call::MAX_TIMEOUT;
use crate::{Body, Guard, Refusal};

pub(super) struct Head<'a> {
    pub(super) method: &'a Method,
    pub(super) uri: &'a Uri,
    pub(super) headers: &'a HeaderMap,
    pub(super) timeout: Option<Duration>,
}

/// The user's own client, which connects as part of sending.
pub(super) trait Client {
    /// `length` is set if the guard has changed the body.
    fn send(
        &mut self,
        body: Body,
        length: Option<usize>,
    ) -> impl Future<Output = Result<Response<BoxBody>, AttemptError>> + Send;
}

struct ClientTransport<'a, C> {
    guard: &'a Guard,
    headers: &'a HeaderMap,
    length: Option<usize>,
    client: C,
}

/// Corrects the `Content-Length` of a request that has one.
pub(super) fn set_length(headers: &mut HeaderMap, length: Option<usize>) {
    if let Some((value, length)) = headers.get_mut(CONTENT_LENGTH).zip(length) {
        *value = length.into();
    }
}

impl<C: Client> Transport for ClientTransport<'_, C> {
    type Connection = ();
    type RequestBody = BoxBody;
    type ResponseBody = BoxBody;
    type Extra = ();

    fn headers(&self) -> Option<&HeaderMap> {
        Some(self.headers)
    }

    fn set_body_length(&mut self, length: usize) {
        self.length = Some(length);
    }

    fn ready(&self, _: Instant) -> Result<Departs, Cause> {
        self.guard.check_open().map_err(|closed| Cause::BadRequest(closed.into()))?;
        Ok(Departs::AtOnce)
    }

    async fn connect(&mut self, _: &Attempt<'_>) -> Result<(), AttemptError> {
        Ok(())
    }

    async fn send(
        &mut self,
        (): (),
        attempt: &Attempt<'_>,
        upload: &mut Upload<BoxBody>,
    ) -> Result<Reply<BoxBody, ()>, AttemptError> {
        let sending = self.client.send(Body::of_request(upload.body()), self.length);
        let response = timeout_at(attempt.deadline, sending).await;
        let response = response.ok_or_else(|| attempt.timed_out())??;
        Ok(Reply::new(response, Bytes::new(), Framing::Plain, ()))
    }
}

/// Only an error that is known to come from connecting counts as unsent.
pub(super) fn attempt_error(error: BoxError) -> AttemptError {
    if Refusal::find(&*error).is_some() {
        return AttemptError::Caller(Cause::BadRequest(error));
    }
    let has_kind =
        |kind| causes(&*error).any(|each| each.downcast_ref().map(io::Error::kind) == Some(kind));
    let connecting = causes(&*error)
        .any(|each| each.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect));
    let fault = match (connecting, has_kind(ErrorKind::TimedOut)) {
        (true, true) => Fault::ConnectTimeout,
        // This is how rustls reports a bad certificate or handshake.
        (true, false) if has_kind(ErrorKind::InvalidData) => Fault::Tls,
        (true, false) if is_local(&error) => Fault::Local,
        (true, false) => Fault::Connect,
        (false, true) => Fault::Timeout,
        (false, false) if has_kind(ErrorKind::ConnectionRefused) => Fault::Connect,
        (false, false) => Fault::Reset,
    };
    Failure { fault, error }.into()
}

/// Whether a failure to connect is this machine's own, in which case it is logged.
fn is_local(error: &BoxError) -> bool {
    // The address is not known here, and without IPv6 one of that family gives the same error.
    let has_ipv6 = || UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    let shortage = Shortage::behind(&**error).filter(|&it| it != Shortage::Ports || has_ipv6());
    shortage.map(Shortage::warn).is_some()
}

impl Guard {
    pub(super) async fn send(
        &self,
        head: Head<'_>,
        body: BoxBody,
        client: impl Client,
    ) -> Result<Response<Body>, BoxError> {
        let url = &self.upstream.config.url;
        // A proxy's caller would write only what follows the path of the upstream's URL.
        let base = herdguard_core::base_length(url.path(), head.uri.path()).unwrap_or(0);
        let own_host = &url[Position::BeforeHost..Position::BeforePath];
        let request = Request {
            method: head.method,
            other_host: head.uri.authority().map(|it| it.as_str()).filter(|&it| it != own_host),
            uri: head.uri,
            prefix: base,
            headers: &HeaderFacts::of(head.headers),
            identity: Some(&self.identity),
            route: self.route,
            timeout: head.timeout.map(|timeout| timeout.min(MAX_TIMEOUT)),
            is_grpc: false,
            is_upgrade: head.headers.contains_key(UPGRADE),
            awaits_continue: false,
            replay: Replay::WholeOnly,
            traceparent: None,
        };
        let mut transport =
            ClientTransport { guard: self, headers: head.headers, length: None, client };
        match self.upstream.pipeline.call(&request, body, &mut transport, None).await {
            Ok((response, ())) => Ok(response.map(Body::of_response)),
            Err(error) => Err(match error.cause {
                Cause::Refused(refusal, _) => Refusal::new(self.name(), Some(*refusal)).into(),
                Cause::BadRequest(error) => error,
                Cause::SlowCaller => io::Error::from(ErrorKind::TimedOut).into(),
                // A failure to connect must not hide that an earlier attempt may have arrived.
                Cause::Failed { last, earlier_sent } => earlier_sent.unwrap_or(last).error,
            }),
        }
    }
}
