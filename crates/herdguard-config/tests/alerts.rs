//! `alerts` and `access_log` in the configuration.
#![cfg(test)]

use std::path::Path;
use std::time::Duration;

use herdguard_config::{
    self as config, AccessLogTarget, Channel, Config, ConfigError, Overrides, SmtpTls,
};

fn parse(top: &str) -> Result<Config, ConfigError> {
    let own = "{rules: {timeouts: {count: 9}, rate-spike: on}}";
    let upstreams =
        format!("{{a: https://a.example, b: {{url: https://b.example, alerts: {own}}}}}");
    let text = format!("upstreams: {upstreams}\n{top}");
    config::parse("etc/test.yaml", &text, &Overrides::default(), &|_| None).map(|read| read.config)
}

#[track_caller]
fn channel(text: &str) -> Channel {
    parse(&format!("alerts: {{{text}}}")).unwrap().alerts.channels.remove(0)
}

#[test]
fn the_access_log_is_off_stdout_or_a_file_beside_the_configuration() {
    let target = |text| parse(&format!("access_log: {text}")).map(|config| config.access_log).ok();
    assert_eq!(target("off"), Some(None));
    assert_eq!(target("stdout"), Some(Some(AccessLogTarget::Stdout)));
    assert_eq!(target("./a.log"), Some(Some(AccessLogTarget::File("etc/a.log".into()))));
    assert_eq!(target("on"), None);
}

#[test]
fn an_upstream_lays_its_rules_on_the_top_level_ones() {
    let config = parse("alerts: {rules: {timeouts: {within: 9s}, rate-spike: off}}").unwrap();
    let [a, b] = [0, 1].map(|index| &config.upstreams[index].thresholds);
    assert_eq!((a.timeouts.unwrap().count, b.timeouts.unwrap().count), (5, 9));
    assert_eq!(b.timeouts.unwrap().within, Duration::from_secs(9));
    assert_eq!((a.rate_spike.is_some(), b.rate_spike.is_some()), (false, true));
}

#[test]
fn the_spool_is_in_the_stores_folder_or_else_the_default_one() {
    assert_eq!(parse("store: data").unwrap().alerts.spool, Path::new("etc/data/alerts"));
    let beside_redis = parse("store: redis://r").unwrap().alerts.spool;
    assert_eq!(beside_redis, Path::new("etc/herdguard-data/alerts"));
}

#[test]
fn alertmanager_may_be_named_with_or_without_its_path() {
    for url in ["http://am/x", "http://am/x/", "http://am/x/api/v2/alerts"] {
        let Channel::Alertmanager(hook) = channel(&format!("alertmanager: {url}")) else {
            panic!()
        };
        assert_eq!(hook.url.as_str(), "http://am/x/api/v2/alerts");
    }
}

#[test]
fn pagerduty_is_reached_in_the_us_unless_another_server_is_named() {
    let eu = "https://events.eu.pagerduty.com";
    for (text, url) in [
        ("k".to_owned(), "https://events.pagerduty.com"),
        (format!("{{routing_key: k, api_url: {eu}}}"), eu),
        (format!("{{routing_key: k, api_url: {eu}/v2/enqueue}}"), eu),
    ] {
        let Channel::PagerDuty(service) = channel(&format!("pagerduty: {text}")) else { panic!() };
        assert_eq!(service.hook.url.as_str(), format!("{url}/v2/enqueue"));
    }
}

#[test]
fn the_smtp_port_and_tls_mode_follow_each_other() {
    for (more, port, tls) in [
        ("", 587, SmtpTls::StartTls),
        ("port: 465", 465, SmtpTls::Implicit),
        ("tls: none", 25, SmtpTls::None),
    ] {
        let text = format!("email: {{host: m.example, from: a@b.c, to: d@e.f, {more}}}");
        let Channel::Email(email) = channel(&text) else { panic!() };
        assert_eq!((email.port, email.tls), (port, tls));
    }
}

#[test]
fn a_mistake_names_its_cause_and_no_secret() {
    let email = "host: m.example, from: a@b.c, to: d@e.f";
    for (text, cause) in [
        ("slack: hooks.example/hunter2", "is not an http or https URL"),
        ("slak: https://h.example/hunter2", "did you mean `slack`"),
        ("webhook: {url: 'https://u:hunter2@h.example'}", "has credentials"),
        ("webhook: [https://h.example/hunter2]", "not a list"),
        ("discord: discord.example/hunter2", "is not an http or https URL"),
        ("pagerduty: https://h.example/hunter2", "is not a routing key"),
        ("pagerduty: {api_url: https://h.example/hunter2}", "`routing_key` is missing"),
        ("pagerduty: {routing_key: hunter2, severity: loud}", "critical"),
        ("webhook: {url: https://h.example, template: 'hunter2 {{ id }}'}", "valid JSON"),
        ("slack: {url: https://h.example/hunter2, template: '1'}", "template"),
        ("telegram: {token: hunter2, chat_id: 1}", "is not a bot's token"),
        ("telegram: {token: '1:hunter2'}", "`chat_id` is missing"),
        (&format!("email: {{{email}, password: hunter2}}"), "`username` is missing"),
        (&format!("email: {{{email}, tls: none, username: u, password: hunter2}}"), "unencrypted"),
        ("email: {host: m.example, from: a@b.c, to: []}", "is an empty list"),
        ("rules: {runaway_loop: off}", "did you mean `runaway-loop`"),
        ("rules: {rate-spike: {factor: NaN}}", "is not a number above 1"),
    ] {
        let error = parse(&format!("alerts: {{{text}}}")).unwrap_err();
        let all = format!("{error} {error:?}");
        assert!(all.contains(cause) && !all.contains("hunter2"), "{all}");
    }
}

#[test]
fn a_channels_debug_form_hides_its_secrets() {
    for text in [
        "slack: https://h.example/hunter2",
        "telegram: {token: '1:hunter2', chat_id: 1}",
        "pagerduty: hunter2",
        "webhook: {url: https://h.example, template: '\"hunter2\"'}",
    ] {
        assert!(!format!("{:?}", channel(text)).contains("hunter2"));
    }
}
