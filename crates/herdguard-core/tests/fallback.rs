//! When a call goes on to a fallback, and what of it may go there.
#![cfg(test)]

use herdguard_core::fallback::{
    LegEnd, SeenFailures, attempts_for_leg, body_has_secret, goes_on, rename_in_path,
    url_has_secret,
};
use herdguard_core::policy::{CallPolicy, LabelKind, Meaning, RetryPolicy};
use herdguard_core::{Answer, Fault, Fingerprint, Outcome, Reason, Refusal, Subset};
use http::{HeaderMap, Method};

fn falls_back(end: LegEnd, is_safe: bool) -> bool {
    end.allows_fallback(&RetryPolicy::default().when, is_safe)
}

#[test]
fn only_a_refusal_for_the_upstreams_own_state_falls_back() {
    use Reason::*;
    let refused =
        |reason, scope| LegEnd::Refused(Refusal { reason, scope, wait: None, retry_after: None });
    for reason in [BreakerOpen, Recovering, Rate, Tokens, Concurrency, ProviderPause] {
        assert!(falls_back(refused(reason, None), false), "{reason:?}");
        assert!(!falls_back(refused(reason, Some(Subset::Label(LabelKind::Caller))), true));
    }
    for reason in [ManualPause, Store, Loop { failures: 5 }, AgentLoop { repeats: 10 }] {
        assert!(!falls_back(refused(reason, None), true), "{reason:?}");
    }
}

#[test]
fn a_failure_falls_back_if_it_was_not_acted_on_or_may_be_sent_again() {
    let answered = Outcome::Answered;
    for (outcome, if_unsafe, if_safe) in [
        (Outcome::Failed(Fault::Connect), true, true),
        (Outcome::Failed(Fault::Tls), true, true),
        (Outcome::Failed(Fault::Timeout), false, true),
        (Outcome::status(503), false, true),
        (answered(Answer { is_unprocessed: true, ..Answer::plain(429) }), true, true),
        (answered(Answer { should_retry: Some(false), ..Answer::plain(500) }), false, false),
        (answered(Answer { meaning: Meaning::OutOfCredit, ..Answer::plain(429) }), false, false),
        (Outcome::status(404), false, false),
    ] {
        let found = [false, true].map(|is_safe| falls_back(LegEnd::Attempted(outcome), is_safe));
        assert_eq!(found, [if_unsafe, if_safe], "{outcome:?}");
    }
}

#[test]
fn an_attempt_is_kept_for_each_later_fallback() {
    let found = [(3, 0), (3, 1), (3, 2), (3, 5), (1, 1)].map(|it| attempts_for_leg(it.0, it.1));
    assert_eq!(found, [3, 2, 1, 1, 1]);
}

#[test]
fn a_url_has_a_secret_by_a_name_or_by_its_looks() {
    let has_secret = |url: &str| {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        url_has_secret(&Method::POST, path, query, &CallPolicy::default())
    };
    let far = format!("/x?{}sig=1", "a=1&".repeat(100));
    for url in [
        "/x?key=abc",
        "/x?a=1&Access%5FToken=abc",
        "/x?author=Zx81kQ0pLm37Vb52Nc94Hd66",
        "/x?next=https://user:pass@host",
        "/x;sid=abc",
        "/bot123:abc/sendMessage",
        "/services/T000/B000/abc",
        "/v2/models/Zx81kQ0pLm37Vb52Nc94Hd66",
        &far,
    ] {
        assert!(has_secret(url), "{url}");
    }
    for url in [
        "",
        "/v1/chat/completions?api-version=2024-10-21",
        "/orders/5512?country_code=DE&postcode=10115&author=kim",
        "/orders/123e4567-e89b-12d3-a456-426614174000",
        "/getCustomerOrderHistory",
        "/v1beta/models/gemini-2.0-flash:streamGenerateContent?alt=sse",
    ] {
        assert!(!has_secret(url), "{url}");
    }
}

#[test]
fn a_body_has_a_secret_in_a_field_and_not_in_its_text() {
    let has_secret =
        |body: &str| body_has_secret(&HeaderMap::new(), body.as_bytes(), &CallPolicy::default());
    for body in [
        r#"{"query": "x", "api_key": "abc"}"#,
        r#"{"auth": {"token": "abc"}}"#,
        r#"[{"password" : "abc"}]"#,
        r#"{"tools": [{"headers": {"Authorization": "Bearer abc"}}]}"#,
        r#"{"sources": [{"authentication": {"key": "Zx81kQ0pLm37Vb52Nc94Hd66"}}]}"#,
        "grant_type=refresh_token&refresh_token=abc",
        "user%5Bpassword%5D=abc",
        r#"<a><wsse:Password type="text">abc</wsse:Password></a>"#,
        "user%5bpassword%5d=abc",
        "shop%5Fapi%5Fkey=abc",
        "<a><Password\n  type='text'>abc</Password></a>",
        "<a><password><![CDATA[<abc]]></password></a>",
        "\u{feff}<?xml version='1.0'?><password>abc</password>",
        "\u{feff}{\"a\": {\"password\": \"abc\"}}",
    ] {
        assert!(has_secret(body), "{body}");
    }
    for body in [
        r#"{"model": "m", "user": "7", "messages": [{"content": "my api_key"}]}"#,
        r#"{"messages": [{"content": "is {\"password\": \"abc\"} or api_key=abc safe?"}]}"#,
        r#"{"tools": [{"properties": {"password": {"type": "string"}}}], "max_tokens": 5}"#,
        r#"{"tags": [{"key": "colour", "value": "red"}]}"#,
        "<a><key><![CDATA[colour]]></key><password><![CDATA[]]></password></a>",
    ] {
        assert!(!has_secret(body), "{body}");
    }
}

#[test]
fn a_subprotocol_goes_on_unless_it_carries_a_key() {
    let passes =
        |value: &str| goes_on(&http::header::SEC_WEBSOCKET_PROTOCOL, &value.parse().unwrap());
    assert!(passes("graphql-ws"));
    assert!(!passes("realtime, openai-insecure-api-key.abc"));
}

#[test]
fn a_model_is_renamed_only_where_a_path_names_one() {
    let renamed =
        |path| rename_in_path(path, |name| ["m", "m-v1:0"].contains(&name).then_some("a/b"));
    assert_eq!(
        renamed("/v1/models/m:generateContent").unwrap(),
        "/v1/models/a%2Fb:generateContent"
    );
    assert_eq!(renamed("/model/m-v1%3A0/converse").unwrap(), "/model/a%2Fb/converse");
    assert_eq!(
        renamed("/openai/deployments/m/embeddings").unwrap(),
        "/openai/deployments/a%2Fb/embeddings"
    );
    assert_eq!(renamed("/files/m"), None);
    assert_eq!(renamed("/models/other"), None);
}

#[test]
fn a_request_is_a_loop_once_its_caller_has_seen_it_fail_three_times_in_a_row() {
    let (mut seen, request) = (SeenFailures::default(), Fingerprint(7));
    for _ in 0..3 {
        assert!(seen.passes_hold(request, true));
        seen.on_failure(request, true);
    }
    assert!(!seen.passes_hold(request, true));
    seen.on_success(request, true);
    assert!(seen.passes_hold(request, true));
}

#[test]
fn a_held_post_goes_on_only_while_a_fallback_is_known_to_serve_it() {
    let (mut seen, request) = (SeenFailures::default(), Fingerprint(7));
    assert!(!seen.passes_hold(request, false));
    seen.on_success(request, true);
    assert!(seen.passes_hold(request, false));
    seen.on_success(request, false);
    assert!(!seen.passes_hold(request, false));
}

#[test]
fn an_idempotency_key_goes_on_under_any_name() {
    let passes = |name: &str| goes_on(&name.parse().unwrap(), &"7".parse().unwrap());
    let keys = ["idempotency-key", "x-idempotency-key", "paypal-request-id", "idempotency-token"];
    assert!(keys.into_iter().all(passes));
    assert!(!passes("x-api-key"));
}
