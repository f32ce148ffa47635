//! Store locations: one that is printed names the same place, and no password is ever shown.

#![no_main]

use herdguard_config::Location;
use herdguard_fuzz::{SECRET, innocent, parts};

fn shown(text: &str) -> String {
    Location::parse(text, "/base").map_or_else(|error| error, |location| location.to_string())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(text) = innocent(bytes) else { return };
    if let Ok(location @ Location::Redis(_)) = Location::parse(text, "/base") {
        let printed = location.to_string();
        assert_eq!(shown(&printed), printed, "from {text:?}");
        assert!(!printed.contains(char::is_control), "{printed:?}");
    }

    // People paste passwords as they are, with any punctuation in them.
    let [before, after] = parts(text);
    let password = format!("{before}{SECRET}{after}");
    // Only with an option's name in it could the rest be a whole URL, and so not a password.
    if password.contains("?ca_file=") || password.contains("?sentinel_password=") {
        return;
    }
    for url in [
        format!("redis://me:{password}@cache:6379/0"),
        format!("rediss://:{password}@cache"),
        format!("rediss+sentinel://:{password}@a,b/primary"),
    ] {
        assert!(!shown(&url).contains(SECRET), "{url} is shown as {}", shown(&url));
    }
});
