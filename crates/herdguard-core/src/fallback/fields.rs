//! Finding a secret in a body's fields, at any depth.
//!
//! The body may be cut short, so it is scanned and not parsed. The text of a JSON string is not
//! searched: a prompt often speaks of keys, and its call should still fall back.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::http::redact::{HIDDEN, lane_name};
use crate::http::split_at_byte;

/// How the name of a secret ends, in lower case and with no separators.
const SECRETS: [&str; 13] = [
    "accesskey",
    "accesstoken",
    "apikey",
    "apitoken",
    "assertion",
    "authorization",
    "authorizationtoken",
    "authtoken",
    "password",
    "privatekey",
    "refreshtoken",
    "secret",
    "secretkey",
];

/// These hold a secret only if the value looks like one.
const MAYBE_SECRETS: [&str; 2] = ["key", "token"];

const MAX_NAME: usize = 100;

pub(super) fn has_secret_field(body: &[u8]) -> bool {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let pieces = |at: u8| body.split(move |&byte| byte == at);
    match body.trim_ascii_start().first() {
        Some(b'{' | b'[') => {
            // A quote within a string follows a backslash, so more than a colon is then between two.
            let mut triples = pieces(b'"').zip(pieces(b'"').skip(1)).zip(pieces(b'"').skip(2));
            triples.any(|((name, gap), value)| gap.trim_ascii() == b":" && is_secret(name, value))
        }
        Some(b'<') => {
            let following = pieces(b'<').skip(1).chain([&b""[..]]);
            pieces(b'<').zip(following).any(|(piece, next)| is_secret_element(piece, next))
        }
        _ => (pieces(b'&').filter_map(|it| split_at_byte(it, b'=')))
            .any(|(name, value)| is_secret(&Cow::from(percent_decode(name)), value)),
    }
}

/// Each piece is what stands between one `<` and the next.
fn is_secret_element(piece: &[u8], next: &[u8]) -> bool {
    let Some((tag, text)) = split_at_byte(piece, b'>') else { return false };
    let name = tag.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let has_cdata = next.starts_with(b"![CDATA[") && !next.starts_with(b"![CDATA[]]>");
    let text = if has_cdata && text.trim_ascii().is_empty() { next } else { text };
    !name.starts_with(b"/") && is_secret(name, text.trim_ascii())
}

fn is_secret(name: &[u8], value: &[u8]) -> bool {
    if value.is_empty() || name.len() > MAX_NAME {
        return false;
    }
    let letters = name.iter().filter(|byte| byte.is_ascii_alphanumeric());
    let name: String = letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
    SECRETS.iter().any(|end| name.ends_with(end))
        || (MAYBE_SECRETS.contains(&name.as_str()) && lane_name(value) == HIDDEN)
}
