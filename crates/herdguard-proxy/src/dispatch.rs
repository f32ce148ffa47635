//! Deciding where a request goes: by its path, by its port, or by the host that it names.

use std::fmt;
use std::rc::Rc;

use http::header::HOST;
use http::{Method, Request, Response, Uri, Version, request};

use crate::answer::OwnAnswer;
use crate::body::{CallerBody, Download};
use crate::forward::{Addressed, forward};
use crate::settings::{Port, Settings, Target};
use crate::worker::Worker;
use crate::{forwarding, grpc};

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

pub async fn handle(
    worker: &Rc<Worker>,
    entry: &Entry,
    request: Request<CallerBody>,
) -> Response<Download> {
    let settings = worker.settings();
    let (mut head, body) = request.into_parts();
    if let Some(host) = head.uri.authority().and_then(|host| host.as_str().try_into().ok()) {
        head.headers.entry(HOST).or_insert(host);
    }
    let is_grpc = grpc::is_grpc(&head.headers);
    let result = match destination(&settings, entry, &head) {
        Ok(Destination::Upstream(target, addressed)) => {
            forward(worker, target, addressed, head, body).await
        }
        // Boxed, so that the rarer ways in add nothing to the size of an ordinary call.
        Ok(Destination::Connect) => Box::pin(forwarding::connect(worker, &settings, head)).await,
        Ok(Destination::Stranger(origin)) => {
            Box::pin(forwarding::pass_on(&settings, &origin, head, body)).await
        }
        Err(answer) => Err(answer),
    };
    result
        .unwrap_or_else(|answer| if is_grpc { answer.into_grpc() } else { answer.into_response() })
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
        Entry::Tunnel(origin) => return by_host(origin).ok_or(OwnAnswer::unknown_host(origin)),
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

    settings.access.check_caller(&head.headers, is_http2).map_err(OwnAnswer::denied)?;
    let named = |name: &str, prefix| {
        Some(Destination::Upstream(settings.target(name)?, Addressed::ByPrefix(prefix)))
    };
    let found = match port {
        Port::Own(port) => named(settings.name_on(*port).unwrap_or_default(), 0),
        Port::Shared => {
            // A gRPC client cannot add a prefix, but it can set its authority.
            let name = head.uri.path().split('/').nth(1).unwrap_or_default();
            named(name, name.len() + 1).or_else(|| {
                let origin = origin?;
                let secure = Origin { port: head.uri.port_u16().unwrap_or(443), ..origin.clone() };
                named(head.uri.host()?, 0).or_else(|| by_host(&secure)).or_else(|| by_host(&origin))
            })
        }
    };
    found.ok_or_else(|| OwnAnswer::unknown_upstream(&settings.names))
}
