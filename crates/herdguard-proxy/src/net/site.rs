//! A host that a caller has chosen, with the scheme by which it is called.

use std::fmt;

use super::Origin;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Site {
    pub origin: Origin,
    pub is_secure: bool,
}

impl Site {
    /// Reads a path such as `/https://host/hook`, and gives the length of all before `/hook`. Some
    /// clients turn `//` into `/`.
    pub fn at_start_of(path: &str) -> Result<(Self, usize), &'static str> {
        const NO_URL: &str = "this upstream has `hosts`, so a whole URL must follow it, as in /NAME/https://host/path";
        let (scheme, rest) =
            path.strip_prefix('/').and_then(|it| it.split_once(":/")).ok_or(NO_URL)?;
        let is_secure = scheme.eq_ignore_ascii_case("https");
        if !is_secure && !scheme.eq_ignore_ascii_case("http") {
            return Err(NO_URL);
        }
        let rest = rest.strip_prefix('/').unwrap_or(rest);
        let authority = rest.split('/').next().unwrap_or_default();
        let site = Self::read(authority, is_secure)?;
        Ok((site, path.len() - rest.len() + authority.len()))
    }

    /// `authority` is a host in any spelling, and perhaps a port.
    pub fn read(authority: &str, is_secure: bool) -> Result<Self, &'static str> {
        if authority.contains('@') {
            return Err("its URL has a user or a password; send those in the Authorization header");
        }
        let with_port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
        let (host, port) = with_port.unwrap_or((authority, ""));
        let port = if port.is_empty() { Some(default_port(is_secure)) } else { port.parse().ok() };
        let origin = port.filter(|&port| port != 0).and_then(|port| Origin::parse(host, port));
        Ok(Self { origin: origin.ok_or("its URL's host or port is not valid")?, is_secure })
    }

    /// The host, with its port unless that is the scheme's default.
    pub fn authority(&self) -> String {
        let mut text = self.origin.to_string();
        if self.origin.port == default_port(self.is_secure) {
            text.truncate(text.rfind(':').unwrap_or(text.len()));
        }
        text
    }

    /// Where a plain site would redirect to, so that it is called securely.
    pub fn upgraded(&self) -> Option<Self> {
        let origin = || Origin { port: default_port(true), ..self.origin.clone() };
        (!self.is_secure).then(|| Self { origin: origin(), is_secure: true })
    }
}

fn default_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}

/// As a URL with no path.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_secure { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_is_the_same_site() {
        for (path, url, rest) in [
            ("/https://Shop.Example.:443/a//b", "https://shop.example", "/a//b"),
            ("/HTTPS:/shop.example", "https://shop.example", ""),
            ("/https://%73hop.example:80/", "https://shop.example:80", "/"),
            ("/https://b%C3%BCcher.example/", "https://xn--bcher-kva.example", "/"),
            ("/http://0x7f.1:80/a", "http://127.0.0.1", "/a"),
            ("/http://2130706433:81/a", "http://127.0.0.1:81", "/a"),
            ("/http://[::ffff:7f00:1]/a", "http://127.0.0.1", "/a"),
            ("/http://[0::1]:81/https://a.example", "http://[::1]:81", "/https://a.example"),
        ] {
            let (site, length) = Site::at_start_of(path).unwrap();
            assert_eq!((&*site.to_string(), &path[length..]), (url, rest));
        }
    }

    #[test]
    fn what_is_not_plainly_one_host_is_refused() {
        let long = format!("/https://{}example", "a.".repeat(130));
        for path in [
            "",
            "/hook",
            "/ftp://a.example",
            "/https://",
            "/https:///a.example",
            "/https://a.example@b.example",
            "/https://a.example\\.b.example",
            "/https://a.example%2f.b.example",
            "/https://*.a.example",
            "/https://a..example",
            "/https://a.example:0",
            "/https://a.example:65536",
            "/https://[fe80::1%25eth0]",
            &long,
        ] {
            assert!(Site::at_start_of(path).is_err(), "{path}");
        }
    }
}
