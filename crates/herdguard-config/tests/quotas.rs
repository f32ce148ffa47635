//! `quota`, `cost` and `store` in the configuration.
#![cfg(test)]

use herdguard_config::{
    self as config, Config, ConfigError, Figure, Loaded, Overrides, UpstreamConfig, WorstCase,
};
use herdguard_core::policy::{OnLimit, Per, Quota};

fn parse(text: &str) -> Result<Loaded, ConfigError> {
    config::parse("etc/test.yaml", text, &Overrides::default(), &|_| None)
}

fn file(top: &str, upstream: &str) -> String {
    format!("upstreams:\n  a: {{url: https://a.example/v1, {upstream}}}\n{top}")
}

#[track_caller]
fn config(top: &str, upstream: &str) -> Config {
    parse(&file(top, upstream)).unwrap_or_else(|error| panic!("{error}")).config
}

#[track_caller]
fn upstream(settings: &str) -> UpstreamConfig {
    config("", settings).upstreams.remove(0)
}

#[track_caller]
fn quotas(defaults: &str, settings: &str) -> Vec<Quota> {
    let config = config(&format!("defaults: {{{defaults}}}"), settings);
    config.upstreams[0].policy.limits.quotas.clone()
}

#[test]
fn the_store_is_beside_the_file_and_known_to_be_written_or_not() {
    let store = |top| {
        let config = config(top, "");
        (config.store.to_string(), config.store_is_written, config.fleet_size)
    };
    assert_eq!(store(""), ("etc/herdguard-data".into(), false, 10));
    assert_eq!(store("store: data\nfleet_size: 3"), ("etc/data".into(), true, 3));
}

#[test]
fn a_quota_is_short_long_a_list_or_off() {
    let (month, day) = (Quota::new(1000, Per::Month), Quota::new(50, Per::Day));
    assert_eq!(quotas("", "quota: [{limit: 1_000}, 50 per Day]"), [month.clone(), day]);
    assert_eq!(quotas("quota: 1000/month", ""), [month]);
    assert_eq!(quotas("quota: 1000/month", "quota: off"), []);
}

#[test]
fn a_single_quota_keeps_the_inherited_keys_that_still_apply() {
    let defaults = "quota: {limit: 9, timezone: asia/TOKYO, reset_day: 5, on_limit: allow, \
                    overage: {price: 0.1, max_spend: 0.3}}";
    let quota = quotas(defaults, "quota: {limit: 100}").remove(0);
    assert_eq!((quota.timezone.iana_name(), quota.reset_day), (Some("Asia/Tokyo"), 5));
    assert_eq!(quota.ceiling(), Some(103));
    let quota = quotas(defaults, "quota: {per: day, on_limit: block}").remove(0);
    assert_eq!((quota.limit, quota.reset_day, quota.on_limit), (9, 1, OnLimit::Block));
}

#[test]
fn a_route_has_a_cost_and_only_its_own_quota() {
    let routes = "[{name: x, path: /x}, {name: y, path: /y, cost: 0, quota: 5/hour}]";
    let policy = upstream(&format!("quota: 9/day, routes: {routes}")).policy;
    let seen = policy.routes.iter().map(|route| (route.cost, route.limits.quotas.len()));
    assert_eq!(seen.collect::<Vec<_>>(), [(1, 0), (0, 1)]);
}

#[test]
fn usage_is_read_under_the_upstream_or_elsewhere() {
    let usage = |keys| upstream(&format!("quota: {{limit: 9, usage: {{{keys}}}}}")).usage.remove(0);
    let under = usage("url: '/me?key=hunter2', remaining: /left, headers: {X-Key: hunter2}");
    assert!(!format!("{under:?}").contains("hunter2"));
    let under = under.endpoint.unwrap();
    assert_eq!(under.url.as_str(), "https://a.example/v1/me?key=hunter2");
    assert_eq!((under.every.as_secs(), under.figure), (3600, Figure::Remaining));
    let elsewhere = usage("url: https://b.example/u, used: /n").endpoint.unwrap();
    assert_eq!(elsewhere.display_url(), "https://b.example/u");
    let header = usage("used_header: X-Used");
    assert!(header.endpoint.is_none() && header.header.unwrap().1 == "x-used");
}

#[test]
fn each_mistake_is_named_once() {
    for (settings, words) in [
        ("quota: 1000", "with a period"),
        ("quota: 1000/week", "hour, day, month"),
        ("quota: 0/day", "no call through"),
        ("quota: {per: day}", "`limit` is missing"),
        ("quota: [1/day, 2/day]", "two quotas per day"),
        ("quota: {limit: 9, timezone: Moscow}", "did you mean `Europe/Moscow`?"),
        ("quota: {limit: 9, timezone: UTC+3}", "IANA name"),
        ("quota: {limit: 9, per: day, reset_day: 2}", "only for `per: month`"),
        ("quota: {limit: 9, reset_day: 32}", "from 1 to 31"),
        ("quota: {limit: 9, overage: {price: 1e-3}}", "plain decimal"),
        ("quota: {limit: 9, on_limit: allow, overage: {price: 0, max_spend: 5}}", "`price` of 0"),
        ("quota: {limit: 9, on_limit: allow, overage: {max_spend: 5}}", "`price` is missing"),
        ("quota: 4/day, routes: [{name: r, path: /, cost: 5}]", "above the 4 units"),
        ("quota: {limit: 9, usage: {used: /n}}", "`url` is missing"),
        ("quota: {limit: 9, usage: {url: /u}}", "`used` is missing"),
        ("quota: {limit: 9, usage: {url: /u, used: /a, remaining: /b}}", "not both"),
        ("quota: {limit: 9, usage: {url: /u, used: /a, every: 10ms}}", "minimum of 1s"),
        ("routes: [{name: r, path: /, quota: {limit: 9, usage: {used_header: n}}}]", "only for"),
    ] {
        let error = parse(&file("", settings)).expect_err(settings);
        assert!(error.mistakes().len() == 1 && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_faulty_store_or_usage_header_is_not_quoted() {
    let usage = |headers| {
        file("", &format!("quota: {{limit: 9, usage: {{url: /u, used: /n, headers: {headers}}}}}"))
    };
    for text in [
        file("store: redis://:hunter2", ""),
        file("store: redis:hunter2@host", ""),
        usage("{X-Key:hunter2}"),
        usage("{hunter2}"),
        usage("{X-Key: \"hunter2\\u0001\"}"),
        usage("[hunter2]"),
    ] {
        let error = parse(&text).expect_err(&text);
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn allowing_with_no_max_spend_draws_a_warning() {
    let warnings = parse(&file("", "quota: {limit: 9, on_limit: allow}")).unwrap().warnings;
    assert_eq!(warnings.iter().map(|each| each.rule).collect::<Vec<_>>(), ["unbounded-overage"]);
}

#[test]
fn a_max_spend_on_a_blocking_quota_draws_a_warning_unless_blocking_is_written() {
    let rules = |on_limit: &str| {
        let quota = format!("quota: {{limit: 9, {on_limit} overage: {{price: 1, max_spend: 5}}}}");
        let warnings = parse(&file("", &quota)).unwrap().warnings;
        warnings.iter().map(|each| each.rule).collect::<Vec<_>>()
    };
    assert_eq!(rules(""), ["unused-max-spend"]);
    assert!(rules("on_limit: block,").is_empty());
}

#[test]
fn the_worst_day_follows_the_tightest_bound() {
    let worst = |settings: &str| {
        let worst = WorstCase::of_upstream(&upstream(settings).policy, &[]);
        let cost = worst.cost_per_day.first().and_then(|charge| charge.amount);
        (worst.calls_per_day, cost.map(|cost| cost.to_string()))
    };
    assert_eq!(worst("quota: [10/hour, 500/day]"), (Some(240), None));
    assert_eq!(worst("quota: 9/day, routes: [{name: r, path: /r, cost: 0}]"), (None, None));
    let paid =
        |per| format!("quota: {{limit: 50, per: {per}, on_limit: allow, overage: {{price: 2}}}}");
    assert_eq!(worst(&paid("month")), (None, None));
    assert_eq!(worst(&(paid("month") + ", rate: 100/day")), (Some(110), Some("220".into())));
    assert_eq!(worst(&(paid("day") + ", rate: 100/day")), (Some(110), Some("120".into())));
}
