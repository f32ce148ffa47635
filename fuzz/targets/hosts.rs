//! Hosts that a caller chooses: the guard reads one as a browser does, and a pattern or a
//! `NO_PROXY` list matches it only by whole labels. The input is a URL and a list, a line each.

#![no_main]

use std::net::IpAddr;

use herdguard_config::HostPattern;
use herdguard_fuzz::parts;
use url::{Host, Url};

use self::net::{Origin, Site};

#[allow(dead_code)]
#[path = "../../crates/herdguard-proxy/src/net"]
mod net {
    mod origin;
    mod site;
    pub use self::origin::Origin;
    pub use self::site::Site;
}
#[path = "../../crates/herdguard-proxy/src/outbound/no_proxy.rs"]
mod no_proxy;

fn origin_of(url: &Url) -> Origin {
    let host = match url.host().unwrap() {
        Host::Domain(name) => name.strip_suffix('.').unwrap_or(name).to_owned(),
        Host::Ipv4(address) => address.to_string(),
        Host::Ipv6(address) => address.to_canonical().to_string(),
    };
    Origin { host, port: url.port_or_known_default().unwrap() }
}

fn check_name(name: &str, origin: &Origin) {
    let labels = |name: &str| name.split('.').map(str::to_owned).collect::<Vec<_>>();
    let (host, is_within) = (&origin.host, labels(&origin.host).ends_with(&labels(name)));
    assert_eq!(HostPattern::Below(name.into()).matches(host), is_within && name != host);
    let is_address = host.parse::<IpAddr>().is_ok();
    assert_eq!(no_proxy::covers(name, origin), name == host || (is_within && !is_address));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [url, list] = parts(text);
    let path = format!("/{url}");
    let Ok((site, length)) = Site::at_start_of(&path) else { return };
    let (origin, rest) = (&site.origin, &path[length..]);
    assert!(rest.is_empty() || rest.starts_with('/'), "{rest}");
    if let Ok(url) = Url::parse(url) {
        assert_eq!((&origin_of(&url), url.scheme() == "https"), (origin, site.is_secure));
    }

    // The host that is checked is the one that is called.
    let shown = site.to_string();
    assert_eq!(Site::at_start_of(&format!("/{shown}")), Ok((site.clone(), shown.len() + 1)));
    assert_eq!(Origin::of(&shown.parse().unwrap()).as_ref(), Some(origin));

    let endings = (0..origin.host.len()).map(|at| &origin.host[at..]);
    for name in endings.chain([list]) {
        if Origin::parse(name, 1).is_some_and(|it| it.host == name) {
            check_name(name, origin);
        }
    }
    let left = no_proxy::without(list, std::slice::from_ref(&origin.host));
    assert!(!no_proxy::covers(&left, origin), "{left} goes round the guard");
});
