//! Taking a request in: where it goes, who it is from, and whether that caller may go there.

mod answer;
mod cached;
mod connect;
mod destination;
mod fallback;
mod flight;
mod forward;
mod identify;
mod onward;
mod peer;
#[cfg(test)]
mod tests;
mod tunnel;
mod unguarded;

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use herdguard_runtime::driver::Identity;
use http::header::{CONNECTION, HOST};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, request};
use hyper::body::Incoming;
use tokio::time::Instant;

pub use self::answer::OwnAnswer;
pub use self::connect::Interception;
use self::destination::{Addressed, Destination, Route};
use self::fallback::Chain;
pub use self::forward::FirstOnConnection;
use self::forward::{Arrival, forward};
use self::identify::{Pass, Sender, Visit};
pub use self::peer::Peer;
use crate::message::CallerBody;
use crate::message::claims::Claims;
use crate::message::headers::HeaderFlags;
use crate::net::Site;
use crate::outbound::{Download, Pools};
use crate::settings::{Port, Settings};

/// What a request needs of the connection that it came on.
pub trait Caller: 'static {
    fn entry(&self) -> &Entry;
    fn peer(&self) -> &Peer;
    fn settings(&self) -> Arc<Settings>;
    fn pools(&self) -> &Pools;
    /// Whether this process is on its way out, so that further requests belong on a new connection.
    fn should_reconnect(&self) -> bool;
    /// Serves the requests within a CONNECT.
    fn intercept(&self, tunnel: Interception);
}

/// How a connection came in.
pub enum Entry {
    Listener(Port),
    /// Within a CONNECT, which has already passed the access check.
    Tunnel(Site, Box<Pass>),
}

/// Not an `async fn`, whose future would have room for the request twice.
pub fn handle(
    caller: Rc<impl Caller>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Download>, Infallible>> {
    let (mut head, body) = request.into_parts();
    async move {
        let settings = caller.settings();
        if let Some(host) = head.uri.authority().and_then(|host| host.as_str().try_into().ok()) {
            head.headers.entry(HOST).or_insert(host);
        }
        let (mut flags, mut facts, claims) = HeaderFlags::of_request(&head.headers);
        flags.over_tls = caller.peer().is_tls;
        let body =
            CallerBody::new(body, flags.expects_continue && head.version == Version::HTTP_11);
        let gate = body.gate.clone();
        let (version, is_connect) = (head.version, head.method == Method::CONNECT);
        let result = match admit(&settings, &*caller, &head, flags, claims) {
            Ok((Destination::Upstream(route), sender)) => {
                if let Some(added) = route.added {
                    facts = forward::replace_keys(&mut head.headers, added, &sender.token_headers);
                }
                if let (Addressed::ByPrefix(_), Some(problem)) =
                    (route.addressed, facts.base_url_problem())
                {
                    settings.warn_once(route.target.guard().name(), problem, || {
                        format!(
                            "{problem}; give this client the API's own URL, and use the guard as \
                             its forward proxy (`herdguard env` or `herdguard run`)"
                        )
                    });
                }
                let identity = &sender.identity;
                let arrival = Arrival { head: &mut head, flags, facts: &facts, identity };
                let result = if route.target.cache.is_none() && route.target.fallbacks.is_none() {
                    forward(&route, caller.pools(), arrival, body, None).await
                } else {
                    Box::pin(with_stand_ins(&caller, &settings, &route, &sender, arrival, body))
                        .await
                };
                result.inspect_err(|answer| log(&settings, identity, answer))
            }
            // Boxed, so that the rarer ways in add nothing to the size of an ordinary call.
            Ok((Destination::Connect, sender)) => {
                let identity = Arc::clone(&sender.identity);
                Box::pin(connect::answer(&*caller, &settings, head, sender))
                    .await
                    .inspect_err(|answer| log(&settings, &identity, answer))
            }
            Ok((Destination::Unguarded(origin), sender)) => {
                Box::pin(unguarded::pass_on(&settings, (&sender, flags), &origin, head, body))
                    .await
                    .inspect_err(|answer| log(&settings, &sender.identity, answer))
            }
            Err(answer) => Err(answer),
        };
        let mut response = result.unwrap_or_else(|answer| {
            answer.explain();
            if flags.grpc { answer.into_grpc() } else { answer.into_response() }
        });
        // There is no telling whether a body that was not asked for comes next, or another request.
        let is_out_of_step = gate.is_some_and(|gate| !gate.is_open());
        let is_last = caller.should_reconnect()
            && version != Version::HTTP_2
            && !opens_tunnel(is_connect, response.status());
        if is_out_of_step || is_last {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

/// The cache stands above the fallbacks, so that a fresh answer from one comes before a stale answer.
async fn with_stand_ins<'a>(
    caller: &Rc<impl Caller>,
    settings: &'a Arc<Settings>,
    route: &Route<'a>,
    sender: &Sender<'_>,
    Arrival { head, flags, facts, identity }: Arrival<'_>,
    body: CallerBody,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let fallbacks = &fallback::usable(settings, route, sender, head);
    let chain = Chain { settings, route, flags, facts, identity, fallbacks, began: Instant::now() };
    match &route.target.cache {
        Some(cache) => cached::call(caller, cache, &chain, head, body).await,
        None => chain.call(caller.pools(), head, body, false).await.result,
    }
}

fn log(settings: &Settings, from: &Identity, answer: &OwnAnswer<'_>) {
    answer.log_if_denied(&settings.access, || from.sender());
}

fn opens_tunnel(is_connect: bool, status: StatusCode) -> bool {
    status == StatusCode::SWITCHING_PROTOCOLS || (is_connect && status.is_success())
}

fn admit<'a>(
    settings: &'a Settings,
    caller: &impl Caller,
    head: &request::Parts,
    flags: HeaderFlags,
    claims: Claims<'_>,
) -> Result<(Destination<'a>, Sender<'a>), OwnAnswer<'a>> {
    let (door, found) = destination::find(settings, caller.entry(), head);
    let visit = Visit { head, flags, door, key_headers: destination::key_headers(&found) };
    let sender = visit.identify(claims, &settings.access, caller.peer())?;
    let log = |answer: &OwnAnswer<'_>| log(settings, &sender.identity, answer);
    let destination = found.inspect_err(log)?;
    if let Destination::Upstream(route) = &destination {
        if let Some(chosen) = &route.chosen {
            sender.check_allowed(chosen.pattern).inspect_err(log)?;
        }
        sender.check_allowed(route.target).inspect_err(log)?;
    }
    Ok((destination, sender))
}
