//! Names, addresses and URLs.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use url::{Host, Url};

use super::excerpt::is_name_char;
use super::units::Invalid;

pub(super) const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}

/// The name of an upstream or a route, which has to fit in a path and in a metric's label.
pub(super) fn name(text: &str) -> Result<String, Invalid> {
    if text.len() <= 64 && text.chars().all(is_name_char) && text.chars().any(|c| c != '.') {
        return Ok(text.to_owned());
    }
    Err(Invalid::new("is not a valid name")
        .help("use at most 64 ASCII letters, digits, `-`, `_` and `.`, and not dots alone"))
}

pub(super) fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

pub(super) fn listener(text: &str) -> Result<SocketAddr, Invalid> {
    if let Some(port) = text.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
        return Err(Invalid::new("does not say who may connect")
            .help("write 127.0.0.1:PORT for this machine only, or 0.0.0.0:PORT for any")
            .tailored(format!(
                "write `127.0.0.1:{port}` for this machine only, or `0.0.0.0:{port}` for any"
            )));
    }
    let lower = text.to_ascii_lowercase();
    let port = lower.strip_prefix("localhost:").unwrap_or(text);
    port.parse().map(loopback).or_else(|_| text.parse()).map_err(|_| {
        Invalid::new("is not an address to listen on").help(
            "write an IP address and a port up to 65535, such as `127.0.0.1:7480` or \
             `\"[::1]:7480\"`, or the port alone",
        )
    })
}

pub(super) fn upstream_url(text: &str) -> Result<Url, Invalid> {
    let lower = text.to_ascii_lowercase();
    if !lower.starts_with("http://") && !lower.starts_with("https://") {
        return Err(Invalid::new("is not an http or https URL")
            .help("start it with `https://` or `http://`"));
    }
    // The URL parser would drop or encode these without a word.
    if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err(Invalid::new("has a space in it").help("remove it, or write it as `%20`"));
    }
    let url = Url::parse(text).map_err(|error| Invalid::new(format!("is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Invalid::new("has credentials in it")
            .help("remove them: callers send their own, in the Authorization header"));
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err(Invalid::new("has a query or a fragment")
            .help("end the URL at its path: callers send their own query"));
    }
    if url.port() == Some(0) {
        return Err(Invalid::new("has port 0, which cannot be called"));
    }
    if url.domain().is_some_and(|domain| domain.contains('*')) {
        return Err(Invalid::new("has a pattern in place of a host").help(
            "for an upstream of many hosts, write `hosts: [\"*.example.com\"]` and no `url`",
        ));
    }
    if url.domain().is_some_and(|domain| !domain.chars().all(is_name_char)) {
        return Err(Invalid::new("does not have a valid host name"));
    }
    Ok(url)
}

pub(super) fn host_name(text: &str) -> Result<String, Invalid> {
    match Host::parse(text.trim_end_matches('.')) {
        Ok(Host::Domain(name)) if name.chars().all(is_name_char) => Ok(name),
        _ => Err(Invalid::new("is not a DNS name").help(
            "write the name alone, such as `guard.example.com`, with no scheme, port or wildcard",
        )),
    }
}

/// Whether a call to `url` would arrive at `listener`, as far as is known without a name lookup.
pub(super) fn points_at(url: &Url, listener: SocketAddr) -> bool {
    if url.port_or_known_default() != Some(listener.port()) {
        return false;
    }
    let own = listener.ip().to_canonical();
    let target = match url.host() {
        Some(Host::Ipv4(ip)) => IpAddr::V4(ip),
        Some(Host::Ipv6(ip)) => ip.to_canonical(),
        Some(Host::Domain(name)) if name.trim_end_matches('.') == "localhost" => {
            return own.is_loopback() || own.is_unspecified();
        }
        _ => return false,
    };
    target == own
        || (own.is_unspecified() && (target.is_loopback() || target.is_unspecified()))
        || (own.is_loopback() && target.is_unspecified())
}

/// The URL of an alert channel, which may have a query.
pub(crate) fn hook_url(text: &str) -> Result<Url, Invalid> {
    let (start, query) = text.split_once('?').map_or((text, None), |(at, query)| (at, Some(query)));
    let help = "write a full http or https URL; a login goes in `headers`";
    let mut url = upstream_url(start).map_err(|invalid| invalid.help(help))?;
    url.set_query(query);
    match http::Uri::try_from(url.as_str()) {
        Ok(_) => Ok(url),
        Err(_) => Err(Invalid::new("is not a URL that can be requested").help(help)),
    }
}
