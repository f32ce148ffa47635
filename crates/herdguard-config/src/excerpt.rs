//! The line that is shown with a mistake.
//!
//! Errors end up in CI logs and bug reports, and in a file with a mistake there is no telling
//! where a secret stands: its key may be the misspelt one, or its quote the unclosed one. So an
//! excerpt does not look for secrets. It keeps one line's keys, its punctuation and the value at
//! fault, and leaves out everything else.

use herdguard_core::redact::{ELLIPSIS, shorten};
use miette::{LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

/// The characters kept on each side of the fault, as a whole JSON file may be one line.
const MARGIN: usize = 48;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Excerpt {
    file: String,
    line: usize,
    column: usize,
    text: String,
    fault: SourceSpan,
}

impl Excerpt {
    pub fn new(file: String, line: usize, before: &str, shown: Option<&str>, after: &str) -> Self {
        let column = before.chars().count();
        let (before, after) = (outline(before), outline(after));
        let mut text = match before.char_indices().nth_back(MARGIN) {
            Some((cut, _)) => format!("{ELLIPSIS}{}", &before[cut..]),
            None => before,
        };
        let shown = shown.unwrap_or(ELLIPSIS);
        let fault = (text.len(), shown.len()).into();
        text.push_str(shown);
        text.push_str(&shorten(after.trim_end(), MARGIN));
        // A fault at the very end of the line needs a character to point at.
        text.push(' ');
        Self { file, line, column, text, fault }
    }

    pub fn column(&self) -> usize {
        self.column
    }

    pub fn label(&self) -> LabeledSpan {
        LabeledSpan::new_primary_with_span(None, self.fault)
    }
}

impl SourceCode for Excerpt {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let (file, text) = (self.file.clone(), self.text.as_bytes());
        let (whole, line) = ((0, text.len()).into(), self.line.saturating_sub(1));
        Ok(Box::new(MietteSpanContents::new_named(file, text, whole, line, self.column, 1)))
    }
}

/// A piece of a line with its comment dropped and each value replaced by a gap.
fn outline(text: &str) -> String {
    let is_syntax = |c: char| " \t{}[],\"'".contains(c);
    let mut kept = String::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next().filter(|&first| first != '#') {
        let end = if is_syntax(first) { 1 } else { rest.find(is_syntax).unwrap_or(rest.len()) };
        let (word, after) = rest.split_at(end);
        let name = match word.strip_suffix(':') {
            Some(name) if after.is_empty() || after.starts_with([' ', '\t']) => Some(name),
            _ => after.starts_with("\":").then_some(word),
        };
        let is_key = name.is_some_and(|name| name.chars().all(is_name_char));
        kept.push_str(match word {
            "-" | ":" => word,
            _ if is_syntax(first) || is_key => word,
            _ => ELLIPSIS,
        });
        rest = after;
    }
    kept
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outline_keeps_keys_and_punctuation_only() {
        assert_eq!(outline("  - {a: 1, b_c: [x, 'y']} # z: 1"), "  - {a: …, b_c: […, '…']} ");
        assert_eq!(outline(r#"{"token":"abc","n":5}"#), r#"{"token":"…","n"…}"#);
        assert_eq!(outline("url: https://user:pass@host:"), "url: …");
    }
}
