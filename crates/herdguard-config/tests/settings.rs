//! What a valid configuration means.
#![cfg(test)]

use std::fs;
use std::time::Duration;

use herdguard_config::{self as config, Config, Loaded, Overrides, WorstCase};
use herdguard_core::policy::{
    Backoff, Meaning, OnEmptyBudget, Part, Percent, Preset, RetryOn, UpstreamPolicy,
};
use http::Method;

fn env(name: &str) -> Option<String> {
    match name {
        "FIVE" => Some("5".into()),
        "YAML" => Some("x\", \"drain\": \"1s".into()),
        _ => None,
    }
}

#[track_caller]
fn loaded(text: &str) -> Loaded {
    config::parse("test.yaml", text, &Overrides::default(), &env).unwrap_or_else(|e| panic!("{e}"))
}

#[track_caller]
fn config(text: &str) -> Config {
    loaded(text).config
}

fn file(defaults: &str, upstream: &str) -> String {
    format!("defaults: {{{defaults}}}\nupstreams:\n  a: {{url: https://a.example, {upstream}}}")
}

#[track_caller]
fn policy(defaults: &str, upstream: &str) -> UpstreamPolicy {
    (*config(&file(defaults, upstream)).upstreams[0].policy).clone()
}

fn rates(policy: &UpstreamPolicy) -> Vec<(u64, u64)> {
    policy.limits.rates.iter().map(|rate| (rate.limit.count, rate.burst)).collect()
}

#[test]
fn a_url_alone_gives_the_defaults_and_no_warning() {
    let Loaded { config, warnings } = loaded("upstreams: {courier: https://api.courier.example}");
    assert_eq!(warnings, []);
    assert_eq!(config.listen.to_string(), "127.0.0.1:7480");
    assert_eq!(config.admin.to_string(), "127.0.0.1:7481");
    assert_eq!((config.token, config.workers, config.drain.as_secs()), (None, None, 30));
    assert_eq!(config.upstreams[0].connection_max_age.as_secs(), 60);
    assert_eq!(*config.upstreams[0].policy, UpstreamPolicy::default());
}

#[test]
fn empty_sections_change_nothing() {
    let text = "auth:\ndefaults:\nupstreams:\n  a:\n    url: https://a.example\n    retry:\n    \
                rate:\n    breaker: {}\n    routes:\n    tls:\n---\n";
    assert_eq!(config(text), config("upstreams: {a: https://a.example}"));
}

#[test]
fn each_level_overrides_only_the_keys_that_it_names() {
    let policy = policy(
        "retry: {attempts: 5, base: 1s, cap: 4s}, wait: 2s",
        "retry: {base: 2s}, routes: [{name: r, path: /r, retry: {attempts: 1}}]",
    );
    let seen = |calls: &herdguard_core::policy::CallPolicy| {
        let retry = &calls.retry;
        (retry.attempts, retry.base.as_secs(), retry.cap.as_secs(), calls.wait.as_secs())
    };
    assert_eq!(seen(&policy.calls), (5, 2, 4, 2));
    assert_eq!(seen(&policy.routes[0].calls), (1, 2, 4, 2));
}

#[test]
fn a_pair_is_compared_only_once_every_level_is_applied() {
    assert_eq!(policy("retry: {base: 10s}", "retry: {cap: 20s}").calls.retry.base.as_secs(), 10);
}

#[test]
fn a_route_has_its_own_limits_and_inherits_none() {
    let policy = policy(
        "rate: 60/s",
        "concurrency: 64, routes: [{name: a, path: /a}, {name: b, path: /b, concurrency: 2}]",
    );
    assert_eq!((policy.limits.concurrency, rates(&policy)), (Some(64), vec![(60, 6)]));
    assert_eq!(policy.routes[0].limits, Default::default());
    assert_eq!(policy.routes[1].limits.concurrency, Some(2));
}

#[test]
fn a_written_burst_is_inherited_and_a_list_replaces() {
    assert_eq!(rates(&policy("rate: 60/s", "rate: 100/s")), [(100, 10)]);
    assert_eq!(rates(&policy("rate: 60/s", "rate: {burst: 2}")), [(60, 2)]);
    let with_burst = "rate: {limit: 60/s, burst: 2}";
    assert_eq!(rates(&policy(with_burst, "rate: 100/s")), [(100, 2)]);
    assert_eq!(rates(&policy(with_burst, "rate: [100/s, 500/min]")), [(100, 10), (500, 50)]);
}

#[test]
fn what_is_switched_off_can_be_switched_on_again_lower_down() {
    let policy = policy(
        "breaker: {window: 7}, rate: 1/s",
        "breaker: OFF, loops: false, rate: off, routes: [{name: r, path: /r, breaker: {wait: 1s}}]",
    );
    assert_eq!((&policy.calls.breaker, &policy.calls.loops), (&None, &None));
    assert_eq!(rates(&policy), []);
    assert_eq!(policy.routes[0].calls.breaker.as_ref().unwrap().window, 7);
    assert_eq!(policy.routes[0].calls.loops, None);
}

#[test]
fn words_are_read_in_any_case_and_with_underscores() {
    let policy = policy(
        "retry: {backoff: Equal_Jitter, on_empty_budget: OPEN_BREAKER, when: [5XX, Reset, '409'], \
         budget: 60 %}, loops: {max_repeats: 100}",
        "routes: [{name: r, path: /r, methods: post}]",
    );
    let retry = &policy.calls.retry;
    assert_eq!((retry.backoff, retry.budget), (Backoff::EqualJitter, Percent::whole(60)));
    assert_eq!(retry.on_empty_budget, OnEmptyBudget::OpenBreaker);
    assert_eq!(retry.when, [RetryOn::ServerError, RetryOn::Reset, RetryOn::Status(409)]);
    let repeats = policy.calls.loops.as_ref().unwrap().max_repeats.unwrap();
    assert_eq!((repeats.count, repeats.per.as_secs()), (100, 60));
    assert_eq!(policy.routes[0].methods, [Method::POST]);
}

#[test]
fn the_users_rules_come_before_the_presets_and_keep_their_spelling() {
    let rule = "{status: 200, pointer: /code, equals: [007, 1.10, no, .inf], means: failure}";
    let rules = &policy(&format!("classify: [{rule}]"), "presets: [shopify]").calls.classify;
    let any_of = ["007", "1.10", "no", ".inf"];
    assert_eq!(rules[0].conditions, [Part::Pointer("/code".into()).equals(&any_of)]);
    assert_eq!((&rules[0].statuses, rules[0].means), (&vec![200], Meaning::Failure));
    assert_eq!(rules[1..], Preset::Shopify.rules());
}

#[test]
fn a_variable_can_supply_a_number_but_not_yaml() {
    let retry = "retry: {attempts: '${FIVE}', cap: '${CAP:-9}s'}";
    let policy = policy(retry, "loops: {ignore_params: \"${FIVE}\"}");
    assert_eq!((policy.calls.retry.attempts, policy.calls.retry.cap.as_secs()), (5, 9));
    let rules = self::policy("classify: {header: x, equals: \"${YAML}\", means: failure}", "");
    let any_of = &rules.calls.classify[0].conditions[0].any_of;
    assert_eq!(any_of, &[env("YAML").unwrap()]);
}

#[test]
fn anchors_merges_and_json_mean_what_plain_yaml_means() {
    let plain = config(
        "upstreams: {a: {url: 'https://a', concurrency: 2}, b: {url: 'https://b', concurrency: 2}}",
    );
    let merged = "upstreams:\n  a: &a\n    url: https://a\n    concurrency: 2\n  b:\n    <<: *a\n    \
                  url: https://b\n";
    let json = "{\n\t\"upstreams\":{\"a\":{\"url\":\"https:\\/\\/a\",\"concurrency\":2},\n\t\
                \"b\":{\"url\":\"https://b\",\"concurrency\":{\"limit\":2}}}}";
    assert_eq!(config(merged), plain);
    assert_eq!(config(json), plain);
}

#[test]
fn addresses_have_short_forms_and_port_0_can_be_shared() {
    for (written, meant) in [
        ("8080", "127.0.0.1:8080"),
        ("LocalHost:8080", "127.0.0.1:8080"),
        ("'[::1]:8080'", "[::1]:8080"),
        ("0", "127.0.0.1:0"),
    ] {
        let config = config(&format!("listen: {written}\nadmin: 0\n{}", file("", "listen: 0")));
        assert_eq!(config.listen.to_string(), meant);
    }
}

#[test]
fn a_public_listener_takes_a_token_or_an_explicit_none() {
    let with = |auth| loaded(&format!("listen: 0.0.0.0:80\nauth: {auth}\n{}", file("", "")));
    assert_eq!(with("{token: 0012e3}").config.token.unwrap().expose(), "0012e3");
    let open = with("none");
    assert_eq!((open.config.token, open.warnings), (None, vec![]));
    let hosts = config(&format!("allowed_hosts: [Guard.Example.COM.]\n{}", file("", "")));
    assert_eq!(hosts.allowed_hosts, ["guard.example.com"]);
}

#[test]
fn flags_replace_a_url_or_add_an_upstream_under_the_defaults() {
    let overrides = Overrides {
        upstreams: vec!["a=https://other.example/v=1".into(), "b=http://b.example".into()],
        listen: Some("9000".into()),
        ..Overrides::default()
    };
    let text = "listen: 1\ndefaults: {wait: 2s}\nupstreams: {a: {url: '${UNSET}', wait: 3s}}";
    let config = config::parse("test.yaml", text, &overrides, &env).unwrap().config;
    let seen = |index: usize| {
        let upstream = &config.upstreams[index];
        (upstream.url.as_str(), upstream.policy.calls.wait.as_secs())
    };
    assert_eq!([seen(0), seen(1)], [("https://other.example/v=1", 3), ("http://b.example/", 2)]);
    assert_eq!(config.listen.port(), 9000);
    assert_eq!(config::load(None, &overrides, &env).unwrap().config.upstreams.len(), 2);
}

#[test]
fn an_upstream_may_be_named_like_a_key() {
    let config = config("upstreams: {auth: https://a, admin: {url: https://b}, 1.10: https://c}");
    let names: Vec<_> = config.upstreams.iter().map(|each| each.name.as_str()).collect();
    assert_eq!(names, ["auth", "admin", "1.10"]);
}

#[test]
fn the_encoding_and_line_endings_make_no_difference() {
    let text = "# café\n\nworkers: 2\nupstreams:\n  a: https://a.example\n";
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("herdguard.yaml");
    for bytes in [
        marked.clone().into_bytes(),
        text.replace(' ', "\u{a0}").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.chars().map(|latin1| latin1 as u8).collect(),
    ] {
        fs::write(&path, bytes).unwrap();
        let plain = config::parse(path.to_str().unwrap(), text, &Overrides::default(), &env);
        assert_eq!(config::load(Some(&path), &Overrides::default(), &env).unwrap(), plain.unwrap());
    }
}

#[test]
fn certificate_paths_start_from_the_files_folder() {
    let folder = tempfile::tempdir().unwrap();
    let [path, ca, both] = ["c.yaml", "ca.pem", "both.pem"].map(|name| folder.path().join(name));
    let text = file("tls: {ca_file: ca.pem}", "tls: {cert_file: both.pem, key_file: both.pem}");
    for each in [&path, &ca, &both] {
        fs::write(each, &text).unwrap();
    }
    let load = || config::load(Some(&path), &Overrides::default(), &env);
    let tls = load().unwrap().config.upstreams.remove(0).tls;
    assert_eq!((tls.ca_file, tls.client.unwrap().key_file), (Some(ca), both));

    fs::write(&path, file("", "tls: {cert_file: both.pem}")).unwrap();
    assert_eq!(load().unwrap_err().mistakes()[0].rule, "missing-key");
}

#[test]
fn a_thousand_upstreams_can_share_one_anchor() {
    let mut text = "defaults: &shared {rate: 60/s, retry: {attempts: 2}}\nupstreams:\n".to_owned();
    text.extend((0..1000).map(|n| format!("  u{n}: {{<<: *shared, url: https://u{n}.example}}\n")));
    assert_eq!(config(&text).upstreams.len(), 1000);
}

#[test]
fn unwise_settings_draw_one_warning_each_at_their_line() {
    let text = "\
defaults:
  retry: {backoff: exponential, non_idempotent: always}
upstreams:
  a: https://a.example
  b:
    url: http://b.example
    tls: {}
    breaker: {wait: 2m}
    routes:
      - {name: get, path: /v1/*, methods: [GET]}
      - {name: put, path: /v1, methods: [PUT]}
      - {name: hidden, path: /v1/slots, methods: [GET, PUT]}
      - {name: reached, path: /v1/slots}
";
    let found: Vec<_> = loaded(text).warnings.iter().map(|w| (w.rule, w.line.unwrap())).collect();
    let expected =
        [("no-jitter", 2), ("unused-tls", 7), ("wait-above-timeout", 8), ("shadowed-route", 12)];
    assert_eq!(found, expected);
}

#[test]
fn a_setting_that_another_undoes_draws_a_warning_and_a_default_does_not() {
    let route = |keys| format!("routes: [{{name: r, path: /r, {keys}}}]");
    let tighter_route = route("timeout: {total: 2s}");
    for (keys, rule) in [
        ("timeout: {attempt: 5m}".into(), Some("attempt-above-timeout")),
        ("timeout: {attempt: 9s, total: 8s}".into(), Some("attempt-above-timeout")),
        (route("timeout: {attempt: 5m}"), Some("attempt-above-timeout")),
        ("wait: 5m".into(), Some("wait-above-timeout")),
        (
            "breaker: off, retry: {on_empty_budget: open-breaker}".into(),
            Some("unused-open-breaker"),
        ),
        ("timeout: {attempt: 5m, total: 5m}, wait: 5m".into(), None),
        ("timeout: {total: 500ms}, breaker: off".into(), None),
        ("retry: {on_empty_budget: open-breaker}".into(), None),
        (format!("timeout: {{attempt: 10s}}, wait: 5s, {tighter_route}"), None),
    ] {
        let text = format!("upstreams: {{a: {{url: 'https://a.example', {keys}}}}}");
        let found: Vec<_> = loaded(&text).warnings.iter().map(|warning| warning.rule).collect();
        assert_eq!(found, rule.as_slice(), "{keys}");
    }
}

#[test]
fn the_worst_case_takes_the_tightest_rate_and_the_most_patient_route() {
    let policy = policy(
        "rate: [60/s, 5000/hour]",
        "routes: [{name: r, path: /r, rate: 1/min, retry: {attempts: 7}, timeout: {total: 1h}}]",
    );
    let worst = |calls| WorstCase {
        cost_per_day: Vec::new(),
        attempts: 7,
        wait: Duration::from_secs(3600),
        calls_per_day: Some(calls),
        is_priced: false,
        has_estimates: false,
        has_unmetered: false,
    };
    assert_eq!(WorstCase::of_upstream(&policy, &[]), worst(5000 * 24 + 500));
    assert_eq!(WorstCase::of_route(&policy, &policy.routes[0], &[]), worst(1440 + 1));
}
