//! The guard as a forward proxy, for clients that take `HTTPS_PROXY` and not a base URL.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use herdguard_core::policy::LONG_TIMEOUT;
use herdguard_core::{Ending, Estimate, Fault, Label, Outcome, Request};
use herdguard_runtime::deadline::timeout_at;
use herdguard_runtime::driver::{Departs, Identity, Next, Subject};
use herdguard_runtime::pipeline::Failure;
use http::header::{CONNECTION, USER_AGENT};
use http::{HeaderMap, Response, request};
use hyper::upgrade::OnUpgrade;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use super::answer::OwnAnswer;
use super::identify::{Pass, Sender};
use super::{Caller, tunnel, unguarded};
use crate::net::Origin;
use crate::outbound::Download;
use crate::settings::{Settings, Target};

/// Node 22.24 drops a socket that has bytes to read when a request is given it. Its proxy agents
/// send their TLS hello just before that, and over loopback the answer comes too soon.
const NODE_HELLO_DELAY: Duration = Duration::from_millis(10);

/// A tunnel to an upstream's host, whose requests the guard serves itself.
pub struct Interception {
    pub stream: OnUpgrade,
    pub origin: Origin,
    pub pass: Box<Pass>,
    pub upstream: String,
    /// `None` if the upstream speaks plain HTTP.
    pub tls: Option<TlsAcceptor>,
    /// How long to wait before answering the client's TLS hello.
    pub hello_delay: Duration,
}

/// Answers a CONNECT. For a host that the guard can see into, it always says yes and refuses
/// calls within: a refused CONNECT is a network error, which keeps a buggy loop alive.
pub async fn answer<'a>(
    caller: &impl Caller,
    settings: &'a Settings,
    mut head: request::Parts,
    sender: Sender<'a>,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let origin = Origin::of(&head.uri).filter(|_| head.uri.port().is_some());
    let (Some(origin), Some(stream)) = (origin, head.extensions.remove::<OnUpgrade>()) else {
        return Err(OwnAnswer::bad_request(None, "CONNECT needs a host and a port"));
    };
    let Some(target) = settings.target_at(&origin, "") else {
        let upstream = unguarded::dial(settings, sender.settings, &origin).await?;
        return Ok(join(stream, upstream, unguarded::IDLE));
    };
    let tls = match settings.authority.acceptors.get(&origin.host) {
        _ if target.url.scheme() == "http" => None,
        Some(acceptor) => Some(acceptor.clone()),
        None => {
            sender.check_allowed(target)?;
            if target.added.is_some() {
                settings.warn_once(target.guard().name(), "blind headers", || {
                    "a tunnel hides its requests, so `headers` cannot be set on them, and any token \
                     in them reaches the API; set `intercept: true`, or use the guard as a base URL"
                        .to_owned()
                });
            }
            settings.warn_once(target.guard().name(), "blind", || {
                "a tunnel hides its requests, so each connection counts as one call; \
                 set `intercept: true` to guard every request"
                    .to_owned()
            });
            let upstream = open_blind(target, &head, sender.identity).await?;
            // The wait for a response is silence too, from outside the tunnel.
            let timeout = &target.guard().policy().calls.timeout;
            return Ok(join(
                stream,
                upstream,
                timeout.idle(LONG_TIMEOUT).max(timeout.attempt(LONG_TIMEOUT)),
            ));
        }
    };

    let upstream = target.guard().name().to_owned();
    let hello_delay = if is_node_agent(&head.headers) { NODE_HELLO_DELAY } else { Duration::ZERO };
    let pass = Box::new(sender.into_pass());
    caller.intercept(Interception { stream, origin, pass, upstream, tls, hello_delay });
    Ok(Response::new(Bytes::new().into()))
}

/// `https-proxy-agent`, which axios uses, sends one of these headers and no `User-Agent`.
fn is_node_agent(connect: &HeaderMap) -> bool {
    !connect.contains_key(USER_AGENT)
        && (connect.contains_key(CONNECTION) || connect.contains_key("proxy-connection"))
}

/// Without interception the guard sees only the connection, so that is the call that it guards.
async fn open_blind<'a>(
    target: &'a Target,
    head: &request::Parts,
    identity: Arc<Identity>,
) -> Result<TcpStream, OwnAnswer<'a>> {
    let name = target.guard().name();
    let labels = identity.labels(Label::of(target.url.host_str().unwrap_or_default()));
    let subject = Subject::new(head.method.clone(), &head.uri, 0).sent_by(Some(identity));
    // Whatever is paid for within it cannot be seen, even where a unit has a price.
    let unmetered = target.guard().policy().calls.metering.is_on().then(Estimate::unmetered);
    let mut call = target.guard().begin_metered(
        Request { labels, ..Request::default() },
        unmetered.as_ref(),
        subject,
        Departs::Later,
    );
    let mut failure = Failure::new(Fault::ConnectTimeout, "timed out");
    loop {
        let deadline = match call.admitted().await {
            Next::Send { deadline } => deadline,
            Next::Refuse(refusal) => return Err(OwnAnswer::refusal(name, refusal)),
            Next::Done { .. } => {
                let answer = OwnAnswer::fault(name, &failure).after(call.attempts(), false);
                call.end(Ending::Completed);
                return Err(answer);
            }
        };
        let connect_by = Instant::now() + target.guard().policy().calls.timeout.connect;
        failure = match timeout_at(deadline.min(connect_by), target.endpoint.dial(true)).await {
            Some(Ok(upstream)) => {
                call.report(Outcome::status(200), true);
                call.end(Ending::Completed);
                return Ok(upstream);
            }
            Some(Err(failure)) => failure,
            None => Failure::new(Fault::ConnectTimeout, "timed out"),
        };
        call.report(Outcome::Failed(failure.fault), true);
    }
}

fn join(caller: OnUpgrade, upstream: TcpStream, idle: Duration) -> Response<Download> {
    tunnel::join(caller, async { Ok(upstream) }, idle);
    Response::new(Bytes::new().into())
}
