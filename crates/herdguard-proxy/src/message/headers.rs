//! The few headers that do not pass through as they came.

use std::time::Duration;

use herdguard_core::HeaderFacts;
use herdguard_runtime::pipeline::ATTEMPTS;
use herdguard_runtime::pipeline::grpc::{self, Framing};
use http::header::{
    CONNECTION, CONTENT_LENGTH, HOST, HeaderName, HeaderValue, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, Version, request};

use super::claims::Claims;
use super::keep::{KeptHeaders, is_address};
use super::{cookies, rewrite};

const OUR_PREFIX: &str = "herdguard-";

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

/// What a message's headers call for. Most call for nothing, and one pass over them shows that
/// more cheaply than a lookup for each case.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeaderFlags {
    pub websocket: bool,
    pub grpc: bool,
    grpc_status: bool,
    /// It has a header that may name a URL or a path of the upstream.
    pub urls: bool,
    pub traced: bool,
    /// It has one of the headers by which a web page's request is known.
    pub browser_like: bool,
    /// It has `Herdguard-*` headers.
    pub ours: bool,
    /// Its `TE` asks for trailers.
    pub takes_trailers: bool,
    pub expects_continue: bool,
    /// It shows signs of having passed another proxy.
    pub was_proxied: bool,
    /// The request came to a listener that speaks TLS. No header shows that, so dispatch sets it.
    pub over_tls: bool,
    has_address: bool,
    has_cookie_alias: bool,
    keep_alive: bool,
    chunked: bool,
    connection: bool,
    /// `Connection` lists more than `keep-alive`.
    connection_lists_headers: bool,
    /// There may be more to leave out than `Connection` and `Herdguard-*`.
    has_hop_by_hop: bool,
}

impl HeaderFlags {
    pub fn of_response(headers: &HeaderMap) -> Self {
        let mut urls = false;
        let flags = Self::scan(headers, |name, value| urls |= rewrite::applies_to(name, value));
        Self { urls, ..flags }
    }

    /// Also gathers what the policies need of a request, in the same pass.
    pub fn of_request(headers: &HeaderMap) -> (Self, HeaderFacts, Claims<'_>) {
        let (mut facts, mut has_address) = (HeaderFacts::default(), false);
        let mut claims = Claims::default();
        let flags = Self::scan(headers, |name, value| {
            facts.note(name, value);
            claims.note(name, value);
            has_address |= is_address(name.as_str());
        });
        (
            Self { has_address, was_proxied: flags.was_proxied || has_address, ..flags },
            facts,
            claims,
        )
    }

    /// For a response.
    pub fn framing(self) -> Framing {
        match (self.grpc_status, self.grpc) {
            (true, _) => Framing::TrailersOnly,
            (false, true) => Framing::Messages,
            (false, false) => Framing::Plain,
        }
    }

    /// How long the server says that it keeps an idle connection.
    pub fn keep_alive_timeout(self, headers: &HeaderMap) -> Option<Duration> {
        let name = self.keep_alive.then(|| HeaderName::from_static("keep-alive"))?;
        let (_, seconds) = (tokens(headers, name).filter_map(|it| it.split_once('=')))
            .find(|(key, _)| key.trim().eq_ignore_ascii_case("timeout"))?;
        seconds.trim_matches([' ', '"']).parse().ok().map(Duration::from_secs)
    }

    fn scan<'h>(
        headers: &'h HeaderMap,
        mut visit: impl FnMut(&HeaderName, &'h HeaderValue),
    ) -> Self {
        let mut flags = Self::default();
        for (name, value) in headers {
            visit(name, value);
            match name.as_str() {
                "connection" => {
                    flags.connection = true;
                    flags.connection_lists_headers |=
                        !value.as_bytes().eq_ignore_ascii_case(b"keep-alive");
                }
                "content-type" => flags.grpc |= grpc::is_content_type(value),
                "origin" | "sec-fetch-site" | "accept-language" => flags.browser_like = true,
                "grpc-status" => flags.grpc_status = true,
                "expect" => {
                    flags.expects_continue = value.as_bytes().eq_ignore_ascii_case(b"100-continue");
                }
                "cookie" => flags.has_cookie_alias |= cookies::has_alias(value),
                "via" | "cdn-loop" => flags.was_proxied = true,
                "keep-alive" => (flags.keep_alive, flags.has_hop_by_hop) = (true, true),
                "traceparent" => flags.traced = true,
                "transfer-encoding" => flags.chunked = true,
                "upgrade" => {
                    let has =
                        |name, word| tokens(headers, name).any(|it| it.eq_ignore_ascii_case(word));
                    flags.websocket = has(UPGRADE, "websocket") && has(CONNECTION, "upgrade");
                    flags.has_hop_by_hop = true;
                }
                "te" => {
                    flags.takes_trailers =
                        tokens(headers, TE).any(|it| it.eq_ignore_ascii_case("trailers"));
                    flags.has_hop_by_hop = true;
                }
                other if is_for_one_hop(other) => flags.has_hop_by_hop = true,
                other => flags.ours |= other.starts_with(OUR_PREFIX),
            }
        }
        flags.has_hop_by_hop |= flags.chunked || flags.connection_lists_headers;
        flags
    }
}

fn is_for_one_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "te"
            | "proxy-authorization"
            | "proxy-authenticate"
    )
}

/// Whether a header goes no further than this hop, if `keep_headers` does not say otherwise.
fn ends_here(name: &str, from: &HeaderMap, flags: HeaderFlags) -> bool {
    match name {
        "upgrade" => !flags.websocket,
        "content-length" => flags.chunked,
        "host" | "transfer-encoding" => false,
        _ => {
            is_for_one_hop(name)
                || name.starts_with(OUR_PREFIX)
                || (flags.connection_lists_headers
                    && tokens(from, CONNECTION).any(|named| named.eq_ignore_ascii_case(name)))
        }
    }
}

/// Copies the headers that go on, in their order, which `HeaderMap::remove` would not keep.
fn copy(
    from: &HeaderMap,
    flags: HeaderFlags,
    into: &mut HeaderMap,
    is_dropped: impl Fn(&str, &HeaderValue) -> bool,
) {
    for (name, value) in from {
        if flags.websocket && name == CONNECTION {
            into.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        } else if !is_dropped(name.as_str(), value) {
            into.append(name, value.clone());
        }
    }
}

/// `HeaderMap::remove` moves the last header into the gap. So this takes headers off the end, back
/// to the first that must go, and returns the others. Clients tend to put their extra ones last.
pub fn remove_in_order(headers: &mut HeaderMap, is_dropped: impl Fn(&HeaderName) -> bool) {
    let Some(first) = headers.keys().position(&is_dropped) else { return };
    if headers.len() != headers.keys_len() {
        let kept = headers.iter().filter(|(name, _)| !is_dropped(name));
        *headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        return;
    }
    let mut kept = Vec::new();
    for at in (first..headers.keys_len()).rev() {
        let Some(name) = headers.keys().nth(at).cloned() else { break };
        let value = headers.remove(&name).filter(|_| !is_dropped(&name));
        kept.extend(value.map(|value| (name, value)));
    }
    for (name, value) in kept.into_iter().rev() {
        headers.insert(name, value);
    }
}

/// Turns a caller's headers into the upstream's, and returns the caller's own `Host`. `length` is
/// the body's, if it is known.
pub fn for_upstream(
    headers: &mut HeaderMap,
    head: &request::Parts,
    flags: HeaderFlags,
    (host, kept): (&HeaderValue, &KeptHeaders),
    length: Option<u64>,
) -> Option<HeaderValue> {
    let is_http2 = head.version == Version::HTTP_2;
    // Most requests have nothing to leave out, and keep their map. `Connection: keep-alive` is as
    // true of the next hop.
    let callers_host = if !flags.has_hop_by_hop && !flags.has_address && !is_http2 {
        if flags.ours {
            let is_dropped = |name: &str| name.starts_with(OUR_PREFIX) && !kept.contains(name);
            remove_in_order(headers, |name| is_dropped(name.as_str()));
        }
        headers.insert(HOST, host.clone())
    } else {
        let room = HeaderMap::with_capacity(headers.len() + 2);
        let from = std::mem::replace(headers, room);
        // Its `Proxy-Authorization` is then the guard's own token.
        let is_proxy_request = !is_http2 && head.uri.scheme().is_some();
        kept.warn_of_dropped(&from, is_proxy_request);
        if is_http2 {
            headers.insert(HOST, host.clone());
        }
        copy(&from, flags, headers, |name, _| match name {
            "proxy-authorization" if is_proxy_request => true,
            "transfer-encoding" => length == Some(0),
            _ => (ends_here(name, &from, flags) || is_address(name)) && !kept.contains(name),
        });
        headers.insert(HOST, host.clone());
        from.get(HOST).cloned()
    };
    // hyper would send no length for an empty body, and no body for a GET of unknown length.
    let has_body = length != Some(0) || flags.chunked || (is_http2 && !head.method.is_safe());
    if has_body && !headers.contains_key(CONTENT_LENGTH) && !headers.contains_key(TRANSFER_ENCODING)
    {
        match length {
            Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
            None => headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
    }
    if is_http2 || flags.has_cookie_alias {
        cookies::restore(headers);
    }
    callers_host
}

/// Leaves out what was for this hop. `kept` is `None` for a host that is not guarded. Otherwise the
/// pipeline has added its own headers, which are the last in the map.
pub fn for_caller(headers: &mut HeaderMap, flags: HeaderFlags, kept: Option<&KeptHeaders>) {
    if kept.is_some() && !flags.has_hop_by_hop && !flags.ours {
        if flags.connection {
            // The last header takes its place. That is ours, so the upstream's keep their order.
            headers.remove(CONNECTION);
        }
        return;
    }
    let from = std::mem::replace(headers, HeaderMap::with_capacity(headers.len()));
    copy(&from, flags, headers, |name, value| match name {
        // hyper undoes only the chunking, so any other coding is still on the bytes.
        "transfer-encoding" => value.as_bytes().eq_ignore_ascii_case(b"chunked"),
        _ => ends_here(name, &from, flags) && !kept.is_some_and(|kept| kept.contains(name)),
    });
    if let Some(attempts) = from.get(ATTEMPTS).filter(|_| kept.is_some()) {
        headers.insert(ATTEMPTS, attempts.clone());
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn names(headers: &HeaderMap) -> Vec<&str> {
        headers.iter().map(|(name, _)| name.as_str()).collect()
    }

    fn sent_on(mut from: HeaderMap) -> HeaderMap {
        let (head, ()) = http::Request::new(()).into_parts();
        let (flags, ..) = HeaderFlags::of_request(&from);
        let to = (&HeaderValue::from_static("api"), &KeptHeaders::default());
        for_upstream(&mut from, &head, flags, to, Some(0));
        from
    }

    #[test]
    fn only_end_to_end_headers_are_sent_on_and_in_order() {
        let from = headers(&[
            ("connection", "close, X-Hop"),
            ("b", "1"),
            ("x-hop", "1"),
            ("host", "guard"),
            ("upgrade", "h2c"),
            ("herdguard-token", "t"),
            ("x-forwarded-for", "10.0.0.1"),
            ("a", "1"),
            ("a", "2"),
        ]);
        let sent = sent_on(from);
        assert_eq!(names(&sent), ["b", "host", "a", "a"]);
        assert_eq!(sent[HOST], "api");
    }

    #[test]
    fn labels_are_left_out_in_order_wherever_they_stand() {
        for others in [["host", "c", "b", "a"], ["host", "c", "a", "a"]] {
            for at in 0..=others.len() {
                let all = [&others[..at], &["herdguard-job"], &others[at..], &["herdguard-tenant"]];
                let pairs: Vec<_> = all.concat().into_iter().map(|name| (name, "1")).collect();
                assert_eq!(names(&sent_on(headers(&pairs))), others);
            }
        }
    }

    fn passed_back(pairs: &[(&str, &str)]) -> HeaderMap {
        let mut fields = headers(pairs);
        let flags = HeaderFlags::of_response(&fields);
        herdguard_runtime::pipeline::set_attempts(&mut fields, 1);
        for_caller(&mut fields, flags, Some(&KeptHeaders::default()));
        fields
    }

    #[test]
    fn a_response_keeps_its_order_whatever_is_left_out() {
        for hops in [&["connection"][..], &["connection", "keep-alive"], &["herdguard-refused"]] {
            let all = [&["c"], hops, &["b", "a", "a"]].concat();
            let passed =
                passed_back(&all.iter().map(|&name| (name, "keep-alive")).collect::<Vec<_>>());
            let mut names = names(&passed);
            names.retain(|&name| name != ATTEMPTS);
            assert_eq!(names, ["c", "b", "a", "a"]);
            assert_eq!(passed[ATTEMPTS], "1");
        }
    }

    #[test]
    fn a_length_beside_chunking_is_not_believed() {
        let passed = passed_back(&[("content-length", "5"), ("transfer-encoding", "chunked")]);
        assert_eq!(names(&passed), [ATTEMPTS]);
    }

    #[test]
    fn a_websocket_upgrade_is_kept() {
        let passed =
            passed_back(&[("connection", "keep-alive, Upgrade"), ("upgrade", "WebSocket")]);
        assert!(HeaderFlags::of_response(&passed).websocket);
    }
}
