//! Hiding the keys that the guard adds, if an API quotes them in its response.
//!
//! Each byte of a key becomes `*`, so lengths and framing stay as they were.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use memchr::memmem::Finder;

use super::credential::names_a_key;
use super::secrets::{MIN_KEY, secrets_in, spellings};

/// The spellings of an upstream's keys, the longest first.
pub struct Keys(Vec<Finder<'static>>);

impl Keys {
    /// Only a header that is named as a key counts. A version, a media type or an account's id
    /// belongs in responses.
    pub fn among(headers: &HeaderMap) -> Option<Self> {
        let named = headers.iter().filter(|(name, _)| names_a_key(name.as_str()));
        let keys = named.flat_map(|(_, value)| secrets_in(value.as_bytes()));
        let mut all: Vec<_> = keys.flat_map(|key| spellings(&key)).collect();
        all.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        all.dedup();
        (!all.is_empty()).then(|| Self(all.iter().map(|it| Finder::new(it).into_owned()).collect()))
    }

    /// `None` if `text` quotes no key.
    pub fn masked(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for key in &self.0 {
            for at in key.find_iter(text) {
                masked.get_or_insert_with(|| text.to_vec())[at..][..key.needle().len()].fill(b'*');
            }
        }
        masked
    }

    pub fn mask_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            if let Some(masked) = self.masked(value.as_bytes()).and_then(|it| it.try_into().ok()) {
                *value = masked;
            }
        }
    }

    /// The length of the longest end of `text` that more bytes could make into a key.
    fn unfinished(&self, text: &[u8]) -> usize {
        let longest = |key: &Finder| {
            let key = key.needle();
            let end = &text[text.len().saturating_sub(key.len() - 1)..];
            let mut starts = memchr::memchr_iter(*key.first()?, end);
            starts.find(|&at| key.starts_with(&end[at..])).map(|at| end.len() - at)
        };
        self.0.iter().filter_map(longest).max().unwrap_or(0)
    }
}

/// Masks a body that comes in pieces, between any two of which a key may be split.
pub struct Mask {
    pub keys: Arc<Keys>,
    /// The end of the body so far, if it may be the start of a key.
    tail: Vec<u8>,
    /// How much of `tail` has gone on. A few bytes do go on, since a stream's message may end
    /// in them by chance, and the next may not come until the caller has answered.
    passed: usize,
}

impl Mask {
    pub fn new(keys: Arc<Keys>) -> Self {
        Self { keys, tail: Vec::new(), passed: 0 }
    }

    /// Gives what can go on now. After the last piece nothing is held.
    pub fn pass(&mut self, piece: Bytes, is_last: bool) -> Bytes {
        let text =
            if self.tail.is_empty() { piece } else { [&self.tail[..], &piece].concat().into() };
        let text = self.keys.masked(&text).map_or(text, Bytes::from);
        let unfinished = if is_last { 0 } else { self.keys.unfinished(&text) };
        let tail_at = text.len() - unfinished;
        let end = if unfinished < MIN_KEY { text.len() } else { tail_at.max(self.passed) };
        self.tail = text[tail_at..].to_vec();
        text.slice(std::mem::replace(&mut self.passed, end - tail_at)..end)
    }

    pub fn held(&self) -> usize {
        self.tail.len() - self.passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::headers::tests::headers;

    const KEY: &str = "sk-sk-live/0123456789";

    fn mask() -> Mask {
        let added = headers(&[("authorization", &format!("Bearer {KEY}"))]);
        Mask::new(Arc::new(Keys::among(&added).unwrap()))
    }

    fn in_three(text: &str, first: usize, second: usize) -> String {
        let mut mask = mask();
        let pieces = [&text[..first], &text[first..second], &text[second..]];
        let mut passed = Vec::new();
        for (number, piece) in pieces.into_iter().enumerate() {
            passed.extend(mask.pass(Bytes::copy_from_slice(piece.as_bytes()), number == 2));
        }
        assert_eq!(mask.held(), 0);
        String::from_utf8(passed).unwrap()
    }

    #[test]
    fn a_key_is_hidden_and_nothing_else_changes_wherever_the_body_is_split() {
        let text = format!("sk-{KEY} is not sk-sk-live/01, nor sk-sk-live/");
        let (start, end) = (3 + MIN_KEY - 1, 3 + KEY.len());
        for second in 0..=text.len() {
            for first in 0..=second {
                let passed = in_three(&text, first, second);
                assert_eq!(passed[start..end], "*".repeat(end - start), "{first} {second}");
                assert_eq!((&passed[..3], &passed[end..]), (&text[..3], &text[end..]));
            }
        }
    }

    #[test]
    fn a_message_that_ends_like_the_start_of_a_key_is_not_held_up() {
        assert_eq!(mask().pass("yes".into(), false), "yes");
    }

    #[test]
    fn a_key_is_hidden_in_a_url_and_in_json() {
        let masked = mask().keys.masked(br"sk-sk-live%2F0123456789 sk-sk-live\/0123456789");
        assert_eq!(masked.unwrap(), format!("{} {}", "*".repeat(23), "*".repeat(22)).as_bytes());
    }

    #[test]
    fn versions_and_account_ids_are_not_keys() {
        let added = [("anthropic-version", "2023-06-01"), ("stripe-account", "acct_1032D82eZv")];
        assert!(Keys::among(&headers(&added)).is_none());
        // `AC0123456789:password1`
        let login = headers(&[("authorization", "Basic QUMwMTIzNDU2Nzg5OnBhc3N3b3JkMQ==")]);
        let masked = Keys::among(&login).unwrap().masked(b"AC0123456789 password1");
        assert_eq!(masked.unwrap(), b"AC0123456789 *********");
    }
}
