//! Deciding where a request goes: by its path, by its port, or by the host that it names.

use std::convert::Infallible;
use std::fmt;
use std::rc::Rc;

use http::header::HOST;
use http::{Method, Request, Response, Uri, Version, request};
use hyper::body::Incoming;

use crate::answer::OwnAnswer;
use crate::body::{CallerBody, Download};
use crate::forward::{Addressed, forward};
use crate::forwarding;
use crate::headers::{self, Marks};
use crate::settings::{Port, Settings, Target};
use crate::worker::Worker;

/// How a connection came in.
pub enum Entry {
    Listener(Port),
    /// Within a CONNECT, which has already passed the access check.
    Tunnel(Origin),
}

/// A host, in lower case and without brackets, and a port.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Origin {
    pub host: String,
    pub port: u16,
}

impl Origin {
    pub fn new(host: &str, port: u16) -> Self {
        // A trailing dot, or another spelling of an address, names the same host, and must not
        // slip past its limits.
        let host = host.trim_matches(['[', ']']).trim_end_matches('.');
        let address = host.parse::<std::net::IpAddr>().map(|ip| ip.to_canonical().to_string());
        Self { host: address.unwrap_or_else(|_| host.to_ascii_lowercase()), port }
    }

    pub fn of(uri: &Uri) -> Option<Self> {
        let default = if uri.scheme_str() == Some("https") { 443 } else { 80 };
        Some(Self::new(uri.host()?, uri.port_u16().unwrap_or(default)))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Not an `async fn`, whose future would have room for the request twice.
pub fn handle(
    caller: Rc<(Rc<Worker>, Entry)>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Download>, Infallible>> {
    let (mut head, body) = request.into_parts();
    async move {
        let ((worker, entry), body) = (&*caller, CallerBody::from(body));
        let settings = worker.settings();
        if let Some(host) = head.uri.authority().and_then(|host| host.as_str().try_into().ok()) {
            head.headers.entry(HOST).or_insert(host);
        }
        let marks = Marks::of(&head.headers);
        let result = match destination(&settings, entry, &head, marks) {
            Ok(Destination::Upstream(target, addressed)) => {
                let result = forward(worker, target, addressed, &mut head, marks, body).await;
                headers::recycle(head.headers);
                result
            }
            // Boxed, so that the rarer ways in add nothing to the size of an ordinary call.
            Ok(Destination::Connect) => {
                Box::pin(forwarding::connect(worker, &settings, head)).await
            }
            Ok(Destination::Stranger(origin)) => {
                Box::pin(forwarding::pass_on(&settings, &origin, head, body)).await
            }
            Err(answer) => Err(answer),
        };
        Ok(result.unwrap_or_else(|it| if marks.grpc { it.into_grpc() } else { it.into_response() }))
    }
}

enum Destination<'a> {
    Upstream(&'a Target, Addressed),
    Connect,
    Stranger(Origin),
}

fn destination<'a>(
    settings: &'a Settings,
    entry: &Entry,
    head: &request::Parts,
    marks: Marks,
) -> Result<Destination<'a>, OwnAnswer<'a>> {
    let by_host = |origin: &Origin| {
        let target = settings.target_at(origin, head.uri.path())?;
        Some(Destination::Upstream(target, Addressed::ByHost))
    };
    let port = match entry {
        Entry::Tunnel(_) if head.method == Method::CONNECT => {
            return Err(OwnAnswer::bad_request(None, "it is a CONNECT within a tunnel"));
        }
        // The tunnel's host decides, as a `Host` header could name another upstream's.
        Entry::Tunnel(origin) => {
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
                Ok(by_host(&origin).unwrap_or(Destination::Stranger(origin)))
            }
            _ => Err(OwnAnswer::bad_request(None, "only http and https URLs can be proxied")),
        };
    }

    settings.access.check_caller(&head.headers, marks, is_http2).map_err(OwnAnswer::denied)?;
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
