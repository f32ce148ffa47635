//! Guessing which parts of a header's value are secret, and how an API might spell them.
//!
//! A wrong guess does harm either way: a key is returned, or a good response is changed.

use super::credential::{Credential, split_once};

/// Shorter text could turn up in a response by chance.
pub const MIN_KEY: usize = 8;

/// A longer run of letters or of digits is taken to be random, and a longer name a passphrase.
const MAX_WORD: usize = 12;
const MAX_NUMBER: usize = 4;
const MAX_NAME: usize = 24;

/// What JSON encoders write as `\u00XX`: those of Go, Gson and .NET.
const ESCAPED_IN_JSON: [&[u8]; 3] = [b"<>&", b"<>&'=", b"<>&'+`\""];

pub fn secrets_in(value: &[u8]) -> Vec<Vec<u8>> {
    let is_scheme = |word: &[u8]| word.iter().all(|&it| it.is_ascii_alphabetic() || it == b'-');
    let scheme = split_once(value, b' ').filter(|(word, _)| is_scheme(word));
    let parts = scheme.map_or(value, |(_, rest)| rest).split(|byte| b" \t;,\"".contains(byte));
    let mut secrets: Vec<_> =
        parts.map(without_name).filter(|part| looks_secret(part)).map(Vec::from).collect();
    // Beside a secret password the user is an account's id, which belongs in responses.
    let login = Credential::read(value).login().map(|login| [login.password, login.user]);
    secrets.extend(login.into_iter().flatten().find(|part| looks_secret(part)));
    secrets
}

/// The `abc` of `session=abc`. The `=` that pads base64 follows no name.
fn without_name(part: &[u8]) -> &[u8] {
    match split_once(part, b'=') {
        Some((_, value)) if value.iter().any(|&byte| byte != b'=') => value,
        Some((name, _)) if is_name(name) => b"",
        _ => part,
    }
}

fn looks_secret(part: &[u8]) -> bool {
    part.len() >= MIN_KEY && !is_name(part) && !is_address(part)
}

/// Such as `api_token`, `Production` or `us-east-1`.
fn is_name(text: &[u8]) -> bool {
    let is_word = |word: &[u8]| {
        let is_cased = word.iter().all(u8::is_ascii_uppercase)
            || word.iter().skip(1).all(u8::is_ascii_lowercase);
        word.len() <= MAX_WORD && word.iter().all(u8::is_ascii_alphabetic) && is_cased
    };
    let is_number = |word: &[u8]| word.len() <= MAX_NUMBER && word.iter().all(u8::is_ascii_digit);
    let mut words = text.split(|byte| b"-_./".contains(byte));
    text.len() <= MAX_NAME && words.all(|word| is_word(word) || is_number(word))
}

/// An email address, which may have a suffix such as `/token`.
fn is_address(text: &[u8]) -> bool {
    let domain = split_once(text, b'@').map_or(&b""[..], |(_, domain)| domain);
    domain.contains(&b'.') && domain.rsplit(|&byte| byte == b'.').next().is_some_and(is_name)
}

/// As it is, and as common encoders escape it for a URL or for JSON. Some may be the same.
pub fn spellings(key: &[u8]) -> Vec<Vec<u8>> {
    let spell = |escape: &dyn Fn(u8) -> Option<String>| -> Vec<u8> {
        key.iter().flat_map(|&byte| escape(byte).map_or(vec![byte], Vec::from)).collect()
    };
    let quoted = |byte: u8, set: &[u8]| set.contains(&byte).then(|| format!("\\{}", byte as char));
    let mut all =
        vec![key.to_vec(), spell(&|it| quoted(it, b"\"\\")), spell(&|it| quoted(it, b"\"\\/"))];
    for hex in [|byte: u8| format!("{byte:02x}"), |byte: u8| format!("{byte:02X}")] {
        for kept in [&b"-_.~"[..], b"-_.~/"] {
            let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || kept.contains(&byte);
            all.push(spell(&|byte| (!is_kept(byte)).then(|| format!("%{}", hex(byte)))));
        }
        for set in ESCAPED_IN_JSON {
            let as_code = |byte| set.contains(&byte).then(|| format!("\\u00{}", hex(byte)));
            all.push(spell(&|byte| as_code(byte).or_else(|| quoted(byte, b"\"\\"))));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn secrets(value: &str) -> Vec<String> {
        secrets_in(value.as_bytes()).into_iter().map(|it| String::from_utf8(it).unwrap()).collect()
    }

    #[test]
    fn each_part_that_looks_random_is_a_secret() {
        for (value, expected) in [
            ("session=SECRET123; region=us-east-1; b=9f8e7d6c", &["SECRET123", "9f8e7d6c"][..]),
            ("Token token=\"a1b2c3d4\", realm=\"Production\"", &["a1b2c3d4"]),
            ("SharedAccessSignature ab+cd/12==", &["ab+cd/12=="]),
            ("qwhdkzmxnvbrtplo", &["qwhdkzmxnvbrtplo"]),
            ("correct-horse-battery-staple", &["correct-horse-battery-staple"]),
            ("Bearer development", &[]),
        ] {
            assert_eq!(secrets(value), expected, "{value}");
        }
    }

    #[test]
    fn a_login_has_at_most_one_secret_besides_its_encoding() {
        for (pair, expected) in [
            ("REALKEY0123:api_token", &["REALKEY0123"][..]),
            ("REALKEY0123:", &["REALKEY0123"]),
            ("AC0123456789:password1", &["password1"]),
            ("ops7@corp.example:pw123", &[]),
        ] {
            let encoded = BASE64_STANDARD.encode(pair);
            assert_eq!(secrets(&format!("Basic {encoded}")), [&[&*encoded], expected].concat());
        }
    }

    #[test]
    fn a_key_is_known_as_each_encoder_spells_it() {
        let all = spellings(b"a+b/c=");
        for spelling in [
            "a%2Bb%2Fc%3D",
            "a%2Bb/c%3D",
            "a%2bb%2fc%3d",
            r"a+b\/c=",
            r"a+b/c\u003d",
            r"a\u002Bb/c=",
        ] {
            assert!(all.contains(&spelling.into()), "{spelling}");
        }
    }
}
