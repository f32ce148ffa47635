//! Sets `stream_options.include_usage`, without which a Chat stream does not report its usage.

use std::ops::Range;

use crate::json::Cursor;

/// One replacement in a body. Every other byte stays.
#[derive(Debug, Clone)]
pub(crate) struct Edit {
    range: Range<usize>,
    text: &'static str,
    body_length: usize,
}

impl Edit {
    /// `None` if `body` is not the one that was read.
    pub(crate) fn apply(&self, body: &[u8]) -> Option<Vec<u8>> {
        let (before, after) = (body.get(..self.range.start)?, body.get(self.range.end..)?);
        (body.len() == self.body_length).then(|| [before, self.text.as_bytes(), after].concat())
    }
}

/// Of a key that comes twice, the last counts, as it does for most servers.
#[derive(Default)]
pub(super) struct StreamOptions {
    is_stream: bool,
    options: Options,
}

#[derive(Default)]
enum Options {
    #[default]
    Missing,
    Replace(Range<usize>, &'static str),
    /// They ask for usage already, or the server will reject them.
    Keep,
}

impl StreamOptions {
    pub(super) fn read_stream(&mut self, cursor: &mut Cursor<'_>) {
        self.is_stream = cursor.value() == b"true";
    }

    pub(super) fn read_options(&mut self, cursor: &mut Cursor<'_>) {
        let start = cursor.position();
        if cursor.peek() != Some(b'{') {
            self.options = match cursor.value() {
                b"null" => Options::Replace(start..cursor.position(), r#"{"include_usage":true}"#),
                _ => Options::Keep,
            };
            return;
        }
        let mut is_empty = true;
        let mut found = None;
        cursor.members(|cursor, key| {
            is_empty = false;
            if key == b"include_usage" {
                let start = cursor.position();
                found = Some(match cursor.value() {
                    b"true" => Options::Keep,
                    _ => Options::Replace(start..cursor.position(), "true"),
                });
            }
        });
        let member = if is_empty { r#""include_usage":true"# } else { r#""include_usage":true,"# };
        self.options = found.unwrap_or(Options::Replace(start + 1..start + 1, member));
    }

    /// `end` is the position just after the request's closing brace.
    pub(super) fn edit(self, end: usize, body_length: usize) -> Option<Edit> {
        let brace = end.checked_sub(1)?;
        let (range, text) = match self.options {
            Options::Missing => (brace..brace, r#","stream_options":{"include_usage":true}"#),
            Options::Replace(range, text) => (range, text),
            Options::Keep => return None,
        };
        self.is_stream.then_some(Edit { range, text, body_length })
    }
}
