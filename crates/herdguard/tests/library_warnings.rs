//! The library says which of the proxy's settings it leaves unused.
#![cfg(test)]

use herdguard::Config;

#[tokio::test]
async fn a_cache_and_a_fallback_each_get_a_warning() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _logging = tracing::subscriber::set_default(subscriber);
    let yaml = "upstreams: {a: {url: 'https://a.example', cache: on, fallback: b}, b: 'https://b.example'}";
    Config::from_yaml(yaml).unwrap().start().await.unwrap().shutdown().await;
    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(log.contains("a: only a proxy has a `cache`"), "{log}");
    assert!(log.contains("a: only a proxy sends calls to a `fallback`"), "{log}");
}
