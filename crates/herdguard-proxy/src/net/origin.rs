//! The host and port that a URL names.

use std::fmt;

use http::Uri;
use url::Url;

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

pub fn bare_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}
