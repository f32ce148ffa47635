//! The guard as a forward proxy, for clients that take `HTTPS_PROXY` and not a base URL.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use herdguard_config::HostPattern;
use herdguard_core::policy::LONG_TIMEOUT;
use herdguard_core::{Ending, Estimate, Fault, Label, LaneNames, Outcome, Request};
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
use super::destination::site_of;
use super::identify::{Pass, Sender};
use super::{Caller, tunnel, unguarded};
use crate::net::{Origin, Site};
use crate::outbound::{Download, barred_by};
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
    /// The host's scheme is not known, so the client may speak plain HTTP in spite of `tls`.
    pub may_be_plain: bool,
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
    let Some((target, origin)) = find(settings, &origin, &head)? else {
        let upstream = unguarded::dial(settings, sender.settings, &origin).await?;
        return Ok(join(
            stream,
            upstream,
            unguarded::IDLE,
            unguarded::watch_tunnel(settings, &sender, origin),
        ));
    };
    let is_plain = target.url.scheme() == "http";
    let tls = match &settings.authority {
        _ if is_plain => None,
        authority if target.has_hosts() => authority.acceptor_on_demand(&origin.host),
        authority => authority.acceptor(&origin.host),
    };
    if tls.is_none() && !is_plain {
        sender.check_allowed(target)?;
        warn_of_blindness(settings, target);
        let (upstream, request) = open_blind(target, origin, &head, sender.identity).await?;
        // The wait for a response is silence too, from outside the tunnel.
        let timeout = target.guard().policy().calls.timeouts();
        let idle = timeout.idle(LONG_TIMEOUT).max(timeout.attempt(LONG_TIMEOUT));
        let guard = target.guard().clone();
        // During a pause, the next bytes from the caller may be a new request.
        return Ok(join(stream, upstream, idle, move |_| guard.is_paused_for(&request)));
    }

    let upstream = target.guard().name().to_owned();
    let hello_delay = if is_node_agent(&head.headers) { NODE_HELLO_DELAY } else { Duration::ZERO };
    let pass = Box::new(sender.into_pass());
    let may_be_plain = target.has_hosts();
    caller.intercept(Interception {
        stream,
        origin,
        pass,
        upstream,
        tls,
        may_be_plain,
        hello_delay,
    });
    Ok(Response::new(Bytes::new().into()))
}

/// The upstream at the host, or else the best pattern. Also gives the host as that one spells it.
fn find<'a>(
    settings: &'a Settings,
    origin: &Origin,
    head: &request::Parts,
) -> Result<Option<(&'a Target, Origin)>, OwnAnswer<'a>> {
    if let Some(target) = settings.target_at(origin, "") {
        return Ok(Some((target, origin.clone())));
    }
    let Some(Site { origin, .. }) = site_of(settings, head, true)? else { return Ok(None) };
    let target = settings.target_at(&origin, "").or_else(|| settings.target_matching(&origin.host));
    Ok(target.map(|target| (target, origin)))
}

fn warn_of_blindness(settings: &Settings, target: &Target) {
    let name = target.guard().name();
    settings.warn_once(name, "blind", || {
        let advice = if settings.patterns.of(name).any(|it| *it == HostPattern::Any) {
            format!("`*` is never intercepted, so call /{name}/https://HOST/PATH")
        } else {
            "set `intercept: true`".to_owned()
        };
        format!(
            "a tunnel hides its requests, so each connection counts as one call; {advice} to guard \
             every request"
        )
    });
    if target.added.is_some() {
        settings.warn_once(name, "blind headers", || {
            "`headers` cannot be set within a blind tunnel, and a token that stands in for the key \
             reaches the API; set `intercept: true`, or use the guard as a base URL"
                .to_owned()
        });
    }
}

/// `https-proxy-agent`, which axios uses, sends one of these headers and no `User-Agent`.
fn is_node_agent(connect: &HeaderMap) -> bool {
    !connect.contains_key(USER_AGENT)
        && (connect.contains_key(CONNECTION) || connect.contains_key("proxy-connection"))
}

/// Without interception the guard sees only the connection, so that is the call that it guards.
async fn open_blind<'a>(
    target: &'a Target,
    origin: Origin,
    head: &request::Parts,
    identity: Arc<Identity>,
) -> Result<(TcpStream, Request), OwnAnswer<'a>> {
    let name = target.guard().name();
    let barred = |barred| OwnAnswer::barred(barred).for_upstream(name);
    target.endpoint.check_literal(&origin).map_err(barred)?;
    // The scheme within is unknown, so either's default port is left out of the host's name.
    let site = target.has_hosts().then_some(Site { is_secure: origin.port != 80, origin });
    let chosen = site.as_ref().map(|site| target.endpoint.at(site)).transpose();
    let chosen = chosen.map_err(|problem| OwnAnswer::bad_request(Some(name), &problem))?;
    let endpoint = chosen.as_ref().unwrap_or(&target.endpoint);
    let other_host = site.map(|site| site.authority());
    let host = other_host.as_deref().or(target.url.host_str()).unwrap_or_default();
    let request = Request { labels: identity.labels(Label::of(host)), ..Request::default() };
    let subject = Subject::new(head.method.clone(), &head.uri, 0)
        .sent_by(Some(identity))
        .in_lane(other_host.as_deref(), LaneNames::default());
    // Whatever is paid for within it cannot be seen, even where a unit has a price.
    let unmetered = target.guard().policy().calls.metering.is_on().then(Estimate::unmetered);
    let mut call =
        target.guard().begin_metered(request, unmetered.as_ref(), subject, Departs::Later);
    let mut failure = Failure::new(Fault::ConnectTimeout, "timed out");
    loop {
        let deadline = match call.admitted().await {
            Next::Send { deadline } => deadline,
            // A tunnel is only a connection, which costs its caller nothing to try.
            Next::CheckHealth { .. } => {
                call.report_health(None);
                continue;
            }
            Next::Refuse(refusal) => return Err(OwnAnswer::refusal(name, refusal)),
            Next::Done { .. } => {
                let answer = OwnAnswer::fault(name, &failure).after(call.attempts(), false);
                call.end(Ending::Completed);
                return Err(answer);
            }
        };
        let connect_by = Instant::now() + target.guard().policy().calls.timeouts().connect;
        failure = match timeout_at(deadline.min(connect_by), endpoint.dial(true)).await {
            Some(Ok(upstream)) => {
                call.report(Outcome::status(200), true);
                call.end(Ending::Completed);
                return Ok((upstream, request));
            }
            Some(Err(failure)) => failure,
            None => Failure::new(Fault::ConnectTimeout, "timed out"),
        };
        if let Some(why) = barred_by(&failure) {
            // Nothing has left, so nothing is charged.
            call.begin_connecting();
            call.end(Ending::BadRequest);
            return Err(barred(why));
        }
        call.report(Outcome::Failed(failure.fault), true);
    }
}

fn join(
    caller: OnUpgrade,
    upstream: TcpStream,
    idle: Duration,
    must_close: impl FnMut(&[u8]) -> bool + 'static,
) -> Response<Download> {
    tunnel::join(caller, async { Ok(upstream) }, idle, must_close);
    Response::new(Bytes::new().into())
}
