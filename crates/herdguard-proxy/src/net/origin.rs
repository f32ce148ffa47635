//! The host and port that a URL names.

use std::fmt;

use http::Uri;
use url::{Host, Url};

/// The longest name that DNS allows.
const MAX_NAME: usize = 253;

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

    /// Reads a host as a browser would, so that `0x7f.1` is `127.0.0.1`. An IPv6 address has its
    /// brackets.
    pub fn parse(host: &str, port: u16) -> Option<Self> {
        let parsed = Host::parse(host).ok()?;
        let origin = Self::new(&parsed.to_string(), port);
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_allowed);
        let is_name = origin.host.len() <= MAX_NAME && origin.host.split('.').all(is_label);
        // With two dots after it, a spelling of an address would be taken for a name.
        let is_sound = !matches!(&parsed, Host::Domain(name) if !is_name || name.ends_with(".."));
        is_sound.then_some(origin)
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
