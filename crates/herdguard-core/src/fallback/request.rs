//! What of a request may go to another host.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::fields::has_secret_field;
use crate::call::Credential;
use crate::http::redact::{HIDDEN, is_secret_field, label, lane_name};
use crate::http::{HeaderFacts, HttpRequest, endpoint_label};
use crate::policy::{CallPolicy, RouteId};

/// The headers that say what is asked for, and never who asks.
const HEADERS: [&str; 40] = [
    "accept",
    "accept-charset",
    "accept-encoding",
    "accept-language",
    "anthropic-beta",
    "anthropic-version",
    "cache-control",
    "cdn-loop",
    "connection",
    "content-encoding",
    "content-language",
    "content-length",
    "content-range",
    "content-type",
    "expect",
    "grpc-accept-encoding",
    "grpc-encoding",
    "grpc-timeout",
    "herdguard-timeout",
    "host",
    "openai-beta",
    "pragma",
    "prefer",
    "range",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-version",
    "soapaction",
    "stripe-version",
    "te",
    "traceparent",
    "tracestate",
    "transfer-encoding",
    "upgrade",
    "user-agent",
    "x-amz-target",
    "x-github-api-version",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

/// The headers with which one key acts for another's account.
const DELEGATIONS: [&str; 7] = [
    "as-user",
    "dropbox-api-select-user",
    "on-behalf-of",
    "paypal-auth-assertion",
    "stripe-account",
    "stripe-context",
    "x-on-behalf-of",
];

/// Common parameters that have `auth`, `code`, `key` or the like in their names only by chance.
const ORDINARY_PARAMETERS: [&str; 12] = [
    "assignee",
    "author",
    "authorid",
    "countrycode",
    "courier",
    "currencycode",
    "keyword",
    "keywords",
    "languagecode",
    "postalcode",
    "postcode",
    "zipcode",
];

/// The segments of a path that a model's name follows: Gemini's, Bedrock's and Azure's.
const MODEL_COLLECTIONS: [&str; 3] = ["models", "model", "deployments"];

const ESCAPED_IN_SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'@');

/// Whether a header goes on to a fallback that does not have the same credentials.
pub fn goes_on(name: &HeaderName, value: &HeaderValue) -> bool {
    match name.as_str() {
        // A browser can set no other header on a WebSocket, so APIs take a key in this one.
        "sec-websocket-protocol" => value.to_str().is_ok_and(|text| !is_secret_field(text)),
        // Without its precondition, a write would overwrite what it was meant to spare.
        text if text.starts_with("if-") || text.contains("-if-") || HEADERS.contains(&text) => true,
        _ => {
            let mut facts = HeaderFacts::default();
            facts.note(name, value);
            facts.idempotency_key().is_some()
        }
    }
}

/// Such a request would act on the wrong account, if it went on with only the fallback's own key.
pub fn is_delegated(request: &HeaderMap) -> bool {
    DELEGATIONS.iter().any(|&name| request.contains_key(name))
}

fn names_an_account(request: HttpRequest<'_>, start: &[u8], policy: &CallPolicy) -> bool {
    request.describe_with_names(start, RouteId::NONE, policy).0.credential != Credential::default()
}

/// In doubt it says yes: a long random id cannot be told from a key.
pub fn url_has_secret(method: &Method, path: &str, query: &str, policy: &CallPolicy) -> bool {
    let request = HttpRequest { method, path, query, headers: &HeaderFacts::default(), body: None };
    let previous = [""].into_iter().chain(path.split('/'));
    names_an_account(request, &[], policy)
        || previous.zip(path.split('/')).any(|(previous, it)| is_secret_segment(previous, it))
        || query.split(['&', ';']).any(is_secret_parameter)
}

fn is_secret_segment(previous: &str, segment: &str) -> bool {
    if MODEL_COLLECTIONS.contains(&previous) {
        return lane_name(segment.as_bytes()) == HIDDEN;
    }
    // A log also hides a long name, such as `getCustomerOrderHistory`.
    let is_id = || endpoint_label(&Method::GET, &format!("/{segment}"), None).contains("{id}");
    label(&Method::GET, segment, "").contains(HIDDEN) && (segment.contains(';') || is_id())
}

fn is_secret_parameter(pair: &str) -> bool {
    let is_hidden = |pair: &str| label(&Method::GET, "", pair).contains(HIDDEN);
    let is_ordinary = |name: &str| {
        ORDINARY_PARAMETERS.contains(&name.replace(['_', '-'], "").to_ascii_lowercase().as_str())
    };
    match pair.split_once('=') {
        Some((name, value)) if is_ordinary(name) => is_hidden(&format!("q={value}")),
        _ => is_hidden(pair),
    }
}

/// Whether a body has a field that names an account or holds a secret, such as `api_key`.
pub fn body_has_secret(request: &HeaderMap, body: &[u8], policy: &CallPolicy) -> bool {
    let mut facts = HeaderFacts::default();
    if let Some(kind) = request.get(CONTENT_TYPE) {
        facts.note(&CONTENT_TYPE, kind);
    }
    let (method, headers) = (&Method::POST, &facts);
    let request = HttpRequest { method, path: "/", query: "", headers, body: Some(body) };
    names_an_account(request, body, policy) || has_secret_field(body)
}

/// The path with its model under the name that `rename` gives it. `None` if nothing changes.
pub fn rename_in_path<'a>(path: &str, rename: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let renamed = |segment: &str| {
        // Gemini's verb follows a colon, and Bedrock's names have one of their own.
        let splits = [Some(segment.len()), segment.rfind(':')].into_iter().flatten();
        splits.map(|end| segment.split_at(end)).find_map(|(name, verb)| {
            let new = rename(&percent_decode_str(name).decode_utf8().ok()?)?;
            Some(format!("{}{verb}", utf8_percent_encode(new, ESCAPED_IN_SEGMENT)))
        })
    };
    let mut segments: Vec<_> = path.split('/').collect();
    let (at, new) = segments.windows(2).enumerate().find_map(|(at, pair)| {
        Some((at + 1, MODEL_COLLECTIONS.contains(&pair[0]).then(|| renamed(pair[1]))??))
    })?;
    segments[at] = &new;
    Some(segments.join("/"))
}
