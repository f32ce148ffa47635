//! Decoding, searching and quoting the text of a file.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use memchr::memmem;

use crate::finding::{Refusal, Rule};

const SHORT_TEXT: usize = 64;
const MAX_EXCERPT: usize = 160;
const SECRET_WORDS: &[&str] = &[
    "token", "key", "secret", "passw", "auth", "bearer", "hook", "sig", "@", "/bot", "sk_", "sk-",
];

/// UTF-8 unless a BOM says otherwise. What is not valid UTF-8 is taken for Latin-1.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Refusal> {
    let unmarked = if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, ..) = Encoding::decode(unmarked, bytes);
    if text.contains('\0') {
        return Err(Refusal::Binary);
    }
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    })
}

/// Whether `text` holds one of the lower-case `words`, in any case.
pub fn has(text: &str, words: &[&str]) -> bool {
    // Most texts are names, which are searched in less time than a searcher takes to build.
    if text.len() <= SHORT_TEXT {
        let text = text.as_bytes();
        let holds = |word: &[u8]| {
            let fits =
                |part: &[u8]| part.iter().zip(word).all(|(a, b)| a.to_ascii_lowercase() == *b);
            let first = word.first().map_or(0, |letter| letter | 0x20);
            text.windows(word.len().max(1)).any(|part| part[0] | 0x20 == first && fits(part))
        };
        return words.iter().any(|word| holds(word.as_bytes()));
    }
    let text = text.to_ascii_lowercase();
    words.iter().any(|word| memmem::find(text.as_bytes(), word.as_bytes()).is_some())
}

/// The lower-case words of a name in any style: `maxRetries`, `MAX_RETRIES` or `max-retries`.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 8);
    let mut after_lower = false;
    for letter in name.chars() {
        if after_lower && letter.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = letter.is_lowercase();
        spaced.push(if letter.is_alphanumeric() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// A line of code that is safe to print. Its strings are blanked if it may hold a secret.
pub fn excerpt(line: &str) -> String {
    let secret = has(line, SECRET_WORDS);
    let (mut shown, mut quote, mut escaped) = (String::new(), None, false);
    for letter in line.trim().chars() {
        match quote {
            Some(open) if letter == open && !escaped => {
                shown.push(letter);
                quote = None;
            }
            Some(_) => escaped = letter == '\\' && !escaped,
            None if secret && matches!(letter, '"' | '\'' | '`') => {
                shown.extend([letter, '…']);
                quote = Some(letter);
            }
            None => shown.push(if letter.is_control() { ' ' } else { letter }),
        }
    }
    if let Some((end, _)) = shown.char_indices().nth(MAX_EXCERPT) {
        shown.truncate(end);
        shown.push('…');
    }
    shown
}

/// Whether an ignore comment on this line, or alone on the line above, covers the rule.
pub fn is_ignored(lines: &[&str], line: usize, rule: Rule) -> bool {
    let at = |back| line.checked_sub(back).and_then(|index| lines.get(index));
    let above = at(2).filter(|text| text.trim_start().starts_with(['#', '/', '!']));
    at(1).into_iter().chain(above).any(|text| {
        let Some((before, after)) = text.split_once("herdguard:") else { return false };
        let Some(after) = after.trim_start().strip_prefix("ignore") else { return false };
        let in_comment = before.contains(['#', '!']) || has(before, &["//", "/*"]);
        in_comment
            && match after.trim_start().strip_prefix('[') {
                Some(list) => list.split_once(']').is_some_and(|(list, _)| {
                    list.split(',').any(|name| name.trim() == rule.name())
                }),
                None => after.is_empty() || after.starts_with(char::is_whitespace),
            }
    })
}
