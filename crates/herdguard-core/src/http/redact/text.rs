//! Making any text short and printable.

/// Stands for a secret in a request or a log.
pub const HIDDEN: &str = "***";

/// Stands for text that is left out.
pub const ELLIPSIS: &str = "…";

const MAX_REPLY: usize = 300;

/// Without the characters that steer a terminal or reorder the text around them.
pub fn printable(text: &str) -> String {
    let steers = |c: &char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(c, '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    text.chars().filter(|c| !steers(c)).collect()
}

/// The first `most` characters, with an ellipsis if there were more.
pub fn shorten(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((cut, _)) => format!("{}{ELLIPSIS}", &text[..cut]),
        None => text.to_owned(),
    }
}

/// A server's own words on one line, without the secrets that it was sent and may have echoed.
pub fn without_secrets<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let mut text = text.to_owned();
    for secret in secrets {
        text = text.replace(secret, ELLIPSIS);
    }
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_REPLY).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echoed_secret_is_left_out_of_a_reply() {
        assert_eq!(without_secrets("bad key\nhunter2", ["hunter2"]), "bad key …");
        assert_eq!(without_secrets(&"x".repeat(1000), []).len(), MAX_REPLY);
    }
}
