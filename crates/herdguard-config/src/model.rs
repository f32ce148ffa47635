//! The configuration once it has been checked.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use herdguard_core::cache::CachePolicy;
use herdguard_core::detect::Thresholds;
use herdguard_core::policy::{Each, Limits, MAX_UNITS, Per, Quota, UpstreamPolicy};
use herdguard_core::redact;
use herdguard_meter::{PriceTable, Prices};
use http::{HeaderMap, HeaderName};
use url::{Position, Url};

use crate::channels::AlertsConfig;
use crate::{
    Callers, Fallback, Hosts, Location, OutboundProxy, Secret, ServerCertificate, TlsConfig,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    /// The configuration file, unless a flag or a variable gives `listen` or `admin`. Only one guard
    /// at a time can run from such a file, so it identifies the guard even if both addresses change.
    pub identifying_file: Option<PathBuf>,
    /// What a caller with no token of its own must present, if anything. Without an `admin_token`,
    /// so must the admin API's users.
    pub token: Option<Secret>,
    /// If it is set, no other token opens the admin API.
    pub admin_token: Option<Secret>,
    pub callers: Callers,
    /// For every listener.
    pub listen_tls: Option<ServerCertificate>,
    /// Public DNS names, in lower case, by which the guard may be addressed without a token.
    pub allowed_hosts: Vec<String>,
    /// Threads that serve callers. `None` leaves it to the number of cores.
    pub workers: Option<usize>,
    /// How long calls in progress may take to finish once the guard is told to stop.
    pub drain: Duration,
    /// Whether the file sets `drain`. If not, a guard that is replaced takes longer than the default.
    pub drain_is_written: bool,
    pub store: Location,
    /// Whether the file names the store. The default one is not made until it is needed.
    pub store_is_written: bool,
    /// The number of instances assumed by a guard that has not yet reached a shared store.
    pub fleet_size: u32,
    pub access_log: Option<AccessLogTarget>,
    pub forwarding: Forwarding,
    /// For files of this instance's own: the store's folder, or the default one beside Redis.
    pub data_folder: PathBuf,
    pub alerts: AlertsConfig,
    /// The top-level `alerts.rules`.
    pub thresholds: Thresholds,
    /// The limits over all upstreams together.
    pub spend: Vec<Quota>,
    /// The top-level `each`, which has only `spend`.
    pub each: Vec<Each>,
    /// A limit like `spend` for this process alone, which no store keeps.
    pub run_spend: Option<Quota>,
    pub price_table: PriceTable,
    pub upstreams: Vec<UpstreamConfig>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Forwarding {
    /// Whether a CONNECT to a configured HTTPS host is opened with the local CA.
    pub intercept: bool,
    pub unknown_hosts: UnknownHosts,
    pub proxy: Option<OutboundProxy>,
    /// The guard serves one program, which is let through without `auth.token`, and even if it
    /// looks like a browser. No key sets this.
    pub is_private: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum UnknownHosts {
    #[default]
    Refuse,
    Tunnel,
}

/// The version of HTTP in which an upstream is called.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Protocol {
    /// The caller's own, as far as the upstream offers it.
    #[default]
    Auto,
    Http1,
    Http2,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AccessLogTarget {
    Stdout,
    File(PathBuf),
}

impl Config {
    /// Whether any limit covers all upstreams together.
    pub fn has_total(&self) -> bool {
        !self.spend.is_empty() || !self.each.is_empty()
    }

    pub fn total_policy(&self) -> UpstreamPolicy {
        UpstreamPolicy::for_total(self.spend.clone(), self.each.clone())
    }

    /// Of units or of money.
    pub fn has_quota(&self) -> bool {
        self.has_total() || self.has_limit(|limits| limits.counted().next().is_some())
    }

    /// Of attempts or of tokens.
    pub fn has_rate(&self) -> bool {
        self.has_limit(|limits| !limits.rates.is_empty() || !limits.tokens.is_empty())
    }

    fn has_limit(&self, is_set: fn(&Limits) -> bool) -> bool {
        self.upstreams.iter().any(|upstream| upstream.policy.has_limit(is_set))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct UpstreamConfig {
    pub name: String,
    /// `http` or `https`, with a host, and with no credentials, query or fragment. With `hosts` it
    /// is only a stand-in, and is never called.
    pub url: Url,
    pub hosts: Option<Hosts>,
    /// The guard sets these on every request, in place of the caller's.
    pub headers: HeaderMap,
    pub tls: TlsConfig,
    /// A port of its own, on which paths have no prefix.
    pub listen: Option<SocketAddr>,
    /// A connection this old is not used again, so that a change of address is followed.
    pub connection_max_age: Duration,
    pub protocol: Protocol,
    /// Let through, though the guard would drop them.
    pub keep_headers: Vec<HeaderName>,
    pub policy: Arc<UpstreamPolicy>,
    pub cache: Option<CachePolicy>,
    /// In the order in which they are tried: each that it lists, followed by that one's own.
    pub fallbacks: Vec<Fallback>,
    pub prices: Prices,
    /// At most one for each of the upstream's own quotas.
    pub usage: Vec<UsageConfig>,
    /// The top-level `alerts.rules`, with its own laid on them.
    pub thresholds: Thresholds,
}

impl UpstreamConfig {
    /// The URL for reports and logs, less any path segment that looks like an API key. With
    /// `hosts`, it is the patterns.
    pub fn display_url(&self) -> String {
        self.hosts.as_ref().map_or_else(|| display_url(&self.url), Hosts::to_string)
    }
}

fn display_url(url: &Url) -> String {
    let path = redact::setting_path(url.path().trim_end_matches('/'));
    format!("{}{path}", &url[..Position::BeforePath])
}

/// Where the provider's own count for the quota of period `per` can be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UsageConfig {
    pub per: Per,
    pub endpoint: Option<UsageEndpoint>,
    /// A header of ordinary responses.
    pub header: Option<(Figure, HeaderName)>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct UsageEndpoint {
    /// Its query may hold a key.
    pub url: Url,
    pub every: Duration,
    pub figure: Figure,
    /// A JSON pointer to the figure.
    pub pointer: String,
    pub headers: HeaderMap,
}

impl UsageEndpoint {
    /// The URL for reports and logs, less its query and any segment that looks like an API key.
    pub fn display_url(&self) -> String {
        display_url(&self.url)
    }
}

impl fmt::Debug for UsageEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UsageEndpoint").field("url", &self.display_url()).finish_non_exhaustive()
    }
}

/// Which way a provider counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Figure {
    Used,
    Remaining,
}

impl Figure {
    /// A fraction is rounded towards more use. A negative figure is a provider's word for "unknown".
    pub fn count(self, text: &str) -> Option<u64> {
        let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let round_up = self == Self::Used && fraction.bytes().any(|byte| byte != b'0');
        whole.parse::<u64>().ok()?.checked_add(round_up.into()).filter(|&count| count <= MAX_UNITS)
    }

    /// The units used, of a quota of `limit`, if the provider says `count`.
    pub fn used(self, count: u64, limit: u64) -> u64 {
        match self {
            Self::Used => count,
            Self::Remaining => limit.saturating_sub(count),
        }
    }
}
