//! The name and the token with which a program uses the guard as its proxy.

use herdguard_config::Secret;
use herdguard_server::Name;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Some clients send a login only if it has both parts. The guard ignores these two.
const NO_NAME: &str = "herdguard";
const NO_TOKEN: &str = "none";

const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Checks the value of `--caller`.
pub fn caller_name(text: &str) -> Result<String, String> {
    match Name::new(text.as_bytes()) {
        // A login's first colon ends its user.
        Ok(name) if name.as_str().contains(':') => Err("a proxy's user name has no colon".into()),
        Ok(name) if name.as_str() == NO_NAME => Err("it stands for a caller with no name".into()),
        Ok(name) => Ok(name.to_string()),
        Err(bad) => Err(format!("it {bad}")),
    }
}

/// Puts the login, if there is one, into the guard's `url`.
pub fn with_login(url: &str, caller: Option<&str>, token: Option<&Secret>) -> String {
    if caller.is_none() && token.is_none() {
        return url.to_owned();
    }
    let user = utf8_percent_encode(caller.unwrap_or(NO_NAME), ESCAPED_IN_NAME);
    let password = utf8_percent_encode(token.map_or(NO_TOKEN, Secret::expose), NON_ALPHANUMERIC);
    url.replacen("://", &format!("://{user}:{password}@"), 1)
}
