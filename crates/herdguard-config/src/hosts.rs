//! An upstream that stands for many hosts.

use std::fmt;

use ipnet::IpNet;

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

impl HostPattern {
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
