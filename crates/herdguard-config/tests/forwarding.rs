//! The settings of the forward proxy, the outbound proxy, HTTP/2 and gRPC.
#![cfg(test)]

use herdguard_config::{
    self as config, Config, ConfigError, Forwarding, Overrides, Protocol, UnknownHosts,
};

fn parse(top: &str) -> Result<Config, ConfigError> {
    let text = format!("upstreams: {{a: https://a.example}}\n{top}");
    config::parse("test.yaml", &text, &Overrides::default(), &|_| None).map(|it| it.config)
}

#[test]
fn nothing_is_intercepted_or_tunnelled_unless_asked_for() {
    let Forwarding { intercept, unknown_hosts, proxy, .. } = parse("").unwrap().forwarding;
    assert_eq!((intercept, unknown_hosts, proxy), (false, UnknownHosts::Refuse, None));
    let asked = parse("intercept: true\nunknown_hosts: tunnel").unwrap().forwarding;
    assert_eq!((asked.intercept, asked.unknown_hosts), (true, UnknownHosts::Tunnel));
}

#[test]
fn the_proxy_is_a_url_or_a_mapping_and_serves_alerts_too() {
    let config =
        parse("proxy: {url: 'me:hunter2@proxy.corp:3128', except: [.corp, '::1']}").unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
    assert_eq!(config.alerts.proxy, config.forwarding.proxy);
    let proxy = config.forwarding.proxy.unwrap();
    assert_eq!((&*proxy.display_url(), &*proxy.except), ("http://proxy.corp:3128", ".corp,::1"));
    assert!(parse("proxy: http://proxy.corp").unwrap().forwarding.proxy.is_some());
}

#[test]
fn an_unset_variable_can_default_to_off() {
    for off in ["proxy: off", "proxy: ${HTTPS_PROXY:-off}", "proxy: {url: '${HTTPS_PROXY:-off}'}"] {
        assert_eq!(parse(off).unwrap().forwarding.proxy, None, "{off}");
    }
}

#[test]
fn the_protocol_and_grpc_codes_are_inherited() {
    let config =
        parse("defaults: {protocol: http2, retry: {grpc_codes: [RESOURCE_EXHAUSTED, 10]}}");
    let upstream = &config.unwrap().upstreams[0];
    assert_eq!(upstream.protocol, Protocol::Http2);
    assert_eq!(upstream.policy.calls.retry.grpc_codes, [8, 10]);
}

#[test]
fn a_mistake_is_explained_without_the_proxys_password() {
    for (top, words) in [
        ("unknown_hosts: tunel", "did you mean `tunnel`?"),
        ("proxy: socks5://me:hunter2@proxy.corp", "HTTP proxy"),
        ("proxy: me:hunter2@proxy.corp:port", "HTTP proxy"),
        ("proxy: http://me:hunter2@localhost:7480", "the guard itself"),
        ("proxy: {except: [.corp]}", "url"),
        ("proxy: {url: proxy.corp, except: ['http://a.corp']}", "not a host"),
        ("defaults: {protocol: http3}", "http"),
        ("defaults: {retry: {grpc_codes: [unavailble]}}", "did you mean `unavailable`?"),
        ("defaults: {retry: {grpc_codes: [17]}}", "16"),
    ] {
        let error = parse(top).expect_err(top);
        assert!(error.mistakes()[0].summary().contains(words), "{top}\n{error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{top}\n{error}");
    }
}
