//! Who gets a key, for requests that are put together from awkward parts.

use std::collections::HashMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use herdguard_config::{Overrides, UpstreamConfig};
use herdguard_runtime::driver::{Guard, Name};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use url::Url;

use super::*;
use crate::settings::{Lent, PreparedEndpoints};

const CONFIG: &str = "
auth: {token: shared-0123456789, admin_token: admin-0123456789}
callers: {a: {token: a-0123456789abcdef}, b: {token: b-0123456789abcdef}}
upstreams:
  keyed: {url: 'https://api.test/v1', headers: {x-api-key: k3y-0123456789}}
  below: {hosts: ['*.api.test']}
  any: {hosts: ['*']}
";

static ENTRY: Entry = Entry::Listener(Port::Shared);
static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let loaded = herdguard_config::parse("test.yaml", CONFIG, &Overrides::default(), &|_| None);
    let config = loaded.unwrap().config;
    let lend = |it: &UpstreamConfig| {
        Lent::new(Guard::new(&it.name, Arc::clone(&it.policy), 0, Arc::new(()), None))
    };
    let guards = (config.upstreams.iter().map(lend).collect(), Vec::new());
    Settings::new(&config, PreparedEndpoints::all(&config).unwrap(), guards, HashMap::new())
});

fn text_of(parts: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(parts), 0..=most).prop_map(|parts| parts.concat())
}

/// A token, perhaps with a slip, and the caller whose token it then is. `auth.token` is nobody's.
fn token() -> impl Strategy<Value = (String, Option<&'static str>)> {
    let tokens = &[
        ("a-0123456789abcdef", Some("a")),
        ("b-0123456789abcdef", Some("b")),
        ("shared-0123456789", Some("")),
        ("admin-0123456789", None),
    ];
    (select(tokens), 0..8).prop_map(|((token, holder), slip)| match slip {
        0 => (token[1..].to_owned(), None),
        1 => (token[..token.len() - 1].to_owned(), None),
        2 => (format!("{token}0"), None),
        3 => (token.to_uppercase(), None),
        _ => (token.to_owned(), holder),
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7480),
        failure_persistence: None,
        ..ProptestConfig::with_cases(5000)
    })]

    #[test]
    fn a_key_goes_only_under_its_upstreams_url(
        way in select(&["/keyed", "/@a/keyed", "/any/https://", "/below/https:/", "https://"]),
        host in (text_of(&["a.", "x", "api.test."], 1), text_of(&[".", ".x", ":443", ":1"], 1)),
        base in select(&["/v1", "/v1", "/v10", ""]),
        path in text_of(&["/a", "/..", "/%2e.", "/", "/a%2Fa", "/a\\a", "/..;a", "/v1"], 5),
    ) {
        let host = format!("{}API.test{}", host.0, host.1);
        let is_named = way.ends_with("keyed");
        let rest = if is_named { path } else { format!("{host}{base}{path}") };
        let head = Request::get(format!("{way}{rest}")).body(()).unwrap().into_parts().0;
        let Ok(Destination::Upstream(route)) = destination::find(&SETTINGS, &ENTRY, &head).1 else {
            prop_assert!(way.starts_with("/below"), "{}", head.uri);
            return Ok(());
        };
        if !is_named {
            let url = Url::parse(&format!("https://{rest}")).unwrap();
            let name = url.host_str().unwrap().trim_end_matches('.');
            let expected = match name.ends_with(".api.test") {
                true => "below",
                false if name == "api.test" && url.port().is_none() => "keyed",
                false => "any",
            };
            prop_assert_eq!(route.target.guard().name(), expected);
            prop_assert!(!way.starts_with("/below") || expected == "below");
        }
        if let (Some(_), Ok((_, asked))) = (route.added, forward::locate(&route, &head.uri)) {
            prop_assert!(route.chosen.is_none() && (is_named || way == "https://"));
            let url = Url::parse(&format!("https://api.test{asked}/")).unwrap();
            prop_assert!(url.path().starts_with("/v1/"), "{asked}");
        }
    }

    #[test]
    fn only_its_exact_token_makes_a_request_a_callers(
        shown in prop::array::uniform3(prop::option::of(token())),
        name in select(&["", "", "a", " a", "A", "b"]),
    ) {
        let mut request = Request::get("https://api.test/v1").header("herdguard-caller", name);
        let places = ["herdguard-token", "x-api-key", "proxy-authorization"];
        for (place, token) in places.into_iter().zip(&shown) {
            let Some((token, _)) = token else { continue };
            let login = format!("Basic {}", BASE64_STANDARD.encode(format!("herdguard:{token}")));
            let value = if place.starts_with("proxy") { &login } else { token };
            request = request.header(place, value);
        }
        let head = request.body(()).unwrap().into_parts().0;
        let (flags, _, claims) = HeaderFlags::of_request(&head.headers);
        let (door, found) = destination::find(&SETTINGS, &ENTRY, &head);
        let key_headers = destination::key_headers(&found);
        let visit = Visit { head: &head, flags, door, key_headers };
        let sender = visit.identify(claims, &SETTINGS.access, &Peer::new(None, false)).ok();
        let caller = sender.as_ref().map(|it| it.identity.caller.as_ref().map_or("", Name::as_str));

        let holders: Vec<_> = shown.iter().flatten().filter_map(|(_, holder)| *holder).collect();
        // In place of the API's key, a wrong token is taken for a filler.
        let is_wrong = [&shown[0], &shown[2]].into_iter().flatten().any(|it| it.1.is_none());
        let expected = match (holders.contains(&"a"), holders.contains(&"b"), name.trim()) {
            _ if is_wrong || holders.is_empty() => None,
            (true, false, "" | "a") => Some("a"),
            (false, true, "" | "b") => Some("b"),
            (false, false, free @ ("" | "A")) => Some(free),
            _ => None,
        };
        prop_assert_eq!(caller, expected);
    }
}
