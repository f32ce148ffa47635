//! Opening a connection, and saying what went wrong with one.

use std::error::Error;
use std::io;
use std::time::Duration;

use herdguard::config::UpstreamConfig;
use herdguard_core::Fault;
use http::{HeaderValue, Uri};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::AlertDescription as Alert;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{AbortHandle, spawn_local};
use tokio_rustls::TlsConnector;
use tower_service::Service;
use url::{Position, Url};

use super::TlsClients;
use crate::body::Outgoing;
use crate::socket::{Side, Socket};

const LARGEST_HEAD: usize = 256 * 1024;

/// Keeps a long, silent call alive in the tables of NATs and load balancers.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// Where an upstream is and how to reach it.
pub struct Endpoint {
    origin: Uri,
    pub host: HeaderValue,
    pub max_age: Duration,
    /// How long a write may stall. It ends only what no call is waiting on any more.
    patience: Duration,
    tcp: HttpConnector,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

/// An attempt that got no response. `detail` is for the caller, and holds nothing of the request.
#[derive(Debug)]
pub struct Failure {
    pub fault: Fault,
    pub detail: String,
    pub bad_certificate: bool,
}

impl Endpoint {
    /// The host of `url`, reached with the connection settings of `config`.
    pub fn new(
        url: &Url,
        config: &UpstreamConfig,
        clients: &mut TlsClients,
    ) -> Result<Self, String> {
        let unusable = |error: &dyn Error| format!("its host cannot be used: {error}");
        let tls = if url.scheme() == "https" {
            let name = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            let name = ServerName::try_from(name).map_err(|error| unusable(&error))?;
            Some((TlsConnector::from(clients.get(&config.tls)?), name))
        } else {
            None
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        let host = &url[Position::BeforeHost..Position::BeforePath];
        Ok(Self {
            origin: url[..Position::BeforePath].parse().map_err(|error| unusable(&error))?,
            host: host.parse().map_err(|error| unusable(&error))?,
            max_age: config.connection_max_age,
            patience: longest_wait(config),
            tcp,
            tls,
        })
    }

    /// The name is looked up each time, so a new connection goes to the current address.
    pub(super) async fn open(&self) -> Result<(SendRequest<Outgoing>, AbortHandle), Failure> {
        let unsent = |error: &(dyn Error + 'static)| {
            let fault = if tls_error(error).is_some() { Fault::Tls } else { Fault::Connect };
            Failure::caused_by(fault, error)
        };
        let tcp = self.tcp.clone().call(self.origin.clone()).await.map_err(|e| unsent(&e))?;
        let started = match &self.tls {
            None => start(tcp.into_inner(), self.patience).await,
            Some((tls, name)) => {
                let stream = tls.connect(name.clone(), tcp.into_inner()).await;
                start(stream.map_err(|error| unsent(&error))?, self.patience).await
            }
        };
        started.map_err(|error| unsent(&error))
    }
}

fn longest_wait(config: &UpstreamConfig) -> Duration {
    let all = config.policy.routes.iter().map(|route| &route.calls).chain([&config.policy.calls]);
    all.map(|calls| calls.timeout.attempt + calls.timeout.idle).max().unwrap_or_default()
}

async fn start(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    patience: Duration,
) -> hyper::Result<(SendRequest<Outgoing>, AbortHandle)> {
    let (sender, connection) = Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_buf_size(LARGEST_HEAD)
        .handshake(TokioIo::new(Socket::new(stream, Side::Upstream, patience)))
        .await?;
    Ok((sender, spawn_local(connection.with_upgrades()).abort_handle()))
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// `io::Error` hides the error that it wraps from `source`.
fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

impl Failure {
    pub fn new(fault: Fault, detail: impl Into<String>) -> Self {
        Self { fault, detail: detail.into(), bad_certificate: false }
    }

    fn caused_by(fault: Fault, error: &(dyn Error + 'static)) -> Self {
        let causes: Vec<_> = causes(error).map(ToString::to_string).collect();
        let bad_certificate =
            matches!(tls_error(error), Some(rustls::Error::InvalidCertificate(_)));
        Self { fault, detail: causes.join(": "), bad_certificate }
    }

    /// For an error once the request may have been written.
    pub fn in_exchange(error: &hyper::Error) -> Self {
        // In TLS 1.3 a server turns a client certificate down only after the client's handshake
        // has ended. It reads nothing that was written meanwhile.
        let turned_down = matches!(
            tls_error(error),
            Some(rustls::Error::AlertReceived(
                Alert::CertificateRequired
                    | Alert::BadCertificate
                    | Alert::CertificateExpired
                    | Alert::CertificateRevoked
                    | Alert::CertificateUnknown
                    | Alert::UnsupportedCertificate
                    | Alert::UnknownCA
            ))
        );
        Self::caused_by(if turned_down { Fault::Tls } else { Fault::Reset }, error)
    }
}
