//! Finds where a JSON value ends, with no recursion and no memory of its content.

use memchr::memchr;

/// Passes over one value, which may come in parts.
#[derive(Clone, Copy, Default)]
pub(super) struct Skipper {
    depth: usize,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Structure,
    /// In a number, `true`, `false` or `null` that is the whole value.
    Literal,
    String,
    /// In a string, after a backslash that ended the last part.
    Escape,
}

impl Skipper {
    /// How many of `bytes` belong to the value, or `None` if it goes on after them.
    #[inline]
    pub(super) fn skip(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            match self.state {
                State::Structure => {
                    let byte = *bytes.get(at)?;
                    at += 1;
                    match byte {
                        b'"' => self.state = State::String,
                        b'{' | b'[' => self.depth += 1,
                        b'}' | b']' if self.depth <= 1 => return Some(at),
                        b'}' | b']' => self.depth -= 1,
                        _ if self.depth == 0 => self.state = State::Literal,
                        _ => at += plain_run(&bytes[at..]),
                    }
                }
                State::Literal => return Some(at + bytes[at..].iter().position(ends_literal)?),
                State::String => {
                    let Some(length) = string_end(&bytes[at..]) else {
                        if ends_in_escape(&bytes[at..]) {
                            self.state = State::Escape;
                        }
                        return None;
                    };
                    at += length;
                    if self.depth == 0 {
                        return Some(at);
                    }
                    self.state = State::Structure;
                }
                State::Escape => {
                    bytes.get(at)?;
                    at += 1;
                    self.state = State::String;
                }
            }
        }
    }
}

/// Given what follows a string's opening quote, the length up to and with its closing quote.
#[inline]
pub(crate) fn string_end(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        let quote = at + find_quote(&bytes[at..])?;
        if !ends_in_escape(&bytes[at..quote]) {
            return Some(quote + 1);
        }
        at = quote + 1;
    }
}

/// Most strings are short keys, whose end one word-wide comparison finds sooner than `memchr`.
#[inline]
fn find_quote(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 0xff;
    let Some((head, rest)) = bytes.split_first_chunk::<16>() else {
        return bytes.iter().position(|&byte| byte == b'"');
    };
    let word = u128::from_le_bytes(*head) ^ (ONES * b'"' as u128);
    match word.wrapping_sub(ONES) & !word & (ONES << 7) {
        0 => Some(head.len() + memchr(b'"', rest)?),
        zero_bytes => Some(zero_bytes.trailing_zeros() as usize / 8),
    }
}

#[inline]
fn ends_in_escape(bytes: &[u8]) -> bool {
    bytes.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// How many bytes come before the next quote or bracket.
#[inline]
fn plain_run(bytes: &[u8]) -> usize {
    let is_structure = |byte: &u8| matches!(byte, b'"' | b'{' | b'}' | b'[' | b']');
    bytes.iter().position(is_structure).unwrap_or(bytes.len())
}

fn ends_literal(byte: &u8) -> bool {
    matches!(byte, b',' | b'}' | b']' | b'{' | b'[' | b'"' | 0..=b' ')
}
