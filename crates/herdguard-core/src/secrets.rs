//! Telling credentials from the rest of a request, and naming a request without them.

use std::fmt::Write;

use http::Method;
use percent_encoding::percent_decode_str;

const HIDDEN: &str = "***";
const LONGEST_LABEL: usize = 200;

/// A longer run of letters and digits looks like a key, whatever it is called.
const LONGEST_PLAIN_WORD: usize = 19;

/// `name` is in lower case, as `HeaderName` keeps it.
pub(crate) fn is_credential_header(name: &str) -> bool {
    let by_ending = ["-key", "apikey", "-token", "-secret"].iter().any(|end| name.ends_with(end));
    let per_request =
        || ["idempotency", "websocket", "csrf", "xsrf"].iter().any(|word| name.contains(word));
    matches!(name, "authorization" | "token" | "stripe-account") || (by_ending && !per_request())
}

/// An exact list: a `page_token` taken for a credential would slip past a provider's pause.
pub(crate) fn is_credential_param(name: &str) -> bool {
    ["key", "api_key", "api-key", "apikey", "token", "access_token", "api_token", "appid", "app_id"]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(name))
}

/// A wide net: hiding too much costs little.
fn is_secret_name(name: &str) -> bool {
    let name = percent_decode_str(name).decode_utf8_lossy().to_ascii_lowercase();
    let words = [
        "key", "token", "secret", "pass", "pwd", "psw", "auth", "sig", "cred", "session", "jwt",
        "code", "hash", "hmac", "otp", "bearer", "appid", "app_id", "url", "uri", "hook",
    ];
    words.iter().any(|word| name.contains(word))
}

fn looks_secret(value: &str) -> bool {
    let longest_word = value.split(|c: char| !c.is_ascii_alphanumeric()).map(str::len).max();
    let mixed_case = value.contains(char::is_uppercase) && value.contains(char::is_lowercase);
    longest_word > Some(LONGEST_PLAIN_WORD) || (value.len() >= 32 && mixed_case)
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
    for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
        text.push(if index == 0 { '?' } else { '&' });
        match pair.split_once('=') {
            Some((name, _)) if looks_secret(name) => text.push_str(HIDDEN),
            // A value this long in a query is seldom an order's number, and may be a UUID key.
            Some((name, value))
                if is_secret_name(name) || looks_secret(value) || value.len() >= 32 =>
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
