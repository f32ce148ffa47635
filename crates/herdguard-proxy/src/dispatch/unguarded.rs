//! Hosts that are not configured. With `unknown_hosts: tunnel` they are reached with no policy.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::{CallerConfig, TlsConfig, UnknownHosts};
use herdguard_core::Fault;
use herdguard_runtime::pipeline::{Failure, Replay, Upload};
use http::{Response, Version, request};
use hyper::upgrade::OnUpgrade;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use url::Url;

use super::answer::OwnAnswer;
use super::identify::Sender;
use super::tunnel;
use crate::message::CallerBody;
use crate::message::headers::{self, HeaderFlags};
use crate::net::tls::HANDSHAKE_RECORD;
use crate::net::{Origin, Site, bare_host, dial, reach};
use crate::outbound::{
    Download, Endpoint, HttpVersion, Pool, RequestHead, Reuse, in_dialling, in_exchange, reply,
};
use crate::settings::{Settings, UnguardedCall};

const CONNECT_TIME: Duration = Duration::from_secs(30);

/// Long, since these calls were never meant to be limited.
pub const IDLE: Duration = Duration::from_secs(3600);

const NAME: &str = "the host";

fn fault<'a>(failure: Failure) -> OwnAnswer<'a> {
    OwnAnswer::fault(NAME, &failure).for_no_upstream()
}

/// The addresses that are checked are the ones dialled, so DNS cannot change in between.
async fn endpoint<'a>(
    settings: &'a Settings,
    caller: &CallerConfig,
    url: &str,
    origin: &Origin,
) -> Result<Endpoint, OwnAnswer<'a>> {
    if settings.unknown_hosts == UnknownHosts::Refuse {
        return Err(OwnAnswer::unknown_host(origin));
    }
    if caller.upstreams.is_some() {
        return Err(OwnAnswer::not_allowed(caller, None));
    }
    let invalid = |_| OwnAnswer::bad_request(None, "its host is not valid");
    let url: Url = url.parse().map_err(|error: url::ParseError| invalid(error.to_string()))?;
    let endpoint =
        Endpoint::with_tls(&url, &TlsConfig::default(), IDLE, &mut settings.clients.lock());
    let endpoint = endpoint.map_err(invalid)?;
    let literal = bare_host(&url).parse::<IpAddr>();
    let found: Vec<SocketAddr> = match literal {
        Ok(ip) => vec![(ip, origin.port).into()],
        // The outbound proxy looks names up, and applies its own rules to them.
        Err(_) if endpoint.is_proxied() && origin.host != "localhost" => return Ok(endpoint),
        Err(_) => match timeout(CONNECT_TIME, dial::resolve(&origin.host, origin.port)).await {
            Ok(Ok(found)) => found,
            Ok(Err(error)) => return Err(fault(in_dialling(error))),
            Err(_) => return Err(fault(Failure::new(Fault::ConnectTimeout, "no answer from DNS"))),
        },
    };
    found.iter().copied().try_for_each(reach::check).map_err(OwnAnswer::barred)?;
    Ok(endpoint.pinned_to(found))
}

/// Reports a tunnel once its first bytes show what it carries. It never asks for it to be closed.
pub fn watch_tunnel(
    settings: &Settings,
    sender: &Sender<'_>,
    origin: Origin,
) -> impl FnMut(&[u8]) -> bool + use<> {
    let mut unreported =
        settings.unguarded.clone().map(|it| (it, Arc::clone(&sender.identity), origin));
    move |bytes| {
        if let Some((observer, from, origin)) = unreported.take() {
            let first_line = bytes.split(|&byte| byte == b'\r').next().unwrap_or_default();
            let url = match bytes.first() {
                Some(&HANDSHAKE_RECORD) => Site { is_secure: true, origin }.to_string(),
                _ if first_line
                    .rsplit(|&byte| byte == b' ')
                    .next()
                    .is_some_and(|it| it.starts_with(b"HTTP/")) =>
                {
                    Site { is_secure: false, origin }.to_string()
                }
                _ => format!("tcp://{origin}"),
            };
            observer.on_call(&UnguardedCall { url: &url, is_tunnel: true, from: &from });
        }
        false
    }
}

pub async fn dial<'a>(
    settings: &'a Settings,
    caller: &CallerConfig,
    origin: &Origin,
) -> Result<TcpStream, OwnAnswer<'a>> {
    let endpoint = endpoint(settings, caller, &format!("http://{origin}"), origin).await?;
    let late = |_| Failure::new(Fault::ConnectTimeout, "timed out");
    timeout(CONNECT_TIME, endpoint.dial(true)).await.map_err(late).flatten().map_err(fault)
}

/// Sends a request in absolute form on, once.
pub async fn pass_on<'a>(
    settings: &'a Settings,
    (sender, flags): (&Sender<'_>, HeaderFlags),
    origin: &Origin,
    mut head: request::Parts,
    body: CallerBody,
) -> Result<Response<Download>, OwnAnswer<'a>> {
    let scheme = head.uri.scheme_str().unwrap_or("http");
    let endpoint =
        endpoint(settings, sender.settings, &format!("{scheme}://{origin}"), origin).await?;
    if let Some(observer) = &settings.unguarded {
        let url = Site { is_secure: scheme == "https", origin: origin.clone() }.to_string();
        observer.on_call(&UnguardedCall { url: &url, is_tunnel: false, from: &sender.identity });
    }
    endpoint.check_loop(&head.headers, flags).map_err(|why| OwnAnswer::bad_request(None, why))?;
    let gate = body.gate.clone();
    let broken = |_| OwnAnswer::bad_request(None, "its body broke off");
    let (mut upload, _) =
        Upload::read(body, 0, Duration::ZERO, Replay::Streams).await.map_err(broken)?;
    let upgrade = head.extensions.remove::<OnUpgrade>();

    let (pool, connect_by) = (Pool::new(&endpoint), Instant::now() + CONNECT_TIME);
    let mut connection = pool
        .connection(&endpoint, HttpVersion::Http1, Reuse::Never, connect_by)
        .await
        .map_err(fault)?;
    let target = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    let headers = std::mem::take(&mut head.headers);
    let mut request_head = RequestHead::new(&head, headers, flags, &target, gate);
    let request = request_head.request(&endpoint, upload.body(), false);
    let response = match timeout(IDLE, connection.sender.send_request(request)).await {
        Ok(Ok(response)) => response,
        Ok(Err(error)) => return Err(fault(in_exchange(error)).after(1, true)),
        Err(_) => return Err(fault(Failure::new(Fault::Timeout, "timed out")).after(1, true)),
    };
    request_head.on_response(response.status());
    let reply = reply(response, connection, upload.progress(), None);
    let (mut response, received) = reply.pass_on(upload.progress(), IDLE);
    *response.version_mut() = Version::HTTP_11;
    headers::for_caller(response.headers_mut(), received.flags, None);
    if let (Some(caller), Some(connection)) = (upgrade, received.upgraded) {
        tunnel::open(caller, &mut response, connection, IDLE);
    }
    Ok(response)
}
