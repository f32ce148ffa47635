//! Describing a request. The input is a method and a target, headers, a blank line and a body.
//! `$J` stands for a JSON Web Token whose claims are the body's last line.

#![no_main]

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use herdguard_core::cache::{RequestView, Resource, allows_cache};
use herdguard_core::policy::CallPolicy;
use herdguard_core::redact::lane_name;
use herdguard_core::{HeaderFacts, HttpRequest, RouteId, endpoint_label};
use herdguard_fuzz::{cut, headers, replace};
use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue, Method};

#[allow(dead_code)]
#[path = "../../crates/herdguard-runtime/src/pipeline/grpc.rs"]
mod grpc;

fn with_tokens(input: &[u8]) -> Vec<u8> {
    let claims = input.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let token = format!("eyJhbGciOiJSUzI1NiJ9.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims));
    replace(input, b"$J", token.as_bytes())
}

/// What the cache and the loop guard take to be the same request.
fn same_again(headers: &HeaderMap) -> HeaderMap {
    let mut all: Vec<_> = headers.iter().map(|(name, it)| (name.clone(), it.clone())).collect();
    all.sort_by(|a, b| b.0.as_str().cmp(a.0.as_str()));
    let mut again = HeaderMap::from_iter(all);
    again.append("traceparent", HeaderValue::from_static("00-1-2-01"));
    again
}

/// The upstream is never told of more time than the caller has, but for rounding up to 1 ms.
fn check_grpc(headers: &HeaderMap) {
    let Some(left) = grpc::timeout(headers) else { return };
    let mut sent = headers.clone();
    grpc::mark_attempt(&mut sent, 1, Some(left));
    assert!((1..=left.as_millis().max(1)).contains(&grpc::timeout(&sent).unwrap().as_millis()));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = with_tokens(input);
    let (head, body) = cut(&input, b"\n\n");
    let line = String::from_utf8_lossy(cut(head, b"\n").0);
    let (method, target) = line.split_once(' ').unwrap_or(("POST", &line));
    let method = &method.parse().unwrap_or(Method::POST);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut headers = headers(head);
    let again = same_again(&headers);
    let mut policy = CallPolicy::default();
    if let Some(loops) = &mut policy.loops {
        loops.ignore_fields.extend(["a".into(), "params.a.b".into()]);
    }

    let facts = HeaderFacts::of(&headers);
    let request = HttpRequest { method, path, query, headers: &facts, body: Some(body) };
    let (described, names) = request.describe_with_names(&[], RouteId::NONE, &policy);
    let endpoint = endpoint_label(method, path, names.operation.map(lane_name).as_deref());
    assert!(endpoint.chars().count() <= 310 + method.as_str().len(), "{endpoint}");
    for name in [names.operation, names.model].into_iter().flatten().map(lane_name) {
        assert!(!name.contains(char::is_control), "{name:?}");
    }

    // A body that is still arriving cannot be told from others.
    let arriving = HttpRequest { body: None, ..request };
    assert_eq!(arriving.describe_with_names(body, RouteId::NONE, &policy).0.fingerprint, None);

    // A retry is known for one, whatever its trace and the order of its headers and its query.
    let reversed = query.rsplit('&').collect::<Vec<_>>().join("&");
    let retry = HttpRequest { headers: &HeaderFacts::of(&again), ..request };
    assert_eq!(retry.describe(RouteId::NONE, &policy).credential, described.credential);
    let retry = HttpRequest { query: &reversed, ..retry };
    assert_eq!(retry.describe(RouteId::NONE, &policy).fingerprint, described.fingerprint);

    let view = |headers| RequestView { caller: None, tenant: None, address: "", target, headers };
    assert_eq!(view(&headers).to_bytes(), view(&again).to_bytes());
    assert_eq!(Resource::at("a", path), Resource::at("A", &format!("{path}/")));
    check_grpc(&headers);
    headers.append(CACHE_CONTROL, HeaderValue::from_static("a=1, No-Cache"));
    assert!(!allows_cache(&headers));
});
