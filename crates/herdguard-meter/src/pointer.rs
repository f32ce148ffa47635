//! The cost of a call to an API that is not an LLM, read from its JSON response.

use std::fmt;

use crate::decimal;
use crate::json::{Action, Scanner, Step, Visitor};

/// Finds the number at a JSON pointer (RFC 6901) in a body that is split anywhere.
pub struct PointerReader {
    scanner: Scanner<usize>,
    search: Search,
}

impl PointerReader {
    /// A pointer that is neither empty nor starts with `/` finds nothing.
    pub fn new(pointer: &str) -> Self {
        let unescape = |token: &str| token.replace("~1", "/").replace("~0", "~");
        let is_valid = pointer.is_empty() || pointer.starts_with('/');
        let tokens = pointer.split('/').skip(1).map(unescape).collect();
        Self { scanner: Scanner::new(), search: Search { tokens, is_valid, units: None } }
    }

    /// Takes the next part of the decoded body.
    pub fn see(&mut self, bytes: &[u8]) {
        self.scanner.feed(bytes, &mut self.search);
    }

    /// The figure in billionths, or `None` if it is negative, null or missing.
    pub fn units(mut self) -> Option<u64> {
        // Only the end of the body ends a bare number. Inside an object, it would have been cut.
        if self.search.tokens.is_empty() {
            self.see(b" ");
        }
        self.search.units
    }
}

impl fmt::Debug for PointerReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PointerReader").finish_non_exhaustive()
    }
}

struct Search {
    tokens: Vec<String>,
    is_valid: bool,
    units: Option<u64>,
}

impl Search {
    fn after(&self, matched: usize) -> Action<usize> {
        if matched == self.tokens.len() { Action::Capture(matched) } else { Action::Enter(matched) }
    }
}

impl Visitor for Search {
    /// How many of the pointer's tokens lead here.
    type Node = usize;

    fn root(&mut self) -> Action<usize> {
        if self.is_valid { self.after(0) } else { Action::Skip }
    }

    fn child(&mut self, matched: usize, step: Step<'_>) -> Action<usize> {
        let is_next = self.tokens.get(matched).is_some_and(|token| match step {
            Step::Key(key) => token.as_bytes() == key,
            Step::Index(index) => token.parse() == Ok(index),
        });
        if is_next { self.after(matched + 1) } else { Action::Skip }
    }

    fn value(&mut self, _: usize, raw: &[u8]) {
        self.units = decimal::units(raw);
    }
}
