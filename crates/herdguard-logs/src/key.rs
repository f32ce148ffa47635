//! The key by which a log's requests are told apart, and showing it without its secrets.

use herdguard_core::redact::{HIDDEN, is_secret_field, log_line, log_value};

/// Stands for a space within a key's value, as spaces part its pairs.
pub(crate) const INNER_SPACE: char = '\u{1f}';

/// Whether a part of a URL has a digit, and is not a version such as `v1`.
pub(crate) fn is_id(part: &[u8]) -> bool {
    part.iter().any(u8::is_ascii_digit) && !(part.len() <= 3 && part.starts_with(b"v"))
}

/// A request's name: a method, a target and `name=value` pairs, with spaces between.
pub(crate) fn shown(text: &str) -> String {
    let part = |part: &str| match part.split_once('=') {
        Some((name, text)) if !name.contains(['/', '?']) => {
            let value = match text.contains(INNER_SPACE) {
                _ if is_secret_field(name) || name.to_lowercase().contains("cookie") => {
                    HIDDEN.into()
                }
                true => log_line(&text.replace(INNER_SPACE, " ")),
                false => log_value(text),
            };
            format!("{}={value}", log_value(name))
        }
        _ => log_value(part),
    };
    text.split(' ').filter(|text| !text.is_empty()).take(8).map(part).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_login_in_a_value_and_within_a_path() {
        assert_eq!(log_value("redis://:hunter2@cache:6379"), "redis://cache:6379");
        assert_eq!(shown("GET /via/https://me:hunter2@a.test/1"), "GET /via/https://a.test/1");
        assert_eq!(shown("GET /via/https%3A%2F%2Fme%3Ahunter2%40a.test/1"), "GET /via/***/1");
    }

    #[test]
    fn a_secret_stays_hidden_under_a_name_that_ends_like_an_id() {
        let names = "session_id sessionId apikey_id app_id appId oauth_id auth_id authorization_id \
            access_key_id courier_token_id courier_token author_password passport_number sig_id \
            social_security_number credit_card_number reqsignature_id PHPSESSIONID passWord_id \
            toKen_id é_secret_id";
        for name in names.split(' ') {
            assert_eq!(shown(&format!("{name}=hunter2")), format!("{name}=***"));
        }
    }

    #[test]
    fn a_key_keeps_its_ids() {
        let order = "order_id=123e4567-e89b-12d3-a456-426614174000";
        assert_eq!(
            shown(&format!("GET a.test/t/1?key=x {order}")),
            format!("GET a.test/t/1?key=*** {order}")
        );
    }
}
