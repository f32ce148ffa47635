//! An upstream that stands for many hosts.

use std::fmt;

use ipnet::IpNet;
use url::Url;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hosts {
    /// Never empty.
    pub patterns: Vec<HostPattern>,
    /// The loopback, private or link-local networks that its calls may reach.
    pub allow_networks: Vec<IpNet>,
}

/// Each matches a host on any port. Names are in lower case, with no dot at either end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostPattern {
    /// `*`.
    Any,
    /// `*.example.com`: the names below this one, at any depth.
    Below(String),
    /// A name, or an address without brackets.
    Exact(String),
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let patterns: Vec<_> = self.patterns.iter().map(ToString::to_string).collect();
        f.write_str(&patterns.join(", "))
    }
}

impl HostPattern {
    /// Whether it matches the URL's host, other than by matching every host.
    pub(crate) fn names(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        *self != Self::Any && self.matches(host.trim_matches(['[', ']', '.']))
    }

    /// `host` is spelled as the pattern's name is.
    pub fn matches(&self, host: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Below(name) => {
                host.strip_suffix(name).is_some_and(|start| start.len() > 1 && start.ends_with('.'))
            }
            Self::Exact(name) => host == name,
        }
    }

    /// Of several patterns that match a host, the one for which this is greatest wins.
    pub fn specificity(&self) -> usize {
        match self {
            Self::Any => 0,
            Self::Below(name) => name.len(),
            Self::Exact(_) => usize::MAX,
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::Exact(name) => f.write_str(name),
        }
    }
}
