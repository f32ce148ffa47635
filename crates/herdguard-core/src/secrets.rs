//! Telling credentials from the rest of a request, and naming a request without them.

use std::fmt::Write;

use http::Method;
use percent_encoding::percent_decode_str;

const HIDDEN: &str = "***";
const LONGEST_LABEL: usize = 200;

/// A longer run of letters and digits looks like a key, whatever it is called.
const LONGEST_PLAIN_WORD: usize = 19;

/// So does one of this length that keeps switching between the two, unlike a tracking number.
const SHORTEST_KEY: usize = 16;
const KEY_SWITCHES: usize = 6;

/// `name` is in lower case, as `HeaderName` keeps it.
pub(crate) fn is_credential_header(name: &str) -> bool {
    let mut starts = ["key", "token", "secret"].iter().filter_map(|end| name.strip_suffix(end));
    let by_ending = starts.any(|start| start.ends_with(['-', '_']) || start.ends_with("api"));
    let per_request =
        || ["idempotency", "websocket", "csrf", "xsrf"].iter().any(|word| name.contains(word));
    matches!(name, "authorization" | "token" | "stripe-account") || (by_ending && !per_request())
}

/// An exact list: a `page_token` taken for a credential would slip past a provider's pause.
pub(crate) fn is_credential_param(name: &str) -> bool {
    [
        "key",
        "api_key",
        "api-key",
        "apikey",
        "token",
        "access_key",
        "access_token",
        "api_token",
        "appid",
        "app_id",
    ]
    .iter()
    .any(|known| known.eq_ignore_ascii_case(name))
}

/// A wide net: hiding too much costs little.
fn is_secret_name(name: &str) -> bool {
    let name = percent_decode_str(name).decode_utf8_lossy().to_ascii_lowercase();
    let words = [
        "key", "token", "secret", "pass", "pw", "psw", "auth", "sig", "cred", "session", "jwt",
        "code", "hash", "hmac", "otp", "bearer", "appid", "app_id", "url", "uri", "hook",
    ];
    words.iter().any(|word| name.contains(word))
}

fn looks_secret(value: &str) -> bool {
    let words = || value.split(|c: char| !c.is_ascii_alphanumeric());
    let switches = |text: &str, kind: fn(&u8) -> bool| {
        text.as_bytes().windows(2).filter(|pair| kind(&pair[0]) != kind(&pair[1])).count()
    };
    let random = |word: &str| {
        word.len() >= SHORTEST_KEY && switches(word, u8::is_ascii_digit) >= KEY_SWITCHES
    };
    let mixed_case = value.contains(char::is_uppercase) && value.contains(char::is_lowercase);
    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    words().any(|word| word.len() > LONGEST_PLAIN_WORD || random(word))
        || (mixed_case && (value.len() >= 32 || (has_digit && value.len() > LONGEST_PLAIN_WORD)))
}

/// A URL or a query within a value can hold a password or a key of its own.
fn is_nested(value: &str) -> bool {
    let value = percent_decode_str(value).decode_utf8_lossy();
    value.contains("://") || value.rsplit_once('=').is_some_and(|(names, _)| is_secret_name(names))
}

/// Names a request for a log or an alert, such as `GET /track/5512?api_key=***`. The result is
/// short and has no control characters.
pub fn label(method: &Method, path: &str, query: &str) -> String {
    let mut text = format!("{method} ");
    // Telegram's and webhooks' tokens are in the path.
    let segments: Vec<_> =
        path.split('/').map(|part| if looks_secret(part) { HIDDEN } else { part }).collect();
    text.push_str(if path.is_empty() { "/" } else { "" });
    text.push_str(&segments.join("/"));
    for (index, pair) in query.split(['&', ';']).filter(|pair| !pair.is_empty()).enumerate() {
        text.push(if index == 0 { '?' } else { '&' });
        match pair.split_once('=') {
            Some((name, _)) if looks_secret(name) => text.push_str(HIDDEN),
            // A value this long in a query is seldom an order's number, and may be a UUID key.
            Some((name, value))
                if is_secret_name(name)
                    || looks_secret(value)
                    || value.len() >= 32
                    || is_nested(value) =>
            {
                let _ = write!(text, "{name}={HIDDEN}");
            }
            None if looks_secret(pair) => text.push_str(HIDDEN),
            _ => text.push_str(pair),
        }
    }
    let mut shown = text.chars().filter(|c| !c.is_control());
    let mut label: String = shown.by_ref().take(LONGEST_LABEL).collect();
    if shown.next().is_some() {
        label.push('…');
    }
    label
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(target: &str) -> String {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        label(&Method::GET, path, query)
    }

    #[test]
    fn a_label_names_the_order_and_not_the_key() {
        assert_eq!(get("/track/5512?api_key=abc&id=7"), "GET /track/5512?api_key=***&id=7");
        assert_eq!(get("/t?API%5FKEY=a&Signature=b"), "GET /t?API%5FKEY=***&Signature=***");
        let order = "/orders/123e4567-e89b-12d3-a456-426614174000";
        assert_eq!(get(order), format!("GET {order}"));
    }

    #[test]
    fn a_key_is_hidden_under_any_name_and_in_the_path() {
        assert_eq!(get("/t?k=0123456789abcdef01234567"), "GET /t?k=***");
        assert_eq!(get("/t?a=1;api_key=x&pw=y"), "GET /t?a=1&api_key=***&pw=***");
        assert_eq!(get("/1/k3x9q2m7w1z8p4ab?k=Zk3-9fQ_x81LmP0a-7TyUw"), "GET /1/***?k=***");
        assert_eq!(get("/track/1Z999AA10123456784"), "GET /track/1Z999AA10123456784");
        assert_eq!(get("/t?dsn=pg://bob:x@db&q=a%26token%3Dy"), "GET /t?dsn=***&q=***");
        assert_eq!(get("/t?0123456789abcdef01234567"), "GET /t?***");
        assert_eq!(get("/bot12345:AAAA-bbbb_CCCC-dddd_EEEE-ffff_GGGG/send"), "GET /***/send");
    }

    #[test]
    fn a_label_is_short_and_printable() {
        assert_eq!(get(&"/é".repeat(5000)).chars().count(), LONGEST_LABEL + 1);
        assert_eq!(get("/a\u{1b}[31m\n"), "GET /a[31m");
        assert_eq!(get(""), "GET /");
    }
}
