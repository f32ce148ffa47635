//! Routes and base paths: no spelling of a path gets it another route. The input is two patterns
//! and a path, a line each.

#![no_main]

use herdguard_core::policy::{PathPattern, RoutePolicy, UpstreamPolicy};
use herdguard_core::{RouteId, base_length};
use herdguard_fuzz::parts;
use http::Method;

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
