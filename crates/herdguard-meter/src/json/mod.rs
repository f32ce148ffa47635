//! Picks a few values out of JSON, and passes over the rest at the speed of `memchr`.
//!
//! A general parser checks every byte of a prompt and needs the whole of a response. Neither
//! reader here validates what it skips: that is the provider's job, or the caller's.

mod cursor;
mod scanner;
mod skip;

use std::borrow::Cow;

pub(crate) use self::cursor::Cursor;
pub(crate) use self::scanner::{Action, Scanner, Step, Visitor};
pub(crate) use self::skip::string_end;

/// The longest name of a model or a tool that is kept, in bytes.
const MAX_NAME: usize = 128;

/// What is between the quotes of a string, with its escapes undone. Other values are empty.
#[inline]
pub(crate) fn unquote(raw: &[u8]) -> Cow<'_, [u8]> {
    match raw {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Cow::Borrowed(inner),
        [b'"', .., b'"'] => unescape(raw),
        _ => Cow::Borrowed(&[]),
    }
}

#[cold]
fn unescape(raw: &[u8]) -> Cow<'_, [u8]> {
    serde_json::from_slice(raw).map_or(Cow::Borrowed(raw), |text: String| text.into_bytes().into())
}

/// Text from outside as the name of a model or a tool, cut to a length that is safe to keep.
pub(crate) fn name(text: &[u8]) -> String {
    let mut name = String::from_utf8_lossy(&text[..text.len().min(MAX_NAME + 4)]).into_owned();
    name.truncate(name.floor_char_boundary(MAX_NAME));
    name
}
