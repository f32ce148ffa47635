//! What the policies know of a request: hashes and a few facts, never its content.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::policy::CallPolicy;
use crate::route::RouteId;
use crate::secrets::{is_credential_header, is_credential_param};

/// Identifies a request by its method, path, query, body and credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(pub u64);

/// Identifies whose account a request runs on, without holding the credential.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Credential(pub u64);

/// What sending a request twice could do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Idempotency {
    #[default]
    Idempotent,
    /// Not idempotent, but it has an `Idempotency-Key`.
    Keyed,
    Unsafe,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Request {
    pub route: RouteId,
    /// `None` if the request cannot be told from others, which exempts it from the loop guard.
    pub fingerprint: Option<Fingerprint>,
    pub credential: Credential,
    pub idempotency: Idempotency,
    /// The caller's own deadline. It can only shorten `timeout.total`.
    pub timeout: Option<Duration>,
}

/// The parts of an HTTP request that identify it.
#[derive(Debug, Clone, Copy)]
pub struct HttpRequest<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    /// The body, or a prefix of fixed length. `None` if too little has arrived to tell.
    pub body: Option<&'a [u8]>,
}

/// Hashes are chained through the seed, so no two splits of the same bytes collide.
fn chain(hash: u64, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, hash)
}

impl HttpRequest<'_> {
    pub fn describe(&self, route: RouteId, policy: &CallPolicy) -> Request {
        let credential = self.credential();
        let fingerprint = policy.loops.as_ref().zip(self.body).map(|(loops, body)| {
            let ignored = |name: &str| {
                loops.ignore_params.iter().any(|ignored| ignored.eq_ignore_ascii_case(name))
            };
            // A sum, because clients that build the query from a map vary its order.
            let query = self
                .params()
                .filter(|(name, _)| !ignored(name))
                .fold(0u64, |sum, (_, pair)| sum.wrapping_add(chain(1, pair.as_bytes())));
            let head = [self.method.as_str().as_bytes(), self.path.as_bytes()];
            Fingerprint(self.chain_body(head.into_iter().fold(credential.0 ^ query, chain), body))
        });
        Request { route, fingerprint, credential, idempotency: self.idempotency(), timeout: None }
    }

    /// Leaves out a multipart body's boundary, which clients draw at random for each call.
    fn chain_body(&self, hash: u64, body: &[u8]) -> u64 {
        let kind = if body.is_empty() { None } else { self.headers.get(CONTENT_TYPE) };
        let boundary = kind.filter(|kind| kind.as_bytes().contains(&b'=')).and_then(|kind| {
            let (_, rest) = kind.to_str().ok()?.split_once("boundary=")?;
            rest.split(';').next().map(|text| text.trim().trim_matches('"'))
        });
        let Some(boundary) = boundary.filter(|text| !text.is_empty()) else {
            return chain(hash, body);
        };
        let is_boundary = |line: &[u8]| {
            line.strip_prefix(b"--").is_some_and(|rest| rest.starts_with(boundary.as_bytes()))
        };
        body.split(|&byte| byte == b'\n').filter(|line| !is_boundary(line)).fold(hash, chain)
    }

    /// Each parameter's name, and the whole `name=value`.
    fn params(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = (!self.query.is_empty()).then(|| self.query.split('&'));
        let pairs = pairs.into_iter().flatten().filter(|pair| !pair.is_empty());
        pairs.map(|pair| (pair.split_once('=').map_or(pair, |(name, _)| name), pair))
    }

    fn credential(&self) -> Credential {
        let headers = self.headers.iter().filter(|(name, _)| is_credential_header(name.as_str()));
        let params = self.params().filter(|(name, _)| is_credential_param(name));
        let values = headers
            .map(|(_, value)| account_in(value.as_bytes()))
            .chain(params.map(|(_, pair)| chain(2, pair.as_bytes())));
        Credential(values.fold(0, u64::wrapping_add))
    }

    fn idempotency(&self) -> Idempotency {
        if self.method.is_idempotent() {
            Idempotency::Idempotent
        } else if self.headers.get("idempotency-key").is_some_and(|key| !key.is_empty()) {
            Idempotency::Keyed
        } else {
            Idempotency::Unsafe
        }
    }
}

/// A signed request has a new `Authorization` every time. Only the key's id names the account.
fn account_in(value: &[u8]) -> u64 {
    if let Some(params) = value.strip_prefix(b"OAuth ").filter(|rest| rest.contains(&b',')) {
        let params = params.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        let names = |param: &&[u8]| {
            param.starts_with(b"oauth_consumer_key=") || param.starts_with(b"oauth_token=")
        };
        return params.filter(names).fold(2, chain);
    }
    let signed = value.starts_with(b"AWS4-HMAC-SHA256 ");
    chain(2, value.split(|&byte| signed && byte == b'/').next().unwrap_or(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(method: &str, target: &str, headers: &[(&str, &str)], body: &str) -> Request {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers = headers.iter().map(|(n, v)| (n.parse().unwrap(), v.parse().unwrap()));
        let request = HttpRequest {
            method: &method.parse().unwrap(),
            path,
            query,
            headers: &headers.collect(),
            body: Some(body.as_bytes()),
        };
        request.describe(RouteId(0), &CallPolicy::default())
    }

    #[test]
    fn noise_does_not_change_a_fingerprint() {
        let plain = describe("GET", "/track/1?a=1&b=2", &[], "");
        for target in ["/track/1?a=1&ts=9&b=2", "/track/1?b=2&a=1&_=3", "/track/1?Nonce&a=1&b=2"] {
            let noisy = [("x-request-id", "7"), ("idempotency-key", "8")];
            assert_eq!(describe("GET", target, &noisy, "").fingerprint, plain.fingerprint);
        }
    }

    #[test]
    fn method_path_query_body_and_credential_each_change_it() {
        let mut all = vec![
            describe("GET", "/track/1", &[], ""),
            describe("PUT", "/track/1", &[], ""),
            describe("GET", "/track/2", &[], ""),
            describe("GET", "/track/", &[], "1"),
            describe("GET", "/track/1?page=2", &[], ""),
            describe("GET", "/track/1", &[], "{}"),
            describe("GET", "/track/1", &[("authorization", "Bearer a")], ""),
            describe("GET", "/track/1", &[("x-api-key", "b")], ""),
            describe("GET", "/track/1", &[("api_key", "c")], ""),
        ];
        all.sort_by_key(|request| request.fingerprint);
        all.dedup_by_key(|request| request.fingerprint);
        assert_eq!(all.len(), 9);
    }

    #[test]
    fn a_credential_is_the_account_and_not_the_request() {
        let credential = |target, headers| describe("GET", target, headers, "").credential;
        assert_eq!(credential("/a?api_key=1&page_token=x", &[]), credential("/b?api_key=1", &[]));
        assert_ne!(credential("/a?api_key=1", &[]), credential("/a?api_key=2", &[]));
        assert_eq!(
            credential("/", &[("authorization", "AWS4-HMAC-SHA256 Credential=K/1, Signature=a")]),
            credential("/", &[("authorization", "AWS4-HMAC-SHA256 Credential=K/1, Signature=b")]),
        );
    }

    #[test]
    fn a_new_nonce_or_boundary_does_not_make_a_new_request() {
        let signed = |token: &str, nonce: &str| {
            let value = format!("OAuth oauth_nonce=\"{nonce}\", oauth_token=\"{token}\"");
            describe("GET", "/", &[("authorization", &value)], "").fingerprint
        };
        assert_eq!(signed("a", "1"), signed("a", "2"));
        assert_ne!(signed("a", "1"), signed("b", "1"));

        let upload = |file: &str, boundary: &str| {
            let kind = format!("multipart/form-data; boundary={boundary}");
            let body = format!("--{boundary}\r\n\r\n{file}\r\n--{boundary}--\r\n");
            describe("POST", "/", &[("content-type", &kind)], &body).fingerprint
        };
        assert_eq!(upload("a", "x1"), upload("a", "x2"));
        assert_ne!(upload("a", "x1"), upload("b", "x1"));
    }

    #[test]
    fn post_and_patch_are_unsafe_unless_keyed() {
        let kind = |method, headers| describe(method, "/", headers, "").idempotency;
        assert_eq!(kind("DELETE", &[]), Idempotency::Idempotent);
        assert_eq!(kind("PATCH", &[]), Idempotency::Unsafe);
        assert_eq!(kind("POST", &[("idempotency-key", "")]), Idempotency::Unsafe);
        assert_eq!(kind("POST", &[("idempotency-key", "k")]), Idempotency::Keyed);
    }
}
