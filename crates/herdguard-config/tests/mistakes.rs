//! What is said about a configuration that cannot be used.
#![cfg(test)]

use herdguard_config::{self as config, ConfigError, Mistake, Overrides};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SECRET: &str = "hunter2";
const UPSTREAM: &str = "upstreams: {a: https://a.example}";

fn env(name: &str) -> Option<String> {
    (name == "SECRET").then(|| SECRET.to_owned())
}

#[track_caller]
fn error(text: &str) -> ConfigError {
    config::parse("test.yaml", text, &Overrides::default(), &env).expect_err(text)
}

#[track_caller]
fn only(error: &ConfigError) -> &Mistake {
    assert_eq!(error.mistakes().len(), 1, "{error}");
    &error.mistakes()[0]
}

#[track_caller]
fn assert_mistake(text: &str, line: usize, words: &str) {
    let error = error(text);
    assert!(only(&error).summary().contains(words), "{text}\n{error}");
    assert_eq!(only(&error).line, Some(line), "{text}\n{error}");
}

#[track_caller]
fn assert_in_upstream(cases: &[(&str, &str)]) {
    for (setting, words) in cases {
        assert_mistake(&format!("upstreams:\n  a:\n    url: https://a\n    {setting}\n"), 4, words);
    }
}

#[test]
fn a_word_that_reads_as_a_mode_is_not_taken_for_a_path() {
    for word in ["memory", "Memory", "':memory:'", "off", "false", "none"] {
        assert_mistake(&format!("store: {word}\n{UPSTREAM}"), 1, "leave `store` out");
    }
    assert_mistake(&format!("access_log: '-'\n{UPSTREAM}"), 1, "write `stdout`");
    let paths = format!("store: ./memory\naccess_log: ./-\n{UPSTREAM}");
    config::parse("test.yaml", &paths, &Overrides::default(), &env).unwrap();
}

#[test]
fn a_misspelling_is_shown_with_the_nearest_valid_word() {
    assert_in_upstream(&[
        ("retyr: {}", "did you mean `retry`?"),
        ("retry: {atempts: 3}", "did you mean `attempts`?"),
        ("retry: {backoff: ful-jitter}", "did you mean `full-jitter`?"),
        ("retry: {when: [timout]}", "did you mean `timeout`?"),
        ("presets: [gihtub]", "did you mean `github`?"),
        ("routes: [{name: r, path: /, methods: [psot]}]", "did you mean `POST`?"),
        ("routes: [{name: r, pth: /}]", "did you mean `path`?"),
        ("retry: {attempts:3}", "with a colon and a space"),
    ]);
}

#[test]
fn a_key_at_the_wrong_level_is_told_its_place() {
    assert_in_upstream(&[
        ("attempts: 3", "`attempts` belongs in `retry`"),
        ("workers: 3", "`workers` belongs at the top level"),
    ]);
    assert_mistake(&format!("{UPSTREAM}\nrate: 1/s"), 2, "in an upstream, in `defaults` or in a");
    assert_mistake("upstreams:\n  a: https://a\n  retry: {attempts: 1}", 3, "indentation");
}

#[test]
fn an_ambiguous_value_is_given_its_fix() {
    assert_in_upstream(&[
        ("wait: 5", "write `5s` or `5ms`"),
        ("wait: 1,5s", "`1.5`"),
        ("rate: 60", "write `60/s`, `60/min` or `60/hour`"),
        ("retry: {budget: 0.1}", "write `10%` or `0.1%`"),
        ("timeout: 5s", "one attempt or for the whole call"),
        ("listen: ':80'", "`0.0.0.0:80`"),
    ]);
}

#[test]
fn a_value_that_would_overflow_or_do_nothing_is_refused() {
    assert_in_upstream(&[
        ("retry: {attempts: 0}", "from 1 to 10"),
        ("retry: {attempts: 11}", "from 1 to 10"),
        ("retry: {attempts: 99999999999999999999999999999999999999999}", "too many digits"),
        ("retry: {attempts: }", "missing"),
        ("retry: {base: 9s}", "`retry.base` (9s) is above `retry.cap` (8s)"),
        ("retry: {base: 9s, cap: 20}", "no unit"),
        ("retry: {when: []}", "attempts: 1"),
        ("retry: {when: [200]}", "from 400 to 599"),
        ("retry: {budget: 1001%}", "1000%"),
        ("retry: {replay_buffer: 257MiB}", "256MiB"),
        ("retry: off", "attempts: 1"),
        ("timeout: {total: 0}", "above zero"),
        ("timeout: {idle: 25h}", "24h"),
        ("breaker: {window: 1001}", "from 1 to 1000"),
        ("breaker: {failure_rate: 0%}", "above 0%"),
        ("breaker: {failure_rate: 101%}", "at most 100%"),
        ("breaker: {probe_max: 500ms}", "is above `breaker.probe_max`"),
        ("loops: {after: 0}", "out of range"),
        ("loops: {ignore_fields: [meta..id]}", "not the name of a field"),
        ("loops: {ignore_fields: [a.b.c.d.e.f.g.h.i]}", "nested too deeply"),
        ("concurrency: 0", "out of range"),
        ("rate: 0/s", "no call"),
        ("rate: {limit: 1/s, burst: 0}", "out of range"),
        ("rate: {limit: 1/day, burst: 1000}", "in a year"),
        ("rate: {burst: 5}", "`limit` is missing"),
        ("tls: {ca_file: no-such.pem}", "cannot be read"),
        ("tls: {ca_file: .}", "not a file"),
    ]);
    assert_mistake(&format!("workers: 257\n{UPSTREAM}"), 1, "from 1 to 256");
    assert_mistake(&format!("allowed_hosts: ['a:80']\n{UPSTREAM}"), 1, "not a DNS name");
}

#[test]
fn a_route_or_rule_that_could_not_match_as_meant_is_refused() {
    assert_in_upstream(&[
        ("routes: [{name: r, path: v1}]", "does not start with `/`"),
        ("routes: [{name: r, path: /v1/**}]", "wildcard"),
        ("routes: [{name: r, path: /v1/:id}]", "wildcard"),
        ("routes: [{name: r, path: '/v1?a=1'}]", "query"),
        ("routes: [{name: r, path: /, methods: []}]", "leave it out"),
        ("routes: [{name: r, path: /a}, {name: r, path: /b}]", "earlier route"),
        ("routes: [{name: '..', path: /a}]", "not a valid name"),
        ("classify: [{means: failure}]", "every response"),
        ("classify: [{status: 200, equals: x, means: failure}]", "nothing to compare"),
        ("classify: [{header: a, pointer: /b, means: failure}]", "not both"),
        ("classify: [{pointer: error.code, means: failure}]", "not a JSON pointer"),
        ("classify: [{status: 200}]", "`means` is missing"),
    ]);
}

#[test]
fn a_url_must_be_plain_http_to_somewhere_else() {
    for (url, words) in [
        ("a.example", "not an http or https URL"),
        ("ftp://a.example", "not an http or https URL"),
        ("https://", "not a URL"),
        ("https://u:p@a.example", "credentials"),
        ("https://a.example/?", "query"),
        ("https://a.example/#x", "fragment"),
        ("https://*.example", "write `hosts:"),
        ("https://a!b.example", "host name"),
        ("http://localhost:7480/a", "the guard itself"),
        ("http://127.0.0.1:7481", "the guard itself"),
        ("http://127.0.0.1:7490", "the `listen` of `b`"),
    ] {
        let text = format!("upstreams:\n  a: {url}\n  b: {{url: https://b, listen: 7490}}");
        assert_mistake(&text, 2, words);
    }
}

#[test]
fn listeners_need_ports_of_their_own_and_auth_when_public() {
    assert_mistake(&format!("listen: 7481\n{UPSTREAM}"), 1, "same port as the default `admin`");
    assert_mistake(&format!("admin: '[::]:1'\n{UPSTREAM}"), 1, "`auth` is not set");
    assert_mistake(&format!("auth:\nlisten: 0.0.0.0:1\n{UPSTREAM}"), 2, "`auth` is not set");
    assert_mistake(&format!("auth: {{token: ''}}\n{UPSTREAM}"), 1, "empty");
    assert_in_upstream(&[("listen: 7480", "same port"), ("listen: 0.0.0.0:1", "`auth` is not")]);
}

#[test]
fn flags_are_checked_like_the_file_and_named_in_the_message() {
    let error = |upstreams: &[&str], listen: &str| {
        let upstreams = upstreams.iter().map(|&flag| flag.to_owned()).collect();
        let overrides =
            Overrides { upstreams, listen: Some(listen.into()), ..Overrides::default() };
        config::load(None, &overrides, &env).unwrap_err()
    };
    assert_eq!(only(&error(&["a=http://a"], "0.0.0.0:80")).rule, "auth-required");
    assert!(only(&error(&[], "80")).summary().contains("herdguard serve --upstream courier="));
    assert_eq!(
        error(&["a=http://a", "a=http://b"], "80").to_string(),
        "--upstream: `a` is given twice"
    );
    for flag in ["a=https://u:hunter2@a", "https://a?key=hunter2", "u:hunter2@a=x"] {
        let text = format!("{:?}", error(&[flag], "80"));
        assert!(text.contains("--upstream") && !text.contains(SECRET), "{text}");
    }
}

#[test]
fn every_mistake_is_reported_once_and_in_the_order_of_its_line() {
    let text = "\
upstreams:
  a: {url: https://a, wait: '${UNSET}'}
  b: {}
  a: https://a
  c: https://c
defaults:
  retry: {base: 1m}
colour: blue
";
    let error = error(text);
    let found: Vec<_> = error.mistakes().iter().map(|m| (m.line.unwrap(), m.rule)).collect();
    let rules = ["unset-variable", "missing-key", "duplicate-key", "conflict", "unknown-key"];
    assert_eq!(found, [2, 3, 4, 7, 8].into_iter().zip(rules).collect::<Vec<_>>());
}

#[test]
fn broken_yaml_is_shown_at_its_line_with_the_likely_cause() {
    assert_mistake("# é\nupstreams:\n\ta: https://a", 3, "spaces, not tabs");
    assert_mistake("\nauth: {token: ${T}}", 2, "\"${VAR}\"");
    assert_mistake("listen: [::1]:7480", 1, "quotes around an IPv6 address");
    assert_mistake("```yaml\ndrain: 1s\n```", 1, "Markdown");
    assert_mistake("// note\n{\n  \"drain\": 0\n}", 3, "not `//`");
    assert_mistake("drain: !env DRAIN", 1, "tags are not supported");
    assert_mistake(&format!("{UPSTREAM}\n---\ndrain: 1s"), 3, "second YAML document");
}

/// The `Debug` form holds everything that could be printed, excerpts included.
#[test]
fn no_secret_appears_in_an_error() {
    for text in [
        "auth: {token: hunter2, x: 1}",
        "auth: {tokn: hunter2}",
        "auht: {token: hunter2}",
        "auth: hunter2",
        "auth: [hunter2]",
        "auth: {hunter2, hunter2}",
        "auth: {token:hunter2}",
        "auth:\n  token:hunter2",
        "auth: {token: a,hunter2}",
        "auth: {token: 'hunter2 é'}",
        "auth: {token: a, token: hunter2}",
        "auth: {token: '${UNSET}hunter2'}",
        "auth: {token: &t hunter2}\ndrain: *t",
        "auth:\n  token: \"hunter2\nworkers: 1",
        "auth:\n  token: >\n    hunter2\n    more",
        "auth:\n  token: *hunter2",
        "auth:\n  token: !hunter2",
        "auth:\n  token: @hunter2",
        "auth:\n  token: \"hunter2\\q\"",
        "auth:\ntoken: hunter2",
        "drain: 5 # token: hunter2",
        "drain: 5s\n  token:hunter2",
        "drain: ${SECRET}",
        "hunter2",
        r#"{"auth":{"token":"hunter2"},"drain":5}"#,
        "upstreams:\n  token: hunter2",
        "upstreams:\n  a: https://u:hunter2@a",
        "upstreams:\n  a: https://u:hunter2 #x@a",
        "upstreams:\n  a: https://a/?key=hunter2",
        "upstreams:\n  a: ${UNSET}${B:-https://u:hunter2@a}",
        "upstreams:\n  a: https://u:${SECRET}@a",
        "upstreams:\n  https://u:hunter2@a: {wait: 1}",
        "upstreams: {a: {url: https://u:hunter2,hunter2@a}}",
        "upstreams: {a: {url: https://a?keys=x,hunter2}}",
        "upstreams: {a: {url: 'https://u:hunter2@a', wait: 1}}",
        "upstreams: {a: {url: https://a, headers: {Host: hunter2}}}",
        "upstreams: {a: {url: https://a, headers: {Authorization:hunter2}}}",
        "upstreams: {a: {hosts: a, headers: {Authorization: Bearer hunter2}}}",
        "defaults: {headers: {Authorization: Bearer hunter2}}",
        "auth: {token: hunter2, admin_token: hunter2}",
        "callers: hunter2",
        "callers: {a: hunter2}",
        "callers: {a: [hunter2]}",
        "callers: {a: {hunter2}}",
        "callers: {a: {tokn:hunter2}}",
        "callers: {a: {token: a,hunter2}}",
        "callers: {a: {token: hunter2}, b: {token: hunter2}}",
        "callers: {default: {token: hunter2}}",
        "callers:\n  a:\n  token: hunter2",
        "callers: {a: {token: &t hunter2, priority: *t}}",
        "upstreams: {a: {url: https://a, tls: {key_file: '-----BEGIN KEY----- hunter2'}}}",
    ] {
        let everything = format!("{:?}", error(text));
        assert!(!everything.contains(SECRET), "{text}\n{everything}");
    }
}

#[test]
fn a_file_that_is_or_would_grow_too_large_is_refused() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    bomb.extend((1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))));
    let names: String = (0..200).map(|n| format!("{n}{},", "x".repeat(4000))).collect();
    let upstreams: String = (0..200).map(|n| format!("  u{n}: https://a\n")).collect();
    let inherited = format!("defaults: {{loops: {{ignore_params: [{names}]}}}}\nupstreams:\n");
    for text in [bomb, "#".repeat((4 << 20) + 1), "- ".repeat(5000), inherited + &upstreams] {
        assert_eq!(only(&error(&text)).rule, "too-large");
    }
}

#[test]
fn a_flood_of_mistakes_is_cut_short() {
    let text: String = (0..5000).map(|n| format!("key{n}: 1\n")).collect();
    assert_eq!(error(&text).mistakes().len(), 50);
    assert!(error(&text).to_string().ends_with("mend them to see the rest"));
    let fifty: String = (0..50).map(|n| format!("key{n}: 1\n")).collect();
    assert_eq!(error(&fifty).omission(), None);
}

const SAMPLE: &str = "\
auth: {token: \"${SECRET}\"}
defaults: &d {rate: [60/s], retry: {base: 1.5s, when: [5xx]}}
upstreams:
  a:
    <<: *d
    url: https://a.example/é
    routes:
      - {name: r, path: /r/*, classify: [{status: 200, means: failure}]}
";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7480),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn a_damaged_file_loads_or_has_its_mistakes_on_real_lines(
        edits in prop::collection::vec((0..SAMPLE.len(), 0..4usize, "[ -@{}\\[\\]|é…\t\n]{0,3}"), 1..4),
    ) {
        let mut chars: Vec<char> = SAMPLE.chars().collect();
        for (at, removed, added) in edits {
            chars.splice(at.min(chars.len())..(at + removed).min(chars.len()), added.chars());
        }
        let text: String = chars.into_iter().collect();
        if let Err(error) = config::parse("test.yaml", &text, &Overrides::default(), &env) {
            let last = text.split('\n').count();
            prop_assert!(error.mistakes().iter().all(|mistake| mistake.line <= Some(last)));
            let everything = format!("{error:?}");
            prop_assert!(!everything.contains(SECRET));
        }
    }
}
