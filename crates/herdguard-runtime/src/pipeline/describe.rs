//! The first phase: saying what a call is, in the terms that the policies use.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::policy::{CallPolicy, UpstreamPolicy};
use herdguard_core::{Bucket, Endpoint, HeaderFacts, HttpRequest, Label, RouteId};
use http::{HeaderValue, Method, Uri};
use xxhash_rust::xxh3::xxh3_64;

use super::body::{Arrival, ByteStream, ReadAhead, Replay, Upload};
use super::failure::Cause;
use crate::driver::{Identity, Subject};

/// How long a body may take to arrive before it is streamed. The loop guard has to see a body before
/// it is sent, and a caller that streams must not be held up; in gRPC that is common.
const READ_AHEAD_TIME: Duration = Duration::from_millis(100);
const GRPC_READ_AHEAD_TIME: Duration = Duration::from_millis(10);

/// All that the pipeline needs of a request, but its body.
pub struct Request<'a> {
    pub method: &'a Method,
    pub uri: &'a Uri,
    /// How many bytes at the start of the path only stand for the upstream.
    pub prefix: usize,
    /// The host, if it is not the upstream's own. One path on two hosts is two requests.
    pub other_host: Option<&'a str>,
    pub headers: &'a HeaderFacts,
    pub identity: Option<&'a Arc<Identity>>,
    /// Overrides the route that the method and the path would choose.
    pub route: Option<RouteId>,
    /// The caller's own limit on the whole call.
    pub timeout: Option<Duration>,
    pub is_grpc: bool,
    /// It asks for a WebSocket.
    pub is_upgrade: bool,
    /// Its body will not come before the upstream has asked for it.
    pub awaits_continue: bool,
    pub replay: Replay,
    pub traceparent: Option<HeaderValue>,
}

impl Request<'_> {
    pub(super) fn path(&self) -> &str {
        self.uri.path().get(self.prefix..).unwrap_or_default()
    }

    pub(super) fn route(&self, policy: &UpstreamPolicy) -> RouteId {
        self.route.unwrap_or_else(|| policy.route_for(self.method, self.path()))
    }
}

/// `whole` is set for a request that is read to its end before it leaves.
pub(super) async fn describe<B: ByteStream>(
    request: &Request<'_>,
    (upstream, own_host): (&UpstreamPolicy, Label),
    (route, policy): (RouteId, &CallPolicy),
    body: B,
    whole: Option<ReadAhead>,
) -> Result<(herdguard_core::Request, Subject, Upload<B>), Cause> {
    let wait = if request.is_grpc { GRPC_READ_AHEAD_TIME } else { READ_AHEAD_TIME };
    let wait = if request.awaits_continue { Duration::ZERO } else { wait };
    let (upload, identity) = Upload::read(
        body,
        policy.retry.replay_buffer,
        whole.unwrap_or(wait.into()),
        request.replay,
    )
    .await
    .map_err(Cause::BadRequest)?;
    let path = match request.other_host {
        Some(host) => Cow::Owned([host, request.path()].concat()),
        None => Cow::Borrowed(request.path()),
    };
    let http = HttpRequest {
        method: request.method,
        path: &path,
        query: request.uri.query().unwrap_or_default(),
        headers: request.headers,
        body: identity.as_deref(),
    };
    let start = if identity.is_none() { upload.start() } else { Bytes::new() };
    let (mut description, names) = http.describe_with_names(&start, route, policy);
    let bucket = policy.buckets.iter().find(|(pattern, _)| pattern.matches(request.path()));
    description.bucket = bucket.map(|(_, name)| Bucket::named(name.as_bytes()));
    // Customers' webhooks on one host differ only by the ids in their paths.
    if upstream.has_many_hosts && request.method == Method::POST {
        description.endpoint = Endpoint(description.endpoint.0 ^ xxh3_64(path.as_bytes()) as u32);
    }
    description.timeout = request.timeout;
    description.labels.host = request.other_host.map_or(own_host, Label::of);
    if let Some(identity) = request.identity {
        description.labels = identity.labels(description.labels.host);
    }
    description.is_uploading =
        upload.arrival().is_some_and(|arrival| arrival() != Arrival::Complete);
    let subject = Subject::new(request.method.clone(), request.uri, request.prefix)
        .traced(request.traceparent.clone())
        .sent_by(request.identity.cloned())
        .in_lane(request.other_host, names);
    Ok((description, subject, upload))
}
