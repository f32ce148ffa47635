//! Finding the key in a header.

use base64::prelude::{BASE64_STANDARD, Engine};

/// Whether a header or a query parameter of this name, in lower case, is meant for a key.
pub fn names_a_key(name: &str) -> bool {
    const ENDINGS: [&str; 10] = [
        "authorization",
        "authentication",
        "auth",
        "key",
        "token",
        "secret",
        "password",
        "credential",
        "credentials",
        "cookie",
    ];
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// A value such as `Bearer abc`. A bare key has an empty scheme.
pub struct Credential<'v> {
    scheme: &'v [u8],
    pub key: &'v [u8],
}

pub struct Login {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

pub fn split_once(bytes: &[u8], at: u8) -> Option<(&[u8], &[u8])> {
    let (before, rest) = bytes.split_at(memchr::memchr(at, bytes)?);
    Some((before, rest.get(1..)?))
}

impl<'v> Credential<'v> {
    pub fn read(value: &'v [u8]) -> Self {
        let (scheme, key) = split_once(value, b' ').unwrap_or((b"", value));
        Self { scheme, key: key.trim_ascii() }
    }

    pub fn is_bearer(&self) -> bool {
        self.scheme.eq_ignore_ascii_case(b"bearer")
    }

    /// For the scheme `Basic`.
    pub fn login(&self) -> Option<Login> {
        let encoded = self.scheme.eq_ignore_ascii_case(b"basic").then_some(self.key)?;
        let pair = BASE64_STANDARD.decode(encoded).ok()?;
        let (user, password) = split_once(&pair, b':').unwrap_or((&pair, b""));
        Some(Login { user: user.into(), password: password.into() })
    }

    /// The `abc` of `Token token="abc"`.
    fn parameter(&self) -> Option<&'v [u8]> {
        let (_, value) = split_once(self.key, b'=')?;
        Some(value.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(value))
    }
}

/// Tries `recognise` on each part of a header's value in which a client may have put a key.
pub fn find_key<T>(value: &[u8], recognise: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    let credential = Credential::read(value);
    let in_login = || {
        let login = credential.login()?;
        recognise(&login.password).or_else(|| recognise(&login.user))
    };
    recognise(credential.key)
        .or_else(|| (!credential.scheme.is_empty()).then(|| recognise(value))?)
        .or_else(|| recognise(credential.parameter()?))
        .or_else(in_login)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_bare_after_a_scheme_and_in_a_login() {
        let is_found =
            |value: &str| find_key(value.as_bytes(), |key| (key == b"k3y").then_some(())).is_some();
        let basic = |pair: &str| format!("basic {}", BASE64_STANDARD.encode(pair));
        for value in ["k3y", "Bearer  k3y", "Token token=\"k3y\"", &basic("k3y:"), &basic("a:k3y")]
        {
            assert!(is_found(value), "{value}");
        }
        for value in ["", "k3yy", "Bearer k3", "Basic !", &basic("k3y1:k3")] {
            assert!(!is_found(value), "{value}");
        }
    }
}
