//! Showing text from someone's log, whose form is unknown.

use super::label::{MAX_LABEL, target};
use super::secrets::{is_cut_login, is_secret_field};
use super::text::{HIDDEN, printable, shorten};

const MAX_LINE: usize = 160;

/// A URL, a path or a single word.
pub fn log_value(text: &str) -> String {
    let text = printable(text);
    let (path, query) = text.split_once('?').unwrap_or((&text, ""));
    let path = without_logins(path);
    // A path's parameters, such as `;sid=`, are as secret as a query's.
    let path = path.split(';').next().unwrap_or_default();
    shorten(&target(path, query), MAX_LABEL)
}

/// A field's value may be a URL, and a path may hold one, plain or percent-encoded.
fn without_logins(path: &str) -> String {
    let plain = match path.split_once("://") {
        Some((scheme, rest)) => {
            let address = rest.rsplit('@').next().unwrap_or(rest);
            let is_cut = address.split('/').next().is_some_and(is_cut_login);
            format!("{scheme}://{}", if is_cut { HIDDEN } else { address })
        }
        None => path.to_owned(),
    };
    let has_login = |part: &str| part.contains("%40") && part.to_lowercase().contains("%3a%2f%2f");
    let parts = plain.split('/').map(|part| if has_login(part) { HIDDEN } else { part });
    parts.collect::<Vec<_>>().join("/")
}

/// A line whose form is unknown. There is no telling where a secret in it ends, so it stops at
/// the first word that announces one.
pub fn log_line(text: &str) -> String {
    const ENDS_WORD: [char; 3] = [' ', '"', '\''];
    // A word that was cut short could have lost the `@` that marks its password.
    let text = match text.char_indices().nth(MAX_LINE * 4) {
        Some((cut, _)) => format!("{}…", text[..cut].trim_end_matches(|c| !ENDS_WORD.contains(&c))),
        None => text.to_owned(),
    };
    let mut shown = String::new();
    for part in printable(&text.replace('\t', " ")).trim().split_inclusive(ENDS_WORD) {
        if shown.chars().count() > MAX_LINE {
            return shown + "…";
        }
        let (mut word, ending) = part.split_at(part.trim_end_matches(ENDS_WORD).len());
        // What comes before an `@` may be a password.
        if let Some((_, host)) = word.rsplit_once('@').filter(|(user, _)| !user.is_empty()) {
            shown += &format!("{HIDDEN}@");
            word = host;
        }
        let announced = announcement_end(word);
        if !word.is_empty() {
            shown += &log_value(&word[..announced.unwrap_or(word.len())]);
        }
        if announced.is_some() || announcement_end(part).is_some() {
            return format!("{shown} {HIDDEN}");
        }
        shown += ending;
    }
    shown
}

/// Where the first name of a secret in `word` ends.
fn announcement_end(word: &str) -> Option<usize> {
    let mut end = 0;
    word.split_inclusive(['=', ':', '?', '&', ',']).find_map(|piece| {
        end += piece.len();
        let name = piece.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
        let is_name = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'));
        let announces = name.contains("cookie") || name == "basic" || is_secret_field(&name);
        (is_name && announces).then_some(end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_keeps_its_shape_and_loses_its_secrets() {
        assert_eq!(log_line("order 5512\tfailed \u{7}\u{202e}again"), "order 5512 failed again");
        let json = r#"{"@when":"Friday 11th","order":"A5512","state":"Late"}"#;
        assert_eq!(log_line(json), json);
        for secret in [
            "Authorization: Bearer hunter2",
            "password = \"a hunter2\"",
            r#"{"api_key":"hunter2"}"#,
            "redis://me:hunter2@cache/0",
            "https://me:hunter2@host/a?token=x",
            "Cookie: sid=hunter2",
            "sk-hunter2aaaaaaaaaaaaaaaaaaaaaaaa",
        ] {
            assert!(!log_line(secret).contains("hunter2"), "{}", log_line(secret));
        }
    }

    #[test]
    fn a_password_stays_hidden_when_its_url_is_cut_short() {
        assert_eq!(log_value("redis://me:hunter2"), "redis://***");
        assert_eq!(log_value("redis://[::1]/0"), "redis://[::1]/0");
        let long = format!("a+{} me:hunter2@cache", "x".repeat(MAX_LINE * 4 - 13));
        assert_eq!(log_line(&long), "*** …");
    }
}
