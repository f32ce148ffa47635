//! Walks JSON that is all in memory.

use std::borrow::Cow;

use super::skip::{Skipper, string_end};
use super::unquote;
use crate::decimal;

/// A position in a JSON text. After an error it is at the end, so every loop over it stops.
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    is_broken: bool,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, is_broken: false }
    }

    /// Whether the whole text has been read without an error.
    pub(crate) fn is_done(&mut self) -> bool {
        self.peek().is_none() && !self.is_broken
    }

    pub(crate) fn position(&self) -> usize {
        self.at
    }

    /// The next byte that is not white space.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.bytes.get(self.at)?;
            if byte > b' ' {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    /// The next value as it is written. It is empty if the text ends first.
    #[inline]
    pub(crate) fn value(&mut self) -> &'a [u8] {
        let first = self.peek();
        let rest = &self.bytes[self.at..];
        let length = match first {
            Some(b'"') => string_end(&rest[1..]).map(|length| length + 1),
            Some(b',' | b':' | b'}' | b']') | None => None,
            Some(_) => Skipper::default().skip(rest),
        };
        match length {
            Some(length) => {
                self.at += length;
                &rest[..length]
            }
            None => {
                self.fail();
                &[]
            }
        }
    }

    /// The next value, if it is a string.
    pub(crate) fn text(&mut self) -> Cow<'a, [u8]> {
        unquote(self.value())
    }

    pub(crate) fn count(&mut self) -> Option<u64> {
        decimal::count(self.value())
    }

    /// The bytes that `read` passes over.
    pub(crate) fn span(&mut self, read: impl FnOnce(&mut Self)) -> &'a [u8] {
        self.peek();
        let start = self.at;
        read(self);
        &self.bytes[start..self.at]
    }

    /// Calls `read` at the value of each member that is not null. It may leave the value unread.
    pub(crate) fn object(&mut self, mut read: impl FnMut(&mut Self, &[u8])) {
        self.members(|cursor, key| {
            if cursor.peek() != Some(b'n') {
                read(cursor, key);
            }
        });
    }

    /// As [`Self::object`], with the null members too.
    pub(crate) fn members(&mut self, mut read: impl FnMut(&mut Self, &[u8])) {
        self.sequence(b'{', b'}', |cursor| {
            let key = cursor.text();
            if cursor.eat(b':') {
                cursor.read_or_skip(|cursor| read(cursor, &key));
            } else {
                cursor.fail();
            }
        });
    }

    /// Calls `read` at each element. It may leave the element unread.
    pub(crate) fn array(&mut self, mut read: impl FnMut(&mut Self)) {
        self.sequence(b'[', b']', |cursor| cursor.read_or_skip(&mut read));
    }

    /// Calls `read` at each element of an array, or once at any other value.
    pub(crate) fn one_or_many(&mut self, read: impl FnMut(&mut Self)) {
        if self.peek() == Some(b'[') { self.array(read) } else { self.read_or_skip(read) }
    }

    /// A value of another type is skipped.
    fn sequence(&mut self, open: u8, close: u8, mut read: impl FnMut(&mut Self)) {
        if !self.eat(open) {
            self.value();
            return;
        }
        while !self.eat(close) {
            read(self);
            if !self.eat(b',') && self.peek() != Some(close) {
                return self.fail();
            }
        }
    }

    fn read_or_skip(&mut self, read: impl FnOnce(&mut Self)) {
        if self.span(read).is_empty() {
            self.value();
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn fail(&mut self) {
        self.is_broken = true;
        self.at = self.bytes.len();
    }
}
