//! The few headers that do not pass through as they came.

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, HOST, HeaderName, HeaderValue, TE, TRANSFER_ENCODING,
    UPGRADE, VIA,
};
use http::{HeaderMap, Version, request};

const ATTEMPTS: HeaderName = HeaderName::from_static("herdguard-attempts");
const NUMBERS: [&str; 11] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10"];

/// Headers that carry a caller's address.
const ADDRESSES: [&str; 7] = [
    "forwarded",
    "x-forwarded-for",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-envoy-external-address",
];

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    tokens(headers, UPGRADE).any(|token| token.eq_ignore_ascii_case("websocket"))
        && tokens(headers, CONNECTION).any(|token| token.eq_ignore_ascii_case("upgrade"))
}

/// Copies the headers that go beyond this hop, in their order, which `HeaderMap::remove` would
/// not keep.
fn end_to_end(from: &HeaderMap, into: &mut HeaderMap, also_drop: impl Fn(&str) -> bool) {
    let websocket = is_websocket(from);
    let names_others =
        tokens(from, CONNECTION).any(|name| !name.eq_ignore_ascii_case("keep-alive"));
    let chunked = from.contains_key(TRANSFER_ENCODING);
    for (name, value) in from {
        let dropped = match name.as_str() {
            "upgrade" => !websocket,
            "connection" | "keep-alive" | "proxy-connection" | "te" => true,
            "proxy-authorization" | "proxy-authenticate" => true,
            // hyper undoes only the chunking, so any other coding is still on the bytes.
            "transfer-encoding" => value.as_bytes().eq_ignore_ascii_case(b"chunked"),
            "content-length" => chunked,
            other => {
                other.starts_with("herdguard-")
                    || also_drop(other)
                    || (names_others
                        && tokens(from, CONNECTION).any(|named| named.eq_ignore_ascii_case(other)))
            }
        };
        if !dropped {
            into.append(name, value.clone());
        }
    }
    if websocket {
        into.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

pub fn takes_trailers(headers: &HeaderMap) -> bool {
    tokens(headers, TE).any(|token| token.eq_ignore_ascii_case("trailers"))
}

/// `length` is the body's, if it is known.
pub fn for_upstream(head: &request::Parts, host: &HeaderValue, length: Option<u64>) -> HeaderMap {
    let from = &head.headers;
    let mut headers = HeaderMap::with_capacity(from.len() + 2);
    headers.insert(HOST, host.clone());
    end_to_end(from, &mut headers, |name| name == "host" || ADDRESSES.contains(&name));
    // hyper would send no length for an empty body, and no body for a GET of unknown length.
    let has_body = length != Some(0)
        || from.contains_key(TRANSFER_ENCODING)
        || (head.version == Version::HTTP_2 && !head.method.is_safe());
    if has_body && !headers.contains_key(CONTENT_LENGTH) && !headers.contains_key(TRANSFER_ENCODING)
    {
        match length {
            Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
            None => headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
    }
    let via = match head.version {
        Version::HTTP_10 => "1.0 herdguard",
        Version::HTTP_2 => {
            join_cookies(&mut headers);
            "2 herdguard"
        }
        _ => "1.1 herdguard",
    };
    headers.append(VIA, HeaderValue::from_static(via));
    headers
}

/// HTTP/2 splits `Cookie` into crumbs, which an HTTP/1.1 server would not put together.
fn join_cookies(headers: &mut HeaderMap) {
    let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let (true, Ok(joined)) = (crumbs.len() > 1, crumbs.join(&b"; "[..]).try_into()) {
        headers.insert(COOKIE, joined);
    }
}

pub fn for_caller(from: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::with_capacity(from.len() + 1);
    end_to_end(from, &mut headers, |_| false);
    headers
}

/// Says how many attempts were made, and whether SDKs should leave the failure at that.
pub fn mark(headers: &mut HeaderMap, attempts: u8, final_failure: bool) {
    let number = NUMBERS.get(usize::from(attempts)).map(|text| HeaderValue::from_static(text));
    headers.insert(ATTEMPTS, number.unwrap_or_else(|| u16::from(attempts).into()));
    if final_failure {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
        headers.insert("stripe-should-retry", HeaderValue::from_static("false"));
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
        let (mut head, ()) = http::Request::new(()).into_parts();
        head.headers = from;
        let sent = for_upstream(&head, &HeaderValue::from_static("api"), Some(0));
        assert_eq!(names(&sent), ["host", "b", "a", "a", "via"]);
        assert_eq!(sent[HOST], "api");
    }

    #[test]
    fn a_length_beside_chunking_is_not_believed() {
        let from = headers(&[("content-length", "5"), ("transfer-encoding", "chunked")]);
        assert!(for_caller(&from).is_empty());
    }

    #[test]
    fn a_websocket_upgrade_is_kept() {
        let from = headers(&[("connection", "keep-alive, Upgrade"), ("upgrade", "WebSocket")]);
        assert!(is_websocket(&for_caller(&from)));
    }
}
