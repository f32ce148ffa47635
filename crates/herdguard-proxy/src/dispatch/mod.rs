//! Deciding where a request goes: by its path, by its port, or by the host that it names.

mod answer;
mod connect;
mod forward;
mod tunnel;
mod unguarded;

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{CONNECTION, HOST, USER_AGENT};
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, request};
use hyper::body::Incoming;

pub use self::answer::OwnAnswer;
pub use self::connect::Interception;
pub use self::forward::FirstOnConnection;
use self::forward::{Addressed, Arrival, forward};
use crate::message::CallerBody;
use crate::message::headers::HeaderFlags;
use crate::net::Origin;
use crate::net::listener::own_addresses;
use crate::outbound::{Download, Pools};
use crate::settings::{Pass, Port, Settings, Target};

/// What a request needs of the connection that it came on.
pub trait Caller {
    fn entry(&self) -> &Entry;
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
    Tunnel(Origin, Pass),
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
        let (flags, facts) = HeaderFlags::of_request(&head.headers);
        let body =
            CallerBody::new(body, flags.expects_continue && head.version == Version::HTTP_11);
        let gate = body.gate.clone();
        let (version, is_connect) = (head.version, head.method == Method::CONNECT);
        let result = match destination(&settings, caller.entry(), &head, flags) {
            Ok(Destination::Upstream(target, addressed)) => {
                if let (Addressed::ByPrefix(_), Some(problem)) =
                    (addressed, facts.base_url_problem())
                {
                    settings.warn_once(target.guard().name(), problem, || {
                        format!(
                            "{problem}; give this client the API's own URL, and use the guard as \
                             its forward proxy (`herdguard env` or `herdguard run`)"
                        )
                    });
                }
                let arrival = Arrival { head: &mut head, flags, facts: &facts, addressed };
                forward(target, caller.pools(), arrival, body).await
            }
            // Boxed, so that the rarer ways in add nothing to the size of an ordinary call.
            Ok(Destination::Connect) => Box::pin(connect::answer(&*caller, &settings, head)).await,
            Ok(Destination::Unguarded(origin)) => {
                Box::pin(unguarded::pass_on(&settings, &origin, head, body)).await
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

fn opens_tunnel(is_connect: bool, status: StatusCode) -> bool {
    status == StatusCode::SWITCHING_PROTOCOLS || (is_connect && status.is_success())
}

enum Destination<'a> {
    Upstream(&'a Target, Addressed),
    Connect,
    Unguarded(Origin),
}

fn destination<'a>(
    settings: &'a Settings,
    entry: &Entry,
    head: &request::Parts,
    flags: HeaderFlags,
) -> Result<Destination<'a>, OwnAnswer<'a>> {
    let by_host = |origin: &Origin| {
        let target = settings.target_at(origin, head.uri.path())?;
        Some(Destination::Upstream(target, Addressed::ByHost))
    };
    let port = match entry {
        Entry::Tunnel(..) if head.method == Method::CONNECT => {
            return Err(OwnAnswer::bad_request(None, "it is a CONNECT within a tunnel"));
        }
        // The tunnel's host decides, as a `Host` header could name another upstream's.
        Entry::Tunnel(origin, pass) => {
            settings.access.check_tunnel(pass).map_err(|it| OwnAnswer::denied(it).closing())?;
            return by_host(origin).ok_or_else(|| OwnAnswer::unknown_host(origin));
        }
        Entry::Listener(port) => port,
    };

    // In HTTP/2 every request has an authority, so that does not mark one meant for a proxy.
    let is_http2 = head.version == Version::HTTP_2;
    let origin = Origin::of(&head.uri);
    if head.method == Method::CONNECT || (origin.is_some() && !is_http2) {
        settings.access.check_proxy_user(&head.headers).map_err(OwnAnswer::denied)?;
        return match (port, origin, head.uri.scheme_str()) {
            (Port::Own(_), ..) => {
                Err(OwnAnswer::bad_request(None, "an upstream's own port is not a forward proxy"))
            }
            _ if head.method == Method::CONNECT => Ok(Destination::Connect),
            (_, Some(origin), Some("http" | "https")) => {
                let origin = proxied_twice(&origin, head).unwrap_or(origin);
                Ok(by_host(&origin).unwrap_or(Destination::Unguarded(origin)))
            }
            _ => Err(OwnAnswer::bad_request(None, "only http and https URLs can be proxied")),
        };
    }

    settings.access.check_caller(&head.headers, flags, is_http2).map_err(OwnAnswer::denied)?;
    let named = |name: &str, prefix| {
        Some(Destination::Upstream(settings.target(name)?, Addressed::ByPrefix(prefix)))
    };
    let found = match port {
        Port::Own(port) => named(settings.name_on(*port).unwrap_or_default(), 0),
        Port::Shared => {
            // A gRPC client cannot add a prefix, but it can set its authority.
            let path = head.uri.path().strip_prefix('/').unwrap_or_default();
            let end = path.bytes().position(|byte| byte == b'/');
            let name = end.and_then(|end| path.get(..end)).unwrap_or(path);
            named(name, name.len() + 1).or_else(|| {
                let origin = origin?;
                let secure = Origin { port: head.uri.port_u16().unwrap_or(443), ..origin.clone() };
                named(head.uri.host()?, 0).or_else(|| by_host(&secure)).or_else(|| by_host(&origin))
            })
        }
    };
    found.ok_or_else(|| OwnAnswer::unknown_upstream(&settings.names))
}

/// Where a request was meant to go, if its URL has the proxy's port in place of its own.
///
/// axios up to 1.18.0 and Node's own agent both apply `HTTP_PROXY`. The second takes the port that
/// the first chose to connect to, and writes it into the URL. Only `Host` still has the right one.
fn proxied_twice(origin: &Origin, head: &request::Parts) -> Option<Origin> {
    let host = head.headers.get(HOST).filter(|_| head.uri.port().is_some())?.as_bytes();
    if head.uri.authority()?.as_str().as_bytes() == host {
        return None;
    }
    let host = Authority::try_from(host).ok()?;
    let default_port = if head.uri.scheme_str() == Some("https") { 443 } else { 80 };
    let meant = Origin::new(host.host(), host.port_u16().unwrap_or(default_port));
    // In a container, the port that the caller knows may not be one that the guard listens on.
    let is_axios =
        head.headers.get(USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"axios/"));
    let is_own_port = || own_addresses().iter().any(|address| address.port() == origin.port);
    (meant.host == origin.host && (is_axios || is_own_port())).then_some(meant)
}
