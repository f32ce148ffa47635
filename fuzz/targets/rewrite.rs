//! URLs and cookies in a response: none leads a client to another upstream on the guard. The input
//! is a header's value.

#![no_main]

use herdguard_fuzz::{SECRET, innocent};
use http::header::{COOKIE, LINK, LOCATION, REFRESH, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use url::Url;

use self::message::cookies::restore;
use self::message::rewrite::Rewriter;

#[allow(dead_code)]
#[path = "../../crates/herdguard-proxy/src/message"]
mod message {
    pub mod cookies;
    pub mod rewrite;
}

const PREFIX: &str = "/courier";

fn is_under_prefix(path: &str) -> bool {
    path.strip_prefix(PREFIX).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Reads it as a client does (RFC 6265, 5.2): the last `Path` counts, even if it is not a path.
fn check_cookie(cookie: &str, called: &Url) {
    let default = &called.path()[..called.path().rfind('/').unwrap()];
    let mut path = default;
    for attribute in cookie.split(';').skip(1) {
        let (name, value) = attribute.split_once('=').unwrap_or((attribute, ""));
        match &*name.trim_ascii().to_ascii_lowercase() {
            "path" if value.trim_ascii().starts_with('/') => path = value.trim_ascii(),
            "path" => path = default,
            "domain" | "secure" => panic!("{cookie} would not come back"),
            _ => {}
        }
    }
    assert!(is_under_prefix(path), "{cookie} from {called} goes to other upstreams");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(value) = HeaderValue::from_bytes(bytes) else { return };
    // An upstream may fairly name the guard, so the guard has a name that the input cannot spell.
    if innocent(String::from_utf8_lossy(bytes).as_bytes()).is_none() {
        return;
    }
    let host = HeaderValue::from_static(SECRET);
    for (base, path) in [("", ""), ("", "/a/b"), ("/v1", ""), ("/v1", "/a/b")] {
        let called: Url = format!("http://{SECRET}{PREFIX}{path}").parse().unwrap();
        let rewriter = Rewriter {
            upstream: &format!("https://api.test{base}").parse().unwrap(),
            host: Some(&host),
            is_tls: false,
            prefix: PREFIX,
            asked: &format!("{base}{path}"),
            is_at_prefix: path.is_empty(),
        };
        let names = [LOCATION, LINK, REFRESH, SET_COOKIE, "x-next".parse().unwrap()];
        let mut headers = HeaderMap::from_iter(names.map(|name| (name, value.clone())));
        rewriter.apply(&mut headers);

        let location = String::from_utf8_lossy(headers[LOCATION].as_bytes());
        if let Ok(next) = called.join(&location)
            && next.origin() == called.origin()
        {
            assert!(is_under_prefix(next.path()), "{location} leads from {called} to {next}");
        }
        for cookie in headers.get_all(SET_COOKIE) {
            check_cookie(&String::from_utf8_lossy(cookie.as_bytes()), &called);
        }
    }

    // Whatever else a client sends, an aliased cookie gets its name back.
    let alias = HeaderValue::from_static("herdguard-__Host-a=1");
    let mut headers = HeaderMap::from_iter([(COOKIE, value), (COOKIE, alias)]);
    restore(&mut headers);
    assert_eq!(headers.len(), 1);
    let cookies = headers[COOKIE].as_bytes().split(|&byte| byte == b';');
    assert_eq!(cookies.filter(|it| it.trim_ascii() == b"__Host-a=1").count(), 1);
});
