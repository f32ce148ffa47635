//! Who may use the guard. On loopback the danger is not the network but a web page in the
//! operator's browser, which can send requests to any port.

use std::net::IpAddr;

use herdguard_config::{Config, Secret};
use http::header::{ACCEPT_LANGUAGE, AUTHORIZATION, HOST, ORIGIN, USER_AGENT};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::callers::{Directory, is_token};
use super::denials::Denials;
use crate::message::credential::Credential;
use crate::message::headers::HeaderFlags;

/// Nobody can register a name under these, so a page cannot point one at the guard.
const PRIVATE_SUFFIXES: [&str; 5] = [".localhost", ".local", ".internal", ".svc", ".home.arpa"];

const TOKEN: HeaderName = HeaderName::from_static("herdguard-token");

pub struct Access {
    pub(crate) callers: Directory,
    pub(crate) denials: Denials,
    /// Whether a call with no token is denied.
    pub(crate) needs_token: bool,
    /// What opens the admin API, and the answer to those who lack it.
    admin: Option<(Secret, Denied)>,
    allowed_hosts: Vec<String>,
    is_private: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("herdguard needs its auth.token in the Herdguard-Token header")]
    Token,
    #[error("herdguard needs its auth.admin_token in the Herdguard-Token header")]
    AdminToken,
    #[error(
        "herdguard needs a caller's token, or its auth.token, in the Herdguard-Token header; on an \
         upstream that has `headers` it may stand in place of the API's key"
    )]
    CallerToken,
    #[error("herdguard does not know the token in the Herdguard-Token header")]
    UnknownToken,
    #[error(
        "herdguard needs its auth.token, or a caller's token, as the password in the proxy's URL"
    )]
    ProxyToken,
    #[error("herdguard has a token for the caller that this request names; send that token")]
    NameHasToken,
    #[error(
        "herdguard knows this caller by its token, and the request gives another name; leave out \
         Herdguard-Caller, the proxy's user or /@NAME, or give the caller's own name"
    )]
    AnothersName,
    #[error("herdguard found the tokens of two callers in this request; send only one")]
    TwoCallers,
    #[error(
        "herdguard refuses requests that look like a web page's; if this one is not, \
         set auth.token and send it in the Herdguard-Token header, or as the proxy's password"
    )]
    WebPage,
    #[error("herdguard does not know the name in the Host header; add it to allowed_hosts")]
    Host,
}

impl Denied {
    /// Whether it is answered with a 401.
    pub fn wants_token(self) -> bool {
        matches!(self, Self::Token | Self::AdminToken | Self::CallerToken | Self::UnknownToken)
    }
}

fn text(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

impl Access {
    pub fn new(config: &Config) -> Self {
        let admin = config.admin_token.clone().map(|token| (token, Denied::AdminToken));
        let is_private = config.forwarding.is_private;
        let required = config.token.clone().filter(|_| !is_private);
        Self {
            callers: Directory::new(config.token.as_ref(), &config.callers),
            denials: Denials::default(),
            needs_token: required.is_some(),
            admin: admin.or(required.map(|token| (token, Denied::Token))),
            allowed_hosts: config.allowed_hosts.clone(),
            is_private,
        }
    }

    /// For a call to a base URL that has shown no token, and needs none.
    pub(crate) fn check_tokenless(
        &self,
        headers: &HeaderMap,
        flags: HeaderFlags,
        is_http2: bool,
    ) -> Result<(), Denied> {
        // A browser speaks HTTP/2 only over TLS, and there it marks every request. Other clients
        // may give an upstream's host as their authority.
        if is_http2 && !(flags.over_tls && flags.browser_like) {
            return Ok(());
        }
        let host = self.check_host(headers)?;
        // Even a same-origin page is foreign here: an upstream served it.
        if flags.browser_like { check_page(headers, host, &["none"]) } else { Ok(()) }
    }

    /// A page cannot make a browser send a proxy's kind of request, unless the browser has been
    /// set to use the guard as its proxy.
    pub(crate) fn check_tokenless_proxy_user(&self, headers: &HeaderMap) -> Result<(), Denied> {
        let is_browser = text(headers, USER_AGENT).is_some_and(|it| it.starts_with("Mozilla/"));
        if is_browser && !self.is_private { Err(Denied::WebPage) } else { Ok(()) }
    }

    /// A caller's own token never passes.
    pub fn check_admin(&self, headers: &HeaderMap) -> Result<(), Denied> {
        let host = match &self.admin {
            Some((token, denied)) => {
                admin_token_in(headers).filter(|given| is_token(token, given)).ok_or(*denied)?;
                HostKind::Loopback
            }
            None => self.check_host(headers)?,
        };
        // Browsers resend a Basic password by themselves, so a token does not rule a page out.
        check_page(headers, host, &["none", "same-origin"])
    }

    fn check_host(&self, headers: &HeaderMap) -> Result<HostKind, Denied> {
        let Some(host) = headers.get(HOST).map(HeaderValue::as_bytes) else {
            return Ok(HostKind::Other);
        };
        if host.starts_with(b"127.0.0.1:") || host.starts_with(b"localhost:") {
            return Ok(HostKind::Loopback);
        }
        let authority = Authority::try_from(host).map_err(|_| Denied::Host)?;
        let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        match name.parse::<IpAddr>() {
            Ok(address) if address.is_loopback() => Ok(HostKind::Loopback),
            Ok(_) => Ok(HostKind::Other),
            Err(_) if name == "localhost" => Ok(HostKind::Loopback),
            Err(_) => {
                let relative = name.trim_end_matches('.');
                let known = !name.contains('.')
                    || PRIVATE_SUFFIXES.iter().any(|suffix| relative.ends_with(suffix))
                    || self.allowed_hosts.iter().any(|allowed| allowed == relative);
                if known { Ok(HostKind::Other) } else { Err(Denied::Host) }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HostKind {
    /// Browsers mark every request to it with `Sec-Fetch-Site`.
    Loopback,
    Other,
}

fn admin_token_in(headers: &HeaderMap) -> Option<Vec<u8>> {
    if let Some(token) = headers.get(TOKEN) {
        return Some(token.as_bytes().into());
    }
    let credential = Credential::read(headers.get(AUTHORIZATION)?.as_bytes());
    if credential.is_bearer() {
        return Some(credential.key.into());
    }
    credential.login().map(|login| login.password)
}

/// `Sec-Fetch-Mode` proves nothing, as Node's `fetch` sends it too. Nor does an `Origin` that is
/// the guard's own, which WebSocket libraries send.
fn check_page(headers: &HeaderMap, host: HostKind, allowed_sites: &[&str]) -> Result<(), Denied> {
    let foreign_origin = text(headers, ORIGIN).is_some_and(|origin| {
        origin.split_once("://").map(|(_, authority)| authority) != text(headers, HOST)
    });
    let from_page = match text(headers, const { HeaderName::from_static("sec-fetch-site") }) {
        Some(site) => !allowed_sites.contains(&site),
        None => {
            host == HostKind::Other
                && headers.contains_key(ACCEPT_LANGUAGE)
                && text(headers, USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"))
        }
    };
    if foreign_origin || from_page { Err(Denied::WebPage) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::message::headers::tests::headers;

    const LOOPBACK: (&str, &str) = ("host", "127.0.0.1:7480");

    impl Access {
        fn check_http1(&self, headers: &HeaderMap) -> Result<(), Denied> {
            self.check_tokenless(headers, HeaderFlags::of_request(headers).0, false)
        }
    }

    fn access(token: Option<&str>) -> Access {
        Access {
            is_private: false,
            needs_token: false,
            callers: Directory::default(),
            denials: Denials::default(),
            admin: token.map(|token| (Secret::new(token), Denied::Token)),
            allowed_hosts: vec!["guard.example.com".into()],
        }
    }

    #[test]
    fn programs_pass_by_any_private_name() {
        for host in ["[::1]:1", "LocalHost:1", "10.0.0.1", "guard:1", "g.ns.svc.cluster.local."] {
            let node = headers(&[("host", host), ("sec-fetch-mode", "cors")]);
            assert_eq!(access(None).check_http1(&node), Ok(()), "{host}");
        }
        assert_eq!(access(None).check_http1(&headers(&[("host", "guard.example.com")])), Ok(()));
        let websocket = headers(&[LOOPBACK, ("origin", "http://127.0.0.1:7480")]);
        assert_eq!(access(None).check_http1(&websocket), Ok(()));
    }

    #[test]
    fn a_rebound_name_is_refused() {
        for host in ["evil.example:7480", "127.0.0.1.evil.example:7480", "ai.:7480", "a b"] {
            assert_eq!(access(None).check_http1(&headers(&[("host", host)])), Err(Denied::Host));
            assert_eq!(access(None).check_admin(&headers(&[("host", host)])), Err(Denied::Host));
        }
    }

    #[test]
    fn a_web_page_is_refused() {
        let browser = [("user-agent", "Mozilla/5.0"), ("accept-language", "en")];
        for request in [
            headers(&[LOOPBACK, ("sec-fetch-site", "cross-site")]),
            headers(&[LOOPBACK, ("sec-fetch-site", "same-site")]),
            headers(&[LOOPBACK, ("origin", "http://127.0.0.1:8000")]),
            headers(&[LOOPBACK, ("origin", "null")]),
            headers(&[("host", "0.0.0.0:7480"), browser[0], browser[1]]),
        ] {
            assert_eq!(access(None).check_http1(&request), Err(Denied::WebPage), "{request:?}");
            assert_eq!(access(None).check_admin(&request), Err(Denied::WebPage), "{request:?}");
        }
    }

    #[test]
    fn a_web_page_is_refused_in_http2_over_tls() {
        let check = |request: HeaderMap| {
            let mut flags = HeaderFlags::of_request(&request).0;
            flags.over_tls = true;
            access(None).check_tokenless(&request, flags, true)
        };
        let page = headers(&[LOOPBACK, ("sec-fetch-site", "cross-site")]);
        assert_eq!(check(page), Err(Denied::WebPage));
        assert_eq!(check(headers(&[("host", "api.example.com")])), Ok(()));
    }

    #[test]
    fn the_admin_api_takes_its_token_in_any_usual_way() {
        let access = access(Some("s3cret"));
        assert_eq!(access.check_admin(&headers(&[("herdguard-token", "s3cret")])), Ok(()));
        assert_eq!(access.check_admin(&headers(&[("herdguard-token", "s3")])), Err(Denied::Token));
        let bearer = headers(&[("authorization", "Bearer s3cret")]);
        assert_eq!(access.check_admin(&bearer), Ok(()));
        let basic = format!("Basic {}", BASE64_STANDARD.encode("any:s3cret"));
        assert_eq!(access.check_admin(&headers(&[("authorization", &basic)])), Ok(()));
        assert_eq!(access.check_admin(&headers(&[LOOPBACK])), Err(Denied::Token));
    }
}
