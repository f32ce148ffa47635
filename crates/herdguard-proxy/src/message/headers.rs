//! The few headers that do not pass through as they came.

use herdguard_core::HeaderFacts;
use herdguard_runtime::pipeline::ATTEMPTS;
use herdguard_runtime::pipeline::grpc::{self, Framing};
use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, HOST, HeaderName, HeaderValue, TE, TRANSFER_ENCODING,
    UPGRADE, VIA,
};
use http::{HeaderMap, Version, request};

const OUR_PREFIX: &str = "herdguard-";

/// Headers that carry a caller's address.
fn is_address(name: &str) -> bool {
    matches!(
        name,
        "forwarded"
            | "x-forwarded-for"
            | "x-real-ip"
            | "x-client-ip"
            | "true-client-ip"
            | "cf-connecting-ip"
            | "x-envoy-external-address"
    )
}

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
    /// It has `Location` or `Link`.
    pub urls: bool,
    pub traced: bool,
    /// It has one of the headers by which a web page's request is known.
    pub browser_like: bool,
    /// It has `Herdguard-*` headers.
    pub ours: bool,
    /// Its `TE` asks for trailers.
    pub takes_trailers: bool,
    /// It has a header with a caller's address, or a `Via` that ours must follow.
    was_proxied: bool,
    chunked: bool,
    connection: bool,
    /// `Connection` lists more than `keep-alive`.
    connection_lists_headers: bool,
    /// There may be more to leave out than `Connection`.
    has_hop_by_hop: bool,
}

impl HeaderFlags {
    pub fn of_response(headers: &HeaderMap) -> Self {
        Self::scan(headers, |_, _| {})
    }

    /// Also gathers what the policies need of a request, in the same pass.
    pub fn of_request(headers: &HeaderMap) -> (Self, HeaderFacts) {
        let (mut facts, mut was_proxied) = (HeaderFacts::default(), false);
        let flags = Self::scan(headers, |name, value| {
            facts.note(name, value);
            was_proxied |= name == VIA || is_address(name.as_str());
        });
        (Self { was_proxied, ..flags }, facts)
    }

    /// For a response.
    pub fn framing(self) -> Framing {
        match (self.grpc_status, self.grpc) {
            (true, _) => Framing::TrailersOnly,
            (false, true) => Framing::Messages,
            (false, false) => Framing::Plain,
        }
    }

    fn scan(headers: &HeaderMap, mut visit: impl FnMut(&HeaderName, &HeaderValue)) -> Self {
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
                "location" | "link" => flags.urls = true,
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
        flags.has_hop_by_hop |= flags.chunked || flags.connection_lists_headers || flags.ours;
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

/// Copies the headers that go beyond this hop, in their order, which `HeaderMap::remove` would
/// not keep.
fn end_to_end(
    from: &HeaderMap,
    flags: HeaderFlags,
    into: &mut HeaderMap,
    also_drop: impl Fn(&str) -> bool,
) {
    for (name, value) in from {
        let dropped = match name.as_str() {
            "upgrade" => !flags.websocket,
            // hyper undoes only the chunking, so any other coding is still on the bytes.
            "transfer-encoding" => value.as_bytes().eq_ignore_ascii_case(b"chunked"),
            "content-length" => flags.chunked,
            other => {
                is_for_one_hop(other)
                    || other.starts_with(OUR_PREFIX)
                    || also_drop(other)
                    || (flags.connection_lists_headers
                        && tokens(from, CONNECTION).any(|named| named.eq_ignore_ascii_case(other)))
            }
        };
        if !dropped {
            into.append(name, value.clone());
        }
    }
    if flags.websocket {
        into.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// Turns a caller's headers into the upstream's, and returns the caller's own `Host`. `length` is the body's, if it is known.
pub fn for_upstream(
    headers: &mut HeaderMap,
    head: &request::Parts,
    flags: HeaderFlags,
    host: &HeaderValue,
    length: Option<u64>,
) -> Option<HeaderValue> {
    // Most requests have nothing to leave out but `Connection`, and keep their map.
    let keeps_map = !flags.has_hop_by_hop && !flags.was_proxied && head.version == Version::HTTP_11;
    let callers_host = if keeps_map {
        headers.insert(HOST, host.clone())
    } else {
        let room = HeaderMap::with_capacity(headers.len() + 2);
        let from = std::mem::replace(headers, room);
        headers.insert(HOST, host.clone());
        end_to_end(&from, flags, headers, |name| name == "host" || is_address(name));
        from.get(HOST).cloned()
    };
    // hyper would send no length for an empty body, and no body for a GET of unknown length.
    let has_body = length != Some(0)
        || flags.chunked
        || (head.version == Version::HTTP_2 && !head.method.is_safe());
    if has_body && !headers.contains_key(CONTENT_LENGTH) && !headers.contains_key(TRANSFER_ENCODING)
    {
        match length {
            Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
            None => headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
    }
    let via = match head.version {
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 herdguard") },
        Version::HTTP_2 => {
            join_cookies(headers);
            const { HeaderValue::from_static("2 herdguard") }
        }
        _ => const { HeaderValue::from_static("1.1 herdguard") },
    };
    headers.append(VIA, via);
    if keeps_map && flags.connection {
        // The last header takes its place. That is ours, so the caller's keep their order.
        headers.remove(CONNECTION);
    }
    callers_host
}

/// HTTP/2 splits `Cookie` into crumbs, which an HTTP/1.1 server would not put together.
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let (true, Ok(joined)) = (crumbs.len() > 1, crumbs.join(&b"; "[..]).try_into()) {
        headers.insert(COOKIE, joined);
    }
}

/// Leaves out what was for this hop. `is_guarded` says that the pipeline has added its own headers,
/// which are then the last in the map.
pub fn for_caller(headers: &mut HeaderMap, flags: HeaderFlags, is_guarded: bool) {
    if is_guarded && !flags.has_hop_by_hop {
        if flags.connection {
            // The last header takes its place. That is ours, so the upstream's keep their order.
            headers.remove(CONNECTION);
        }
        return;
    }
    let from = std::mem::replace(headers, HeaderMap::with_capacity(headers.len()));
    end_to_end(&from, flags, headers, |_| false);
    if let Some(attempts) = from.get(ATTEMPTS).filter(|_| is_guarded) {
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
        let (flags, _) = HeaderFlags::of_request(&from);
        for_upstream(&mut from, &head, flags, &HeaderValue::from_static("api"), Some(0));
        from
    }

    #[test]
    fn a_request_keeps_its_order_when_connection_is_left_out() {
        for others in [&["c", "b", "a"][..], &["c", "via", "b", "a"]] {
            let all = [&["host", "connection"], others].concat();
            let sent =
                sent_on(headers(&all.iter().map(|&name| (name, "keep-alive")).collect::<Vec<_>>()));
            let mut names = names(&sent);
            names.retain(|&name| name != VIA);
            assert_eq!(names, ["host", "c", "b", "a"]);
            assert_eq!(sent.get_all(VIA).iter().next_back().unwrap(), "1.1 herdguard");
            assert_eq!(sent[HOST], "api");
        }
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
        assert_eq!(names(&sent), ["host", "b", "a", "a", "via"]);
        assert_eq!(sent[HOST], "api");
    }

    fn passed_back(pairs: &[(&str, &str)]) -> HeaderMap {
        let mut fields = headers(pairs);
        let flags = HeaderFlags::of_response(&fields);
        herdguard_runtime::pipeline::set_attempts(&mut fields, 1);
        for_caller(&mut fields, flags, true);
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
