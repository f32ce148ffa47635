//! `adaptive`, `breaker.probe`, `cache` and `fallback` in the configuration.
#![cfg(test)]

use std::time::Duration;

use herdguard_config::{self as config, ConfigError, Fallback, Loaded, Overrides};
use herdguard_core::cache::CachePolicy;

/// Each text is the keys of one upstream. They are named `a`, `b` and so on.
fn parse(top: &str, upstreams: &[&str]) -> Result<Loaded, ConfigError> {
    let entry = |(name, keys): (char, &&str)| {
        let url = if keys.contains("hosts") {
            String::new()
        } else {
            format!("url: 'https://{name}.example', ")
        };
        format!("  {name}: {{{url}{keys}}}\n")
    };
    let entries: String = ('a'..).zip(upstreams).map(entry).collect();
    config::parse(
        "test.yaml",
        &format!("{top}\nupstreams:\n{entries}"),
        &Overrides::default(),
        &|_| None,
    )
}

fn fallbacks(upstreams: &[&str]) -> Vec<Fallback> {
    parse("", upstreams).unwrap().config.upstreams.remove(0).fallbacks
}

#[test]
fn a_cache_is_off_unless_set_and_is_inherited_key_by_key() {
    let caches = |top, upstreams| -> Vec<_> {
        parse(top, upstreams).unwrap().config.upstreams.iter().map(|it| it.cache).collect()
    };
    assert_eq!(caches("", &["", "cache: on"]), [None, Some(CachePolicy::default())]);
    let hour = CachePolicy { stale: Duration::from_secs(3600), ..CachePolicy::default() };
    assert_eq!(
        caches("defaults: {cache: {stale: 1h}}", &["", "cache: off", "cache: {size: 4KiB}"]),
        [Some(hour), None, Some(CachePolicy { size: 4096, max_body: 4096, ..hour })]
    );
}

#[test]
fn each_fallback_is_followed_by_its_own_and_none_comes_twice() {
    let order = fallbacks(&["fallback: [b, c, e]", "fallback: [d, e]", "fallback: d", "", ""]);
    assert_eq!(order.iter().map(|it| it.to.as_str()).collect::<String>(), "bdce");
}

#[test]
fn credentials_go_only_as_far_as_every_step_allows_and_model_names_are_chained() {
    let order = fallbacks(&[
        "fallback: {to: b, models: {x: y}}",
        "fallback: {to: c, same_credentials: true, models: {y: z}}",
        "",
    ]);
    let models = [("x", "z"), ("y", "z")].map(|(from, to)| (from.to_owned(), to.to_owned())).into();
    assert_eq!(order[1], Fallback { to: "c".into(), same_credentials: false, models });
}

#[test]
fn each_mistake_is_reported_once() {
    let many = ["fallback: [b, c, d, e, f, g, h, i, j, k]", "", "", "", "", "", "", "", "", "", ""];
    for (upstreams, words) in [
        (&["fallback: a"][..], "cycle: a → a"),
        (&["fallback: b", "fallback: a"], "cycle: a → b → a"),
        (&["fallback: [b, c]", "fallback: c", "fallback: b"], "cycle: b → c → b"),
        (&["fallback: nowhere"], "`nowhere` is not an upstream"),
        (&["fallback: 'https://b.example'"], "is a URL"),
        (&["fallback: [b, b]", ""], "is listed twice"),
        (&["fallback: {same_credentials: true}"], "`to` is missing"),
        (&["fallback: {to: b, models: {x: ..}}", ""], "is not the name of a model"),
        (&["fallback: b", "hosts: ['*']"], "has `hosts`"),
        (&["fallback: b, hosts: ['*']", ""], "is for one API"),
        (&many, "more than 9 fallbacks"),
        (&["adaptive: 10/s"], "adaptive"),
        (&["breaker: {probe: health}"], "write it like `/health`"),
        (&["breaker: {probe: 'https://b.example/health'}"], "is not a path"),
        (&["breaker: {probe: '/a b'}"], "is not a path"),
        (&["cache: 1h"], "cache: {stale: 1h}"),
        (&["cache: {size: 32}"], "below the minimum"),
        (&["cache: {max_body: 1GiB}"], "above cache.size"),
    ] {
        let error = parse("", upstreams).err().unwrap_or_else(|| panic!("{upstreams:?}"));
        assert_eq!(error.mistakes().len(), 1, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_fallback_that_would_lack_a_key_or_a_callers_limits_gets_a_warning() {
    let rules = |upstreams| -> Vec<_> {
        parse("", upstreams).unwrap().warnings.iter().map(|it| it.rule).collect()
    };
    let keyed = "headers: {X-Key: abc}, fallback: {to: b, same_credentials: true}";
    let (unkeyed, each) = ([keyed, ""], "each: {job: {rate: 1/s}}");
    assert_eq!(rules(&unkeyed), ["fallback-without-key"]);
    let limited = format!("fallback: b, {each}");
    let (open, closed) = ([&limited, ""], [&limited, each]);
    assert_eq!(rules(&open), ["fallback-without-each"]);
    assert_eq!(rules(&closed), [""; 0]);
}

#[test]
fn limits_are_learned_unless_that_is_off_and_a_health_path_is_inherited() {
    let read = |top, upstreams| -> Vec<_> {
        let upstreams = parse(top, upstreams).unwrap().config.upstreams;
        let calls = upstreams.iter().map(|it| &it.policy.calls);
        calls
            .map(|it| (it.adaptive, it.breaker.clone().unwrap().probe.map(|it| it.to_string())))
            .collect()
    };
    assert_eq!(read("", &["", "adaptive: off"]), [(true, None), (false, None)]);
    let top = "defaults: {adaptive: off, breaker: {probe: /up}}";
    assert_eq!(
        read(top, &["", "adaptive: on, breaker: {probe: '/health?deep=1'}"]),
        [(false, Some("/up".into())), (true, Some("/health?deep=1".into()))]
    );
}
