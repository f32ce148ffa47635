//! Describing a request, and finding the secrets that keep it from a fallback. The input is a
//! method and a target, headers, a blank line and a body.
//! `$J` stands for a JSON Web Token whose claims are the body's last line.

#![no_main]

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use herdguard_core::cache::{RequestView, Resource, allows_cache};
use herdguard_core::fallback::{body_has_secret, rename_in_path, url_has_secret};
use herdguard_core::policy::CallPolicy;
use herdguard_core::redact::lane_name;
use herdguard_core::{HeaderFacts, HttpRequest, RouteId, endpoint_label};
use herdguard_fuzz::{cut, headers, replace};
use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::json;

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

/// A key in a URL is found, whatever stands around it.
fn check_url(method: &Method, path: &str, query: &str, policy: &CallPolicy) {
    for (path, query) in [
        (path, &*format!("{query}&api_key=a&{query}")),
        (&format!("{path}/Zx81kQ0pLm37Vb52Nc94Hd66/{path}"), query),
    ] {
        assert!(url_has_secret(method, path, query, policy), "{path}?{query}");
    }
}

/// So is a password in a body, whatever its value, in each way that an encoder may write it.
fn check_body(headers: &HeaderMap, body: &[u8], policy: &CallPolicy) {
    let has_secret = |body: &[u8]| body_has_secret(headers, body, policy);
    has_secret(body);
    let text = format!("{}a", String::from_utf8_lossy(body));
    let (form, xml) = (percent_encode(body, NON_ALPHANUMERIC), text.replace('<', "&lt;"));
    let pick = |choices: &[&'static str]| choices[body.len() % choices.len()];
    let (mark, space) = (pick(&["", "\u{feff}"]), pick(&[" ", "\t", "\r\n"]));
    let name =
        pick(&["password", "a[password]", "a%5Bpassword%5D", "a%5bsecret%5d", "a%5Fapi%5Fkey"]);
    for body in [
        format!("{mark}{space}{:#}", json!([text, {"a": text, "password": text}])),
        format!("a={form}&{name}={form}a"),
        format!("{mark}<a>{xml}<b:Password{space}c='d'>{xml}</b:Password></a>"),
        format!("<password>{space}<![CDATA[{text}]]></password>"),
    ] {
        assert!(has_secret(body.as_bytes()), "{body:?}");
    }
    // A prompt may speak of anything.
    assert!(!has_secret(json!({"messages": [{"content": text}]}).to_string().as_bytes()));
}

/// Only the model's segment changes, and a server reads the new name in it.
fn check_renaming(path: &str, new: &str) {
    let Some(renamed) = rename_in_path(path, |name| (name == "m").then_some(new)) else { return };
    assert_eq!(renamed.matches(['/', '?', '#']).count(), path.matches(['/', '?', '#']).count());
    let mut changes = path.split('/').zip(renamed.split('/')).filter(|(old, new)| old != new);
    if let Some((before, after)) = changes.next() {
        let [before, after] = [before, after].map(|it| percent_decode_str(it).decode_utf8_lossy());
        assert_eq!(after.strip_prefix(new), before.strip_prefix('m'));
    }
    assert_eq!(changes.next(), None);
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
    check_url(method, path, query, &policy);
    check_body(&headers, body, &policy);
    check_renaming(path, query);
    headers.append(CACHE_CONTROL, HeaderValue::from_static("a=1, No-Cache"));
    assert!(!allows_cache(&headers));
});
