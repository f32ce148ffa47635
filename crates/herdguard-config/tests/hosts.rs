//! `hosts` in the configuration.
#![cfg(test)]

use herdguard_config::{
    self as config, ConfigError, HostPattern, Loaded, Overrides, UpstreamConfig,
};

/// Any file that can be read.
const CERTIFICATE: &str = "tls: {cert_file: Cargo.toml, key_file: Cargo.toml}";

fn parse(text: &str, overrides: &Overrides) -> Result<Loaded, ConfigError> {
    let env =
        |name: &str| (name == "AZURE_OPENAI_ENDPOINT").then(|| "https://x.azure.example".into());
    config::parse("test.yaml", text, overrides, &env)
}

#[track_caller]
fn loaded(text: &str) -> Loaded {
    parse(text, &Overrides::default()).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn upstream(settings: &str) -> UpstreamConfig {
    loaded(&format!("upstreams: {{a: {{{settings}}}}}")).config.upstreams.remove(0)
}

#[track_caller]
fn assert_mistake(text: &str, overrides: &Overrides, words: &str) {
    let error = parse(text, overrides).err().unwrap_or_else(|| panic!("{text}"));
    assert_eq!(error.mistakes().len(), 1, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn patterns_and_networks_are_kept_in_one_spelling() {
    let upstream = upstream(
        "hosts: ['*', '*.Shop.Example.', Bücher.example, 192.0.2.1, '[2001:DB8::1]', '2001:db8:0::1'], \
         allow_networks: [10.0.0.0/8, 127.0.0.1, '::1']",
    );
    assert_eq!(
        upstream.display_url(),
        "*, *.shop.example, xn--bcher-kva.example, 192.0.2.1, 2001:db8::1"
    );
    assert!(upstream.policy.has_many_hosts);
    let hosts = upstream.hosts.unwrap();
    assert_eq!(hosts.patterns[..2], [HostPattern::Any, HostPattern::Below("shop.example".into())]);
    let networks: Vec<_> = hosts.allow_networks.iter().map(ToString::to_string).collect();
    assert_eq!(networks, ["10.0.0.0/8", "127.0.0.1/32", "::1/128"]);
}

#[test]
fn the_profile_is_the_one_that_all_patterns_have() {
    for (settings, profile) in [
        ("hosts: '*.myshopify.com'", "shopify"),
        ("hosts: [api.github.com, uploads.github.com]", "github"),
        ("hosts: ['*.myshopify.com', a.example]", "none"),
        ("hosts: '*'", "none"),
        ("hosts: '*', profile: slack", "slack"),
    ] {
        assert_eq!(upstream(settings).policy.calls.profile.name, profile, "{settings}");
    }
}

#[test]
fn what_cannot_work_with_hosts_is_refused() {
    let none = Overrides::default();
    let refused = |settings: &str, words| {
        assert_mistake(&format!("upstreams: {{a: {{{settings}}}}}"), &none, words);
    };
    for host in
        ["https://a.b", "a.b:80", "a.b/c", "a*.b", "*.*.b", "*.", ".a.b", "a.b,c.d", "*.1.2.3.4"]
    {
        refused(&format!("hosts: '{host}'"), "is not a host or a pattern");
    }
    refused("hosts: []", "is an empty list");
    refused("hosts: null", "the value is missing");
    refused("hosts: a.b, url: https://a.b", "not both");
    refused("hosts: a.b, headers: {X-Key: k}", "whoever owns a host");
    refused("hosts: a.b, listen: 9000", "a port of its own");
    refused("hosts: a.b, quota: {limit: 5, usage: {url: /u, used: /n}}", "is for one API");
    refused(&format!("hosts: '*', {CERTIFICATE}"), "any host could ask");
    refused("hosts: a.b, allow_networks: lan", "is not a network");
    refused("hosts: a.b, allow_networks: 10.1.2.3/8", "write `10.1.2.3` or `10.0.0.0/8`");
    refused("url: https://a.b, allow_networks: 10.0.0.0/8", "only for an upstream with `hosts`");

    let twice = "upstreams: {a: {hosts: '*.b.c'}, d: {hosts: ['*.B.c', '*.e.b.c']}}";
    assert_mistake(twice, &none, "is also in the `hosts` of `a`");
    let flag = Overrides { upstreams: vec!["a=https://a.b".into()], ..none };
    assert_mistake("upstreams: {a: {hosts: '*'}}", &flag, "no URL to replace");
}

#[test]
fn a_certificate_in_defaults_is_not_shown_to_every_host() {
    let text = format!(
        "defaults: {{{CERTIFICATE}}}\nupstreams: {{a: {{hosts: '*'}}, b: {{hosts: '*.b.c'}}}}"
    );
    let upstreams = loaded(&text).config.upstreams;
    assert!(upstreams[0].tls.client.is_none() && upstreams[1].tls.client.is_some());
}

#[test]
fn an_upstream_with_hosts_may_be_named_like_a_setting() {
    assert_eq!(loaded("upstreams: {hosts: {hosts: '*'}}").config.upstreams[0].name, "hosts");
}

#[test]
fn only_a_url_inside_a_capped_pattern_is_its_twin() {
    let warnings = |other: &str| {
        let text =
            format!("upstreams: {{a: {{hosts: ['*.b.c', '*'], spend: $1/day}}, d: {other}}}");
        Vec::from_iter(loaded(&text).warnings.iter().map(|warning| warning.rule))
    };
    assert_eq!(warnings("https://x.b.c"), ["uncapped-calls"]);
    assert!(warnings("https://e.f").is_empty() && warnings("{hosts: e.f}").is_empty());
}

#[test]
fn max_spend_leaves_a_host_to_the_pattern_that_names_it() {
    let overrides = Overrides { max_spend: Some("5".into()), ..Overrides::default() };
    let adds_azure = |pattern: &str| {
        let loaded = parse(&format!("upstreams: {{a: {{hosts: '{pattern}'}}}}"), &overrides);
        loaded.unwrap().config.upstreams.iter().any(|upstream| upstream.name == "azure-openai")
    };
    assert!(adds_azure("*") && !adds_azure("*.azure.example"));
}
