//! Makes text from a log fit to show. What looks secret is the core's decision, so that a report
//! hides what an alert would.

use herdguard_core::label;
use http::Method;

const HIDDEN: &str = "***";
const LONGEST_SAMPLE: usize = 160;
const ID_WORDS: [&str; 5] = ["id", "no", "ref", "number", "uuid"];

/// Stands for a space within a key's value, as spaces part its pairs.
pub(crate) const INNER_SPACE: char = '\u{1f}';

/// Without the characters that steer a terminal or reorder the text around them.
pub fn printable(text: &str) -> String {
    let steers = |c: &char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(c, '\u{2066}'..='\u{2069}' | '\u{feff}')
    };
    text.chars().filter(|c| !steers(c)).collect()
}

/// A URL, a path or a single word.
pub(crate) fn value(text: &str) -> String {
    let text = printable(text);
    let (path, query) = text.split_once('?').unwrap_or((&text, ""));
    let path = without_logins(path);
    // A path's parameters, such as `;sid=`, are as secret as a query's.
    let path = path.split(';').next().unwrap_or_default();
    let shown = label(&Method::GET, path, query);
    shown.strip_prefix("GET ").unwrap_or(&shown).to_owned()
}

/// A field's value may be a URL, and a path may hold one, plain or percent-encoded.
fn without_logins(path: &str) -> String {
    let plain = match path.split_once("://") {
        Some((scheme, rest)) => {
            let address = rest.rsplit('@').next().unwrap_or(rest);
            // A port that is no number is a password, in a value that ended before its `@`.
            let port = address.split('/').next().and_then(|host| host.rsplit_once(':'));
            let is_cut =
                port.is_some_and(|(_, port)| !port.ends_with(']') && port.parse::<u16>().is_err());
            format!("{scheme}://{}", if is_cut { HIDDEN } else { address })
        }
        None => path.to_owned(),
    };
    let has_login = |part: &str| part.contains("%40") && part.to_lowercase().contains("%3a%2f%2f");
    let parts = plain.split('/').map(|part| if has_login(part) { HIDDEN } else { part });
    parts.collect::<Vec<_>>().join("/")
}

/// The core finds `uri` in `courier_id` and `auth` in `author_id`, so an id's name is put to it
/// without such words. Run-together names such as `apikey_id` stay secret.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let hides = |name: &str| label(&Method::GET, "/", &format!("{name}=1")).ends_with(HIDDEN);
    if !hides(name) {
        return false;
    }
    let words = words(name);
    let is_id = words.last().is_some_and(|last| ID_WORDS.contains(&last.as_str()));
    let rest: Vec<_> = words.iter().map(|word| without_chance_matches(word)).collect();
    // A name that is hidden though none of its words is, such as `app_id`, is hidden whole.
    !is_id || hides(&rest.join("_")) || !words.iter().any(|word| hides(word))
}

fn without_chance_matches(word: &str) -> String {
    const ORDINARY: [&str; 6] = ["author", "passenger", "passage", "signal", "signup", "creditor"];
    if ORDINARY.contains(&word) {
        return String::new();
    }
    let may_be_secret = word.contains("signature") || word.contains("security");
    match word.get(1..word.len().saturating_sub(1)).filter(|_| !may_be_secret) {
        Some(inner) => {
            let plain = inner.replace("uri", "u-i").replace("url", "u-l").replace("sig", "s-g");
            format!("{}{plain}{}", &word[..1], &word[word.len() - 1..])
        }
        None => word.to_owned(),
    }
}

/// Those of `courier_id` or `courierId`, in lower case.
pub(crate) fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for c in name.chars() {
        if after_lower && c.is_ascii_uppercase() {
            spaced.push('_');
        }
        after_lower = c.is_ascii_lowercase();
        spaced.push(c.to_ascii_lowercase());
    }
    spaced.split(['_', '-', '.', '@']).filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// A request's name: a method, a target and `name=value` pairs, with spaces between.
pub(crate) fn key(text: &str) -> String {
    let part = |part: &str| match part.split_once('=') {
        Some((name, text)) if !name.contains(['/', '?']) => {
            let shown = match text.contains(INNER_SPACE) {
                _ if is_secret_name(name) || name.to_lowercase().contains("cookie") => {
                    HIDDEN.into()
                }
                true => line(&text.replace(INNER_SPACE, " ")),
                false => value(text),
            };
            format!("{}={shown}", value(name))
        }
        _ => value(part),
    };
    text.split(' ').filter(|text| !text.is_empty()).take(8).map(part).collect::<Vec<_>>().join(" ")
}

/// A line whose form is unknown. There is no telling where a secret in it ends, so it stops at
/// the first word that announces one.
pub(crate) fn line(text: &str) -> String {
    const ENDS_WORD: [char; 3] = [' ', '"', '\''];
    // A word that was cut short could have lost the `@` that marks its password.
    let text = match text.char_indices().nth(LONGEST_SAMPLE * 4) {
        Some((cut, _)) => format!("{}…", text[..cut].trim_end_matches(|c| !ENDS_WORD.contains(&c))),
        None => text.to_owned(),
    };
    let mut shown = String::new();
    for part in printable(&text.replace('\t', " ")).trim().split_inclusive(ENDS_WORD) {
        if shown.chars().count() > LONGEST_SAMPLE {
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
            shown += &value(&word[..announced.unwrap_or(word.len())]);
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
        let announces = name.contains("cookie") || name == "basic" || is_secret_name(&name);
        (is_name && announces).then_some(end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_keeps_its_shape_and_loses_its_secrets() {
        assert_eq!(line("order 5512\tfailed \u{7}\u{202e}again"), "order 5512 failed again");
        let json = r#"{"@when":"Friday 11th","order":"A5512","state":"Late"}"#;
        assert_eq!(line(json), json);
        for secret in [
            "Authorization: Bearer hunter2",
            "password = \"a hunter2\"",
            r#"{"api_key":"hunter2"}"#,
            "redis://me:hunter2@cache/0",
            "https://me:hunter2@host/a?token=x",
            "Cookie: sid=hunter2",
            "sk-hunter2aaaaaaaaaaaaaaaaaaaaaaaa",
        ] {
            assert!(!line(secret).contains("hunter2"), "{}", line(secret));
        }
    }

    #[test]
    fn a_url_loses_its_login_in_a_value_and_within_a_path() {
        assert_eq!(value("redis://:hunter2@cache:6379"), "redis://cache:6379");
        assert_eq!(key("GET /via/https://me:hunter2@a.test/1"), "GET /via/https://a.test/1");
        assert_eq!(key("GET /via/https%3A%2F%2Fme%3Ahunter2%40a.test/1"), "GET /via/***/1");
    }

    #[test]
    fn a_password_stays_hidden_when_its_url_is_cut_short() {
        assert_eq!(value("redis://me:hunter2"), "redis://***");
        assert_eq!(value("redis://[::1]/0"), "redis://[::1]/0");
        let long = format!("a+{} me:hunter2@cache", "x".repeat(LONGEST_SAMPLE * 4 - 13));
        assert_eq!(line(&long), "*** …");
    }

    #[test]
    fn a_secret_stays_hidden_under_a_name_that_ends_like_an_id() {
        let names = "session_id sessionId apikey_id app_id appId oauth_id auth_id authorization_id \
            access_key_id courier_token_id courier_token author_password passport_number sig_id \
            social_security_number credit_card_number reqsignature_id PHPSESSIONID passWord_id \
            toKen_id é_secret_id";
        for name in names.split(' ') {
            assert_eq!(key(&format!("{name}=hunter2")), format!("{name}=***"));
        }
    }

    #[test]
    fn a_key_keeps_its_ids() {
        let order = "order_id=123e4567-e89b-12d3-a456-426614174000";
        assert_eq!(
            key(&format!("GET a.test/t/1?key=x {order}")),
            format!("GET a.test/t/1?key=*** {order}")
        );
    }
}
