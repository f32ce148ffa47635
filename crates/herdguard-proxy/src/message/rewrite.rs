//! Points the upstream's URLs in a response's headers at the guard, so that a redirect, a next page
//! or an operation's status stays guarded.

use std::borrow::Cow;

use http::header::LOCATION;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};
use url::{Position, Url};

use super::cookies::CookieScope;

/// Stands for a URL that cannot be read, and that a lenient client might take for a path.
const NOWHERE: &str = "about:invalid";

/// How a header names a place at the upstream.
enum Syntax {
    /// A URL, which may be relative.
    Reference,
    Links,
    Refresh,
    Cookie,
    /// An unknown header, whose value looks like an absolute URL.
    Absolute,
}

fn syntax(name: &HeaderName, value: &HeaderValue) -> Option<Syntax> {
    match name.as_str() {
        "location" | "content-location" | "operation-location" | "azure-asyncoperation" => {
            Some(Syntax::Reference)
        }
        "link" => Some(Syntax::Links),
        "refresh" => Some(Syntax::Refresh),
        "set-cookie" => Some(Syntax::Cookie),
        _ if !value.as_bytes().starts_with(b"http") => None,
        // An origin is compared, and a stored object's metadata is the caller's own.
        name if name.ends_with("-origin") || name.contains("-meta-") => None,
        _ => Some(Syntax::Absolute),
    }
}

pub(super) fn applies_to(name: &HeaderName, value: &HeaderValue) -> bool {
    syntax(name, value).is_some()
}

/// Bytes that are not UTF-8 are escaped, as a client would escape them. A tab stays, since a client
/// drops it.
fn text(value: &HeaderValue) -> Cow<'_, str> {
    let bytes = value.as_bytes();
    str::from_utf8(bytes).map_or_else(|_| percent_encode(bytes, &AsciiSet::EMPTY).into(), Cow::from)
}

/// By way of bytes, as a value that is made from text may hold only ASCII.
fn header_value(text: String) -> Option<HeaderValue> {
    text.into_bytes().try_into().ok()
}

/// Whether every client finds a host in this URL, and so does not resolve it against the guard's.
fn names_a_host(url: &str) -> bool {
    let is_scheme = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    url.split_once("//").is_some_and(|(scheme, rest)| {
        (scheme.is_empty() || scheme.strip_suffix(':').is_some_and(is_scheme))
            && rest.starts_with(|first: char| !"/\\\t ".contains(first))
    })
}

#[derive(Clone, Copy)]
pub struct Rewriter<'a> {
    pub upstream: &'a Url,
    /// The `Host` by which the caller reached the guard.
    pub host: Option<&'a HeaderValue>,
    /// The caller reached the guard over TLS.
    pub is_tls: bool,
    /// `/courier`, or nothing on an upstream's own port.
    pub prefix: &'a str,
    /// The path that the upstream was asked for.
    pub asked: &'a str,
    /// The caller's path was the prefix alone.
    pub is_at_prefix: bool,
}

impl Rewriter<'_> {
    pub fn apply(&self, headers: &mut HeaderMap) {
        let mut has_cookies = false;
        for (name, value) in headers.iter_mut() {
            let new = match syntax(name, value) {
                Some(Syntax::Reference) => self.url(&text(value)),
                Some(Syntax::Links) => self.links(&text(value)),
                Some(Syntax::Refresh) => self.refresh(&text(value)),
                Some(Syntax::Absolute) => {
                    let is_url = |it: &Cow<str>| names_a_host(it) && !it.contains([' ', '\t']);
                    Some(text(value)).filter(is_url).and_then(|it| self.url(&it))
                }
                Some(Syntax::Cookie) => {
                    has_cookies = true;
                    None
                }
                None => None,
            };
            if let Some(new) = new.and_then(header_value) {
                *value = new;
            }
        }
        if has_cookies {
            let base = self.upstream.path().trim_end_matches('/');
            let Self { prefix, is_at_prefix, is_tls, .. } = *self;
            CookieScope { base, prefix, is_at_prefix, is_tls }.apply(headers);
        }
    }

    /// Only for a `Location` that is a whole URL.
    pub fn apply_to_redirect(&self, headers: &mut HeaderMap) {
        let Some(value) = headers.get_mut(LOCATION) else { return };
        let whole = Some(text(value)).filter(|url| url.starts_with(self.upstream.scheme()));
        if let Some(new) = whole.and_then(|url| header_value(self.url(&url)?)) {
            *value = new;
        }
    }

    /// As in `5; url=/next`, where the URL may be quoted and `url=` left out.
    fn refresh(&self, text: &str) -> Option<String> {
        let rest = text.split_once([';', ','])?.1.trim_start();
        let named = rest.split_once('=').filter(|(key, _)| key.trim().eq_ignore_ascii_case("url"));
        let rest = named.map_or(rest, |(_, url)| url).trim_start_matches([' ', '"', '\'']);
        let url = rest.trim_end_matches([' ', '"', '\'']);
        Some([&text[..text.len() - rest.len()], &self.url(url)?, &rest[url.len()..]].concat())
    }

    fn url(&self, url: &str) -> Option<String> {
        let (place, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
        if !self.may_climb(place) {
            return self.moved(url);
        }
        let mut asked = self.upstream.clone();
        asked.set_path(self.asked);
        match asked.join(place) {
            Ok(other) if !other.scheme().starts_with("http") => None,
            Ok(other) if names_a_host(place) && other.origin() != asked.origin() => None,
            Ok(resolved) => {
                let resolved = format!("{resolved}{query}");
                self.moved(&resolved).or(Some(resolved))
            }
            Err(_) => Some(NOWHERE.into()),
        }
    }

    /// Whether some client, left to resolve this, could leave the prefix and reach another upstream.
    fn may_climb(&self, place: &str) -> bool {
        // Browsers read `\` as `/`, and drop tabs and outer spaces.
        let is_sloppy = place.contains(['\\', '\t']) || place.trim() != place;
        let goes_up = place.split('/').any(|segment| percent_decode_str(segment).eq(*b".."));
        let first = place.split('/').next().unwrap_or_default();
        // As in `http:/a` and `///a`, which some clients take for paths.
        let lacks_its_host = first.contains(':') || place.starts_with("//");
        let replaces_prefix = self.is_at_prefix && !first.is_empty();
        is_sloppy || goes_up || (!names_a_host(place) && (lacks_its_host || replaces_prefix))
    }

    /// Works on the text: a URL parser would respell what a signature may cover.
    fn moved(&self, url: &str) -> Option<String> {
        let (absolute, rest) = match url.split_once("//") {
            Some((scheme, rest)) if !scheme.contains(['/', '?', '#']) => {
                let (authority, rest) =
                    rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
                (true, self.is_upstream(scheme, authority).then_some(rest)?)
            }
            _ if url.starts_with('/') => (false, url),
            _ => return None,
        };
        let below_base = rest
            .strip_prefix(self.upstream.path().trim_end_matches('/'))
            .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']));
        let host = self.host.and_then(|host| host.to_str().ok()).filter(|_| absolute);
        let scheme = if self.is_tls { "https" } else { "http" };
        match (below_base, host) {
            (Some(rest), Some(host)) => Some(format!("{scheme}://{host}{}{rest}", self.prefix)),
            (Some(rest), None) if self.prefix.is_empty() && !rest.starts_with('/') => {
                Some(format!("/{rest}"))
            }
            (Some(rest), None) => Some(format!("{}{rest}", self.prefix)),
            (None, _) if absolute => None,
            // The guard cannot reach it, and left relative it would name another upstream.
            (None, _) => Some(format!("{}{rest}", &self.upstream[..Position::BeforePath])),
        }
    }

    fn is_upstream(&self, scheme: &str, authority: &str) -> bool {
        let ours = self.upstream;
        let default_port = if ours.scheme() == "https" { 443 } else { 80 };
        (scheme.is_empty() || scheme.trim_end_matches(':').eq_ignore_ascii_case(ours.scheme()))
            && authority.parse::<Authority>().is_ok_and(|theirs| {
                theirs.host().eq_ignore_ascii_case(ours.host_str().unwrap_or_default())
                    && theirs.port_u16().unwrap_or(default_port)
                        == ours.port().unwrap_or(default_port)
            })
    }

    /// Rewrites each `<url>` that is not inside a quoted parameter.
    fn links(&self, text: &str) -> Option<String> {
        let mut rest = text;
        let mut out = String::with_capacity(rest.len());
        let (mut quoted, mut escaped) = (false, false);
        while let Some(next) = rest.chars().next() {
            out.push(next);
            rest = &rest[next.len_utf8()..];
            if next == '<' && !quoted {
                let url = rest.split_once('>').map_or(rest, |(url, _)| url);
                out.push_str(self.url(url).as_deref().unwrap_or(url));
                rest = &rest[url.len()..];
            }
            quoted ^= next == '"' && !escaped;
            escaped = quoted && next == '\\' && !escaped;
        }
        (out != text).then_some(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(upstream: &str, name: &str, value: impl AsRef<[u8]>) -> String {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        let mut headers = HeaderMap::from_iter([(name.parse().unwrap(), value)]);
        let host = HeaderValue::from_static("guard:1");
        Rewriter {
            upstream: &upstream.parse().unwrap(),
            host: Some(&host),
            is_tls: false,
            prefix: "/api",
            asked: "/v1/a/b",
            is_at_prefix: false,
        }
        .apply(&mut headers);
        text(&headers[name]).into_owned()
    }

    #[test]
    fn a_location_under_the_upstream_points_at_the_guard() {
        for (given, expected) in [
            ("https://a.example/v1/x?q=%2f#f", "http://guard:1/api/x?q=%2f#f"),
            ("HTTPS://A.example:443/v1", "http://guard:1/api"),
            ("//a.example/v1?q", "http://guard:1/api?q"),
            ("/v1/x?to=https://b.example", "/api/x?to=https://b.example"),
            ("../c", "http://guard:1/api/c"),
            ("../../other", "https://a.example/other"),
            ("/login", "https://a.example/login"),
        ] {
            assert_eq!(rewritten("https://a.example/v1/", "location", given), expected);
        }
    }

    #[test]
    fn a_url_that_is_not_ascii_is_rewritten_too() {
        for (name, given, expected) in [
            ("location", "/café", "/api/café"),
            ("location", "../../../pay?q=é", "http://guard:1/api/pay?q=é"),
            ("link", "</2>; title=\"é\"", "</api/2>; title=\"é\""),
        ] {
            assert_eq!(rewritten("https://a.example", name, given), expected);
        }
    }

    #[test]
    fn what_only_looks_like_a_scheme_is_part_of_a_path() {
        for given in ["a b://c", "1://c", "://c"] {
            let moved = rewritten("https://a.example/v1", "location", given);
            assert_eq!(moved, format!("http://guard:1/api/a/{}", given.replace(' ', "%20")));
        }
    }

    #[test]
    fn a_byte_that_is_not_utf8_does_not_hide_a_climb() {
        let moved = rewritten("https://a.example", "location", b".\t./.\t./.\t./pay/\xff");
        assert_eq!(moved, "http://guard:1/api/pay/%FF");
    }

    #[test]
    fn other_locations_are_left_alone() {
        for url in [
            "https://a.example/v10",
            "https://a.example:8443/v1",
            "https://a.example.org/v1",
            "https://a.example@b.example/v1",
            "http://a.example/v1",
            "next?page=../2",
            "https://b.example/a/../b",
            "app:/a/../b",
        ] {
            assert_eq!(rewritten("https://a.example/v1", "location", url), url);
        }
    }

    #[test]
    fn each_link_is_rewritten_but_not_its_title() {
        let link =
            |url| format!(r#"<{url}/1>; title="\"<https://a.example/>", <{url}/a,b>; rel=x"#);
        let rewritten = rewritten("https://a.example", "link", link("https://a.example"));
        assert_eq!(rewritten, link("http://guard:1/api"));
    }

    #[test]
    fn no_spelling_of_a_location_climbs_out_of_the_prefix() {
        for given in [
            "/../../../pay",
            "https://a.example/../../pay",
            "//a.example/%2e%2E/.%2e/pay",
            "%2e%2e/%2e%2e/%2e%2e/pay",
            "..//../../../../pay",
            "/.\t./pay",
            r"/..\..\pay",
            r"\pay",
            "https:/pay",
        ] {
            let moved = rewritten("https://a.example", "location", format!("{given}?a='/../"));
            assert_eq!(moved, "http://guard:1/api/pay?a='/../", "{given}");
        }
        for (given, expected) in [
            ("/v1/../pay", "https://a.example/pay"),
            ("///pay/a", NOWHERE),
            ("http:/pay/a", "http://pay/a"),
            ("http:///[/../pay", NOWHERE),
        ] {
            assert_eq!(rewritten("https://a.example/v1", "location", given), expected);
        }
    }
}
