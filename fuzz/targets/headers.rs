//! Filtering headers: what is for one hop or for the guard goes no further, and the rest keep their
//! values and their order, also in a retry's copy. The input is headers, a line each.

#![no_main]

use herdguard_fuzz::headers;
use herdguard_runtime::pipeline::{ATTEMPTS, set_attempts};
use http::{HeaderMap, HeaderValue, Request, Version};

use self::message::headers::{HeaderFlags, for_caller, for_upstream};
use self::message::keep::{KeptHeaders, is_address};
use self::message::packed::PackedHeaders;

#[allow(dead_code)]
#[path = "../../crates/herdguard-proxy/src/message"]
mod message {
    pub mod claims;
    pub mod cookies;
    pub mod headers;
    pub mod keep;
    pub mod packed;
    pub mod rewrite;
}

/// These have rules of their own.
const REWRITTEN: [&str; 6] =
    ["connection", "content-length", "cookie", "host", "transfer-encoding", "upgrade"];
const ONE_HOP: [&str; 5] =
    ["keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te"];

fn check(from: &HeaderMap, to: &HeaderMap, is_request: bool) {
    let lines = from.get_all("connection").iter().filter_map(|line| line.to_str().ok());
    let named: Vec<_> = lines.flat_map(|line| line.split(',')).map(str::trim).collect();
    let goes_on = |name: &str| {
        !(ONE_HOP.contains(&name)
            || name.starts_with("herdguard-")
            || named.iter().any(|it| it.eq_ignore_ascii_case(name))
            || (is_request && is_address(name)))
    };
    let [mut expected, passed] = [from, to].map(|all| {
        let plain = all.iter().filter(|(name, _)| !REWRITTEN.contains(&name.as_str()));
        plain.filter(|(name, _)| is_request || **name != ATTEMPTS).collect::<Vec<_>>()
    });
    expected.retain(|(name, _)| goes_on(name.as_str()));
    assert_eq!(passed, expected);
    // Two servers could disagree on where such a message ends.
    assert!(!(to.contains_key("content-length") && to.contains_key("transfer-encoding")));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (from, kept) = (headers(input), KeptHeaders::default());
    assert!(PackedHeaders::of(&from).unpack().iter().eq(&from));

    let (host, (mut head, ())) = (HeaderValue::from_static("api"), Request::new(()).into_parts());
    for version in [Version::HTTP_11, Version::HTTP_2] {
        for length in [None, Some(0), Some(1)] {
            head.version = version;
            let (mut sent, flags) = (from.clone(), HeaderFlags::of_request(&from).0);
            for_upstream(&mut sent, &head, flags, (&host, &kept), length);
            check(&from, &sent, true);
            assert!(sent.get_all("host").iter().eq([&host]));
        }
    }

    let mut passed = from.clone();
    set_attempts(&mut passed, 1);
    for_caller(&mut passed, HeaderFlags::of_response(&from), Some(&kept));
    check(&from, &passed, false);
    assert!(passed.get_all(ATTEMPTS).iter().eq(["1"]));
});
