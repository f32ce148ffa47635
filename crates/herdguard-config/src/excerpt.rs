//! The line that is shown with a mistake.
//!
//! Errors end up in CI logs and bug reports, and in a file with a mistake there is no telling
//! where a secret stands: its key may be the misspelt one, or its quote the unclosed one. So an
//! excerpt does not look for secrets. It keeps one line's keys, its punctuation and the value at
//! fault, and leaves out everything else.

use miette::{LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

const GAP: &str = "…";

/// The characters kept on each side of the fault, as a whole JSON file may be one line.
const MARGIN: usize = 48;

const MAX_SHOWN: usize = 80;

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
            Some((cut, _)) => format!("{GAP}{}", &before[cut..]),
            None => before,
        };
        let shown = shown.unwrap_or(GAP);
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
            _ => GAP,
        });
        rest = after;
    }
    kept
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

fn shorten(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((cut, _)) => format!("{}{GAP}", &text[..cut]),
        None => text.to_owned(),
    }
}

/// A value made fit to quote: short, on one line, and without the secret parts of a URL.
///
/// It works on the text, as the URLs that reach it are mostly those that do not parse.
pub(super) fn quotable(text: &str) -> String {
    let (scheme, rest) = match text.split_once("://") {
        Some((scheme, _)) if scheme.chars().all(is_name_char) => text.split_at(scheme.len() + 3),
        _ => ("", text),
    };
    // A port that is no number is a password, cut short by a comma or a comment before its `@`.
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
    if !scheme.is_empty()
        && !rest.contains('@')
        && port.is_some_and(|(_, port)| port.parse::<u16>().is_err())
    {
        return format!("{}{GAP}", shorten(scheme, MAX_SHOWN));
    }
    let query = rest.find(['?', '#']).unwrap_or(rest.len());
    let (credentials, start) = rest.rfind('@').map_or(("", 0), |at| (GAP, at));
    // An `@` after a `?` may end a password or be part of a query, so neither side is safe.
    let middle = without_keys(rest.get(start..query).unwrap_or_default());
    let tail = if start <= query && query < rest.len() {
        format!("{}{GAP}", &rest[query..=query])
    } else {
        String::new()
    };
    let text = shorten(&format!("{scheme}{credentials}{middle}{tail}"), MAX_SHOWN);
    let printable =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(printable).collect()
}

/// Hides the segments of a path that look like API keys, as in Telegram's and Slack's URLs.
pub(super) fn without_keys(path: &str) -> String {
    let is_key = |segment: &str| {
        segment.len() >= 20 && segment.contains(|c: char| c.is_ascii_digit() || c.is_uppercase())
    };
    let shown = |(index, segment)| if index > 0 && is_key(segment) { GAP } else { segment };
    path.split('/').enumerate().map(shown).collect::<Vec<_>>().join("/")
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

    #[test]
    fn a_quoted_url_loses_its_credentials_query_and_keys() {
        for (url, shown) in [
            ("https://user:p@ss/w@host/v1", "https://…@host/v1"),
            ("user:pass@host", "…@host"),
            ("https://user:pass", "https://…"),
            ("https://user:pa?ss@host", "https://…"),
            ("https://host/v1?key=abc", "https://host/v1?…"),
            ("https://host/bot123456:ABCdefGHIjklMNO/send", "https://host/…/send"),
            ("60/s\u{1b}[2J", "60/s\\u{1b}[2J"),
        ] {
            assert_eq!(quotable(url), shown);
        }
    }
}
