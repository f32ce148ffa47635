//! Cookies for a caller that knows an upstream only as a path on the guard.

use http::header::{COOKIE, Entry, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use memchr::memmem;

/// Clients refuse a `__Host-` or `__Secure-` cookie that is not secure, or whose path has moved.
/// So it is also set with this before its name, which is taken off again on the way back.
const ALIAS: &[u8] = b"herdguard-";
const ALIASED: &[u8] = b"herdguard-__";

pub struct CookieScope<'a> {
    /// The path of the upstream's URL, with no slash at its end.
    pub base: &'a str,
    /// What stands for `base` at the guard.
    pub prefix: &'a str,
    /// The caller's path was the prefix alone. A cookie with no `Path` would then go to every
    /// upstream.
    pub is_at_prefix: bool,
    /// Without TLS, a client would never send a `Secure` cookie back.
    pub is_tls: bool,
}

impl CookieScope<'_> {
    pub fn apply(&self, headers: &mut HeaderMap) {
        let Entry::Occupied(mut values) = headers.entry(SET_COOKIE) else { return };
        let mut aliases = Vec::new();
        for value in values.iter_mut() {
            let cookie = self.fit(value.as_bytes());
            if starts_with(&cookie, "__Host-") || starts_with(&cookie, "__Secure-") {
                aliases.extend(HeaderValue::try_from([ALIAS, &cookie].concat()));
            }
            if let Ok(cookie) = cookie.try_into() {
                *value = cookie;
            }
        }
        for alias in aliases {
            values.append(alias);
        }
    }

    fn fit(&self, cookie: &[u8]) -> Vec<u8> {
        let mut parts = cookie.split(|&byte| byte == b';');
        let mut fitted = parts.next().unwrap_or_default().to_vec();
        let mut has_path = false;
        for attribute in parts {
            let name = attribute.split(|&byte| byte == b'=').next().unwrap_or_default();
            let value = attribute.get(name.len() + 1..).unwrap_or_default().trim_ascii();
            let is = |wanted: &str| name.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes());
            // Clients go by the last `Path`, and take one that is not a path for none.
            if is("path") {
                has_path = value.starts_with(b"/");
            }
            if is("path") && has_path {
                fitted.extend([b";", name, b"=", &self.path(value)].concat());
            } else if !is("domain") && (self.is_tls || !is("secure")) {
                fitted.extend([b";", attribute].concat());
            }
        }
        if self.is_at_prefix && !has_path {
            fitted.extend([b"; Path=", &self.path(b"/")[..]].concat());
        }
        fitted
    }

    /// It is always under the prefix, so that no other upstream is sent the cookie.
    fn path(&self, path: &[u8]) -> Vec<u8> {
        fn below<'p>(path: &'p [u8], above: &[u8]) -> Option<&'p [u8]> {
            path.strip_prefix(above).filter(|rest| matches!(rest, [] | [b'/', ..]))
        }
        let base = self.base.as_bytes();
        let covers_base = below(base, path.strip_suffix(b"/").unwrap_or(path)).is_some();
        let rest = if covers_base { &[] } else { below(path, base).unwrap_or(path) };
        let path = [self.prefix.as_bytes(), rest].concat();
        if path.is_empty() { b"/".to_vec() } else { path }
    }
}

fn starts_with(bytes: &[u8], start: &str) -> bool {
    bytes.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()))
}

pub fn has_alias(cookies: &HeaderValue) -> bool {
    memmem::find(cookies.as_bytes(), ALIASED).is_some()
}

/// Puts a request's cookies in one header, under the names that the upstream gave them. HTTP/2
/// splits them into crumbs, which an HTTP/1.1 server would not put together.
pub fn restore(headers: &mut HeaderMap) {
    let values = || headers.get_all(COOKIE).into_iter();
    let mut crumbs: Vec<_> = values().map(HeaderValue::as_bytes).collect();
    if values().any(has_alias) {
        let split = values().flat_map(|value| value.as_bytes().split(|&byte| byte == b';'));
        let mut seen = std::collections::HashSet::new();
        crumbs = (split.map(<[u8]>::trim_ascii))
            .map(|it| if it.starts_with(ALIASED) { &it[ALIAS.len()..] } else { it })
            // A lenient client has kept it under both names.
            .filter(|it| !it.starts_with(b"__") || seen.insert(*it))
            .collect();
    } else if crumbs.len() < 2 {
        return;
    }
    if let Ok(joined) = crumbs.join(&b"; "[..]).try_into() {
        headers.insert(COOKIE, joined);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookies_path_is_moved_under_the_prefix() {
        for (base, prefix, given, expected) in [
            ("", "/api", "/", "/api"),
            ("", "/api", "/v1/", "/api/v1/"),
            ("/v1/a", "/api", "/v1", "/api"),
            ("/v1", "/api", "/v1/", "/api"),
            ("/v1", "/api", "/v1/a", "/api/a"),
            ("/v1", "/api", "/v10", "/api/v10"),
            ("/v1", "", "/v1", "/"),
        ] {
            let scope = CookieScope { base, prefix, is_at_prefix: false, is_tls: false };
            let fitted = scope.fit(format!("a=Secure; path={given};Secure; HttpOnly").as_bytes());
            assert_eq!(fitted, format!("a=Secure; path={expected}; HttpOnly").as_bytes());
        }
    }

    #[test]
    fn a_last_path_that_is_not_one_does_not_free_the_cookie() {
        let scope = CookieScope { base: "", prefix: "/api", is_at_prefix: true, is_tls: false };
        assert_eq!(scope.fit(b"a=1; Path=/; Path="), b"a=1; Path=/api; Path=; Path=/api");
    }
}
