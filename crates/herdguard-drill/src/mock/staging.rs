//! A real API that gives the healthy answers in place of the mock's own.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, HOST, HeaderMap};
use http::request::Parts;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use super::answer::Body;

const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

enum Way {
    Plain(Client<HttpConnector, Full<Bytes>>),
    Tls(Client<HttpsConnector<HttpConnector>, Full<Bytes>>),
}

pub struct Staging {
    base: String,
    way: Way,
}

impl Staging {
    /// The error never quotes the URL, which may hold a secret.
    pub fn new(url: &str) -> Result<Self, String> {
        let invalid = "is not an http or https URL without credentials, query or fragment";
        let uri: Uri = url.parse().map_err(|_| invalid)?;
        let plain_host = uri.authority().is_some_and(|host| !host.as_str().contains('@'));
        if !plain_host || url.contains(['?', '#']) {
            return Err(invalid.to_owned());
        }
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_nodelay(true);
        tcp.enforce_http(false);
        let client = Client::builder(TokioExecutor::new());
        let way = match uri.scheme_str() {
            Some("http") => Way::Plain(client.build(tcp)),
            Some("https") => {
                let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
                let tls = HttpsConnectorBuilder::new()
                    .with_provider_and_platform_verifier(provider)
                    .map_err(|error| format!("cannot be verified: {error}"))?;
                Way::Tls(client.build(tls.https_only().enable_http1().wrap_connector(tcp)))
            }
            _ => return Err(invalid.to_owned()),
        };
        Ok(Self { base: url.trim_end_matches('/').to_owned(), way })
    }

    pub(super) async fn send(&self, head: Parts, body: Bytes) -> Result<Response<Body>, String> {
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let mut request = Request::new(Full::new(body));
        let slash = if target.starts_with('/') { "" } else { "/" };
        *request.uri_mut() =
            format!("{}{slash}{target}", self.base).parse().map_err(|error| causes(&error))?;
        *request.method_mut() = head.method;
        *request.headers_mut() = head.headers;
        request.headers_mut().remove(HOST);
        drop_hop_by_hop(request.headers_mut());
        let sent = match &self.way {
            Way::Plain(client) => client.request(request),
            Way::Tls(client) => client.request(request),
        };
        let mut response = sent.await.map_err(|error| causes(&error))?;
        drop_hop_by_hop(response.headers_mut());
        Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    }
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let values = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<_> =
        values.flat_map(|value| value.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn causes(error: &dyn Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {}", causes(source)),
        None => error.to_string(),
    }
}
