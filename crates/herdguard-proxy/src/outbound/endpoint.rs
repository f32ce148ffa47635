//! Where an upstream is, and opening a connection to it.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use herdguard_config::{Protocol, TlsConfig, UpstreamConfig};
use herdguard_core::Fault;
use herdguard_core::policy::LONG_TIMEOUT;
use herdguard_runtime::pipeline::Failure;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Request, Uri, Version};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower::{Service, service_fn};
use url::{Position, Url};

use super::Clients;
use super::clients::ProxyRules;
use super::failure::{in_connecting, in_dialling};
use super::fence::Fence;
use super::sender::Sender;
use super::staleness::Staleness;
use crate::message::headers::HeaderFlags;
use crate::message::{KeptHeaders, LoopMark};
use crate::net::batched_io::{BatchedStream, Traffic};
use crate::net::dial::{self, DialError};
use crate::net::reach::{self, Barred};
use crate::net::{Origin, Site, bare_host};

pub struct Endpoint {
    origin: Uri,
    /// Dialled in place of the origin's name.
    pinned: Vec<SocketAddr>,
    /// For an upstream that has `hosts`, and for each of those hosts.
    pub(crate) fence: Option<Arc<Fence>>,
    pub(crate) host: HeaderValue,
    pub(super) max_age: Duration,
    /// How long a write may stall. Calls time out sooner, so this only closes a connection that
    /// is still writing after its call has ended.
    pub(super) stall_timeout: Duration,
    protocol: Protocol,
    pub(super) tls: Option<Tls>,
    proxy: Option<Intercept>,
    pub(crate) kept_headers: Arc<KeptHeaders>,
    pub(super) loop_mark: LoopMark,
    pub(super) staleness: Arc<Staleness>,
}

/// Which versions of HTTP a call can go out in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HttpVersion {
    Http1,
    Either,
    Http2,
}

impl Endpoint {
    /// `url` is the upstream's own, or another that goes by its settings.
    pub fn new(url: &Url, config: &UpstreamConfig, clients: &mut Clients) -> Result<Self, String> {
        let all =
            config.policy.routes.iter().map(|route| &route.calls).chain([&config.policy.calls]);
        let stall_timeout = all
            .map(|calls| {
                calls.timeouts().attempt(LONG_TIMEOUT) + calls.timeouts().idle(LONG_TIMEOUT)
            })
            .max();
        let endpoint =
            Self::with_tls(url, &config.tls, stall_timeout.unwrap_or_default(), clients)?;
        let fence = config.hosts.as_ref().map(|hosts| {
            Arc::new(Fence { allowed: hosts.allow_networks.clone(), proxy: clients.proxy.clone() })
        });
        Ok(Self {
            fence,
            max_age: config.connection_max_age,
            protocol: config.protocol,
            kept_headers: Arc::new(KeptHeaders::new(&config.name, &config.keep_headers)),
            ..endpoint
        })
    }

    /// The endpoint of one host, with the settings of this one, which stands for many.
    pub(crate) fn at(&self, site: &Site) -> Result<Self, String> {
        let (Some(fence), Some(tls)) = (&self.fence, &self.tls) else {
            return Err("its upstream has no `hosts`".to_owned());
        };
        let url = site.to_string().parse().map_err(|error| unusable(&error))?;
        let connector = site.is_secure.then(|| tls.connector.clone());
        Ok(Self {
            fence: Some(Arc::clone(fence)),
            max_age: self.max_age,
            protocol: self.protocol,
            kept_headers: Arc::clone(&self.kept_headers),
            ..Self::plain(&url, connector, self.stall_timeout, &fence.proxy)?
        })
    }

    /// Any URL, with HTTP/1.1 and no pool.
    pub fn with_tls(
        url: &Url,
        tls: &TlsConfig,
        stall_timeout: Duration,
        clients: &mut Clients,
    ) -> Result<Self, String> {
        let config = (url.scheme() == "https").then(|| clients.tls(tls)).transpose()?;
        Self::plain(url, config.map(Into::into), stall_timeout, &clients.proxy)
    }

    fn plain(
        url: &Url,
        connector: Option<TlsConnector>,
        stall_timeout: Duration,
        proxy: &ProxyRules,
    ) -> Result<Self, String> {
        let named = |connector| {
            ServerName::try_from(bare_host(url).to_owned()).map(|name| Tls { connector, name })
        };
        let tls = connector.map(named).transpose().map_err(|error| unusable(&error))?;
        let host = &url[Position::BeforeHost..Position::BeforePath];
        let origin = format!("{}://{host}", url.scheme()).parse().map_err(|e| unusable(&e))?;
        Ok(Self {
            proxy: proxy.proxy_for(&origin),
            origin,
            pinned: Vec::new(),
            fence: None,
            host: host.parse().map_err(|error| unusable(&error))?,
            max_age: Duration::ZERO,
            stall_timeout,
            protocol: Protocol::Http1,
            tls,
            kept_headers: Arc::default(),
            loop_mark: LoopMark::new(url),
            staleness: Arc::new(Staleness::new()),
        })
    }

    /// An address needs no lookup, so a pattern can judge it before its call begins.
    pub(crate) fn check_literal(&self, origin: &Origin) -> Result<(), Barred> {
        let (Some(fence), Ok(address)) = (&self.fence, origin.host.parse()) else { return Ok(()) };
        reach::check_public(SocketAddr::new(address, origin.port), &fence.allowed)
    }

    pub fn pinned_to(self, pinned: Vec<SocketAddr>) -> Self {
        Self { pinned, ..self }
    }

    pub fn is_proxied(&self) -> bool {
        self.proxy.is_some()
    }

    /// Whether a call could find its way back here. A loop has a hop in plain HTTP, or through some
    /// other proxy, unless the guard itself listens with TLS.
    pub(super) fn may_loop(&self, flags: HeaderFlags) -> bool {
        self.tls.is_none() || self.is_proxied() || flags.was_proxied || flags.over_tls
    }

    /// Fails for a request that has already been sent here by this process.
    pub(crate) fn check_loop(
        &self,
        headers: &HeaderMap,
        flags: HeaderFlags,
    ) -> Result<(), &'static str> {
        if flags.was_proxied && self.loop_mark.is_in(headers) {
            return Err(
                "it is in a forwarding loop, as the upstream's URL leads back to this guard",
            );
        }
        Ok(())
    }

    /// By default a call goes out as it came in, which keeps the letter case of HTTP/1 headers.
    /// Without TLS there is no negotiation, so only gRPC presumes HTTP/2.
    pub fn version_for(&self, callers: Version, flags: HeaderFlags) -> HttpVersion {
        match self.protocol {
            _ if flags.websocket => HttpVersion::Http1,
            Protocol::Http1 => HttpVersion::Http1,
            Protocol::Http2 => HttpVersion::Http2,
            Protocol::Auto if flags.grpc => HttpVersion::Http2,
            Protocol::Auto if callers == Version::HTTP_2 && self.tls.is_some() => {
                HttpVersion::Either
            }
            Protocol::Auto => HttpVersion::Http1,
        }
    }

    /// The name is looked up each time, so a new connection goes to the current address. Without
    /// `tunnel`, a proxied connection ends at the proxy, which takes URLs in absolute form.
    pub async fn dial(&self, tunnel: bool) -> Result<TcpStream, Failure> {
        let origin = Origin::of(&self.origin).ok_or_else(|| in_connecting("it has no host"))?;
        let Some(fence) = &self.fence else {
            return match (&self.proxy, self.pinned.as_slice()) {
                (Some(proxy), _) => through(proxy, tunnel.then(|| origin.to_string())).await,
                (None, []) => tcp(&self.origin).await.map_err(in_dialling),
                (None, pinned) => dial::connect(pinned).await.map_err(in_dialling),
            };
        };
        let mut addresses = fence.addresses(&origin).await?;
        let Some(proxy) = &self.proxy else {
            return dial::connect(&addresses).await.map_err(in_dialling);
        };
        // Given the name, the proxy would look it up again. So it is asked for a tunnel to an
        // address, even for plain HTTP. Many proxies have no IPv6.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let mut result = Err(in_connecting("it has no address"));
        for address in addresses {
            result = through(proxy, Some(address.to_string())).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    pub(super) async fn open(&self, version: HttpVersion) -> Result<Sender, Failure> {
        let wants_http2 = version == HttpVersion::Http2;
        let stream = self.dial(self.tls.is_some() || wants_http2).await?;
        let stream = BatchedStream::new(stream, Traffic::Responses);
        let Some(tls) = &self.tls else {
            return Sender::start(stream, wants_http2, self.stall_timeout)
                .await
                .map_err(in_connecting);
        };
        let stream = tls.handshake(stream, version).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        if wants_http2 && !is_http2 {
            return Err(Failure::new(Fault::Tls, "it does not offer HTTP/2"));
        }
        Sender::start(stream, is_http2, self.stall_timeout).await.map_err(in_connecting)
    }

    /// Puts the origin into the URL where the connection needs it there.
    pub(super) fn address<B>(&self, request: &mut Request<B>, is_http2: bool) {
        let proxy =
            self.proxy.as_ref().filter(|_| self.tls.is_none() && !is_http2 && self.fence.is_none());
        if let Some(credentials) = proxy.and_then(Intercept::basic_auth) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        if is_http2 || proxy.is_some() {
            let mut parts = self.origin.clone().into_parts();
            parts.path_and_query = request.uri().path_and_query().cloned();
            if let Ok(uri) = Uri::from_parts(parts) {
                *request.uri_mut() = uri;
            }
        }
    }
}

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        version: HttpVersion,
    ) -> Result<TlsStream<S>, Failure> {
        let offered: &[&[u8]] = match version {
            HttpVersion::Http1 => &[b"http/1.1"],
            HttpVersion::Either => &[b"h2", b"http/1.1"],
            HttpVersion::Http2 => &[b"h2"],
        };
        let tls = self.connector.with_alpn(offered.iter().map(|name| name.to_vec()).collect());
        tls.connect(self.name.clone(), stream).await.map_err(in_connecting)
    }
}

async fn tcp(to: &Uri) -> Result<TcpStream, DialError> {
    let host = to.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = Origin::of(to).map_or(0, |origin| origin.port);
    dial::connect(&dial::resolve(host, port).await?).await
}

fn unusable(error: &dyn Error) -> String {
    format!("its host cannot be used: {error}")
}

/// A connection to the outbound proxy, or through it to a host and port.
async fn through(proxy: &Intercept, to: Option<String>) -> Result<TcpStream, Failure> {
    let of_proxy = |failure: Failure| match failure.fault {
        Fault::Local => failure,
        _ => Failure::new(Fault::Connect, format!("the outbound proxy: {}", failure.detail())),
    };
    let stream = tcp(proxy.uri()).await.map_err(in_dialling).map_err(of_proxy)?;
    if stream.peer_addr().is_ok_and(|peer| reach::check(peer) == Err(Barred::OwnListener)) {
        return Err(Failure::new(Fault::Connect, "the outbound proxy is this guard itself"));
    }
    let Some(to) = to else { return Ok(stream) };
    let mut stream = Some(TokioIo::new(stream));
    let connected = service_fn(move |_| std::future::ready(stream.take().ok_or("used twice")));
    let mut tunnel = Tunnel::new(proxy.uri().clone(), connected);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let opened = tunnel.call(to.parse().map_err(in_connecting)?).await;
    opened.map(TokioIo::into_inner).map_err(|error| of_proxy(in_connecting(error)))
}
