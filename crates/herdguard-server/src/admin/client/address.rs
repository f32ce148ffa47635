//! Where the admin API is, from what the operator has typed.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub host: Host,
    pub port: u16,
    pub is_tls: bool,
}

impl Address {
    /// `text` is a port, a host and port, or a URL. A URL's own scheme wins over `is_tls`. A guard
    /// that listens on every address is reached on loopback.
    pub fn parse(text: &str, is_tls: bool) -> Option<Self> {
        let scheme = if is_tls { "https" } else { "http" };
        let url = match text.parse::<u16>() {
            Ok(port) => format!("{scheme}://127.0.0.1:{port}"),
            Err(_) if text.contains("://") => text.to_owned(),
            Err(_) if text.contains(':') => format!("{scheme}://{text}"),
            Err(_) => return None,
        };
        let url = Url::parse(&url).ok()?;
        if !matches!(url.scheme(), "http" | "https") || url.path() != "/" {
            return None;
        }
        let host = match url.host()? {
            Host::Ipv4(Ipv4Addr::UNSPECIFIED) => Host::Ipv4(Ipv4Addr::LOCALHOST),
            Host::Ipv6(Ipv6Addr::UNSPECIFIED) => Host::Ipv6(Ipv6Addr::LOCALHOST),
            host => host.to_owned(),
        };
        let port = url.port_or_known_default().filter(|&port| port != 0)?;
        Some(Self { host, port, is_tls: url.scheme() == "https" })
    }

    /// With no brackets round an IPv6 address.
    pub fn bare_host(&self) -> String {
        self.host.to_string().replace(['[', ']'], "")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn authority(text: &str) -> Option<String> {
        Address::parse(text, false).map(|address| address.to_string())
    }

    #[test]
    fn an_address_is_a_port_a_host_and_port_or_a_url() {
        for text in ["7481", "127.0.0.1:7481", "0.0.0.0:7481", "http://127.0.0.1:7481/"] {
            assert_eq!(authority(text).as_deref(), Some("127.0.0.1:7481"));
        }
        assert_eq!(authority("[::]:1").as_deref(), Some("[::1]:1"));
        for text in ["", "guard", "127.0.0.1:0", "ftp://guard:1", "guard:1/x", "70000"] {
            assert_eq!(authority(text), None, "{text}");
        }
    }

    #[test]
    fn a_scheme_that_is_written_wins() {
        let is_tls = |text, by_default| Address::parse(text, by_default).unwrap().is_tls;
        assert!(is_tls("7481", true) && is_tls("https://guard", false));
        assert!(!is_tls("guard:1", false) && !is_tls("http://guard:1", true));
    }
}
