//! Routes and base paths: no spelling of a path gets it another route, or takes it out of the
//! upstream's URL. The input is two patterns and a path, a line each.

#![no_main]

use std::collections::BTreeSet;

use herdguard_core::policy::{PathPattern, RoutePolicy, UpstreamPolicy};
use herdguard_core::{RouteId, base_length};
use herdguard_fuzz::{SECRET, parts};
use http::Method;
use http::uri::PathAndQuery;
use url::Url;

#[path = "../../crates/herdguard-proxy/src/settings/dots.rs"]
mod dots;

/// Whatever a server does to a path before it resolves the dots, the path stays under its base.
fn check_base(path: &str) {
    let is_path = path.parse::<PathAndQuery>().is_ok_and(|it| it.path() == path);
    if !is_path || dots::climbs_out(path) {
        return;
    }
    let steps: [fn(&str) -> String; 6] = [
        |path| path.split('/').flat_map(|it| it.split(';').next()).collect::<Vec<_>>().join("/"),
        |path| path.replace('\\', "/"),
        |path| path.replace("%2F", "/").replace("%2f", "/"),
        |path| path.replace("%5C", "/").replace("%5c", "/"),
        |path| path.split('/').filter(|it| !it.is_empty()).flat_map(|it| ["/", it]).collect(),
        // To `Url`, a backslash is otherwise a slash.
        |path| path.replace('\\', "_"),
    ];
    let mut readings = BTreeSet::from([path.to_owned()]);
    for step in steps {
        readings.extend(readings.iter().map(|it| step(it)).collect::<Vec<_>>());
    }
    for reading in readings {
        let url = Url::parse(&format!("http://a/{SECRET}{reading}/")).unwrap();
        assert!(url.path().starts_with(&format!("/{SECRET}/")), "{path} as {reading}");
    }
}

fn route_for(pattern: &str) -> impl Fn(&str) -> RouteId {
    let mut policy = UpstreamPolicy::default();
    policy.routes.push(RoutePolicy {
        id: RouteId::of("route"),
        name: "route".into(),
        path: PathPattern::new(pattern),
        methods: Vec::new(),
        cost: 1,
        calls: policy.calls.clone(),
        limits: policy.limits.clone(),
    });
    move |path| policy.route_for(&Method::GET, path)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [first, second, path] = parts(text).map(|part| format!("/{part}"));
    check_base(&first);
    let (wide, narrow) = (PathPattern::new(&first), PathPattern::new(&second));
    assert!(wide.covers(&wide) && wide.matches(&first));
    assert!(!(wide.covers(&narrow) && narrow.matches(&path)) || wide.matches(&path));

    let route = route_for(&first);
    let length = base_length(&first, &path);
    for spelling in [
        path.replace('/', "//"),
        path.replace('/', "/./"),
        path.replace('/', "/x/%2E%2e/"),
        path.replace('/', ";v=1/"),
        path.replace('x', "%78"),
        format!("{path}/"),
    ] {
        assert_eq!(route(&spelling), route(&path), "{spelling}");
        assert_eq!(base_length(&first, &spelling).is_some(), length.is_some(), "{spelling}");
    }

    if let Some(length) = length {
        let rest = &path[length..];
        assert!(rest.is_empty() || rest.starts_with('/'), "{rest}");
    }
    // The two matchers agree wherever there is no wildcard.
    if !first.contains(['*', '{']) {
        assert_eq!(length.is_some(), route(&path) == RouteId::of("route"));
    }
});
