//! The configuration once it has been checked.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use herdguard_core::policy::UpstreamPolicy;
use url::{Position, Url};

use super::excerpt::without_keys;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    /// What callers and the admin API's users must present, if anything.
    pub token: Option<Secret>,
    /// Public DNS names, in lower case, by which the guard may be addressed without a token.
    pub allowed_hosts: Vec<String>,
    /// Threads that serve callers. `None` leaves it to the number of cores.
    pub workers: Option<usize>,
    /// How long calls in progress may take to finish once the guard is told to stop.
    pub drain: Duration,
    pub upstreams: Vec<UpstreamConfig>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct UpstreamConfig {
    pub name: String,
    /// `http` or `https`, with a host, and with no credentials, query or fragment.
    pub url: Url,
    pub tls: TlsConfig,
    /// A port of its own, on which paths have no prefix.
    pub listen: Option<SocketAddr>,
    /// A connection this old is not used again, so that a change of address is followed.
    pub connection_max_age: Duration,
    pub policy: Arc<UpstreamPolicy>,
}

impl UpstreamConfig {
    /// The URL for reports and logs, less any path segment that looks like an API key.
    pub fn display_url(&self) -> String {
        let path = without_keys(self.url.path().trim_end_matches('/'));
        format!("{}{path}", &self.url[..Position::BeforePath])
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TlsConfig {
    /// PEM certificates to trust as well as the system's.
    pub ca_file: Option<PathBuf>,
    pub client: Option<ClientCertificate>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientCertificate {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// Text that must stay out of logs, so its `Debug` form hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
