//! `hosts` and `allow_networks`, and what cannot go with them.

use std::collections::HashMap;
use std::net::IpAddr;

use herdguard_core::policy::Profile;
use ipnet::IpNet;
use url::{Host, Url};

use crate::address::host_name;
use crate::fault::Fault;
use crate::reader::{Fields, Reader};
use crate::units::Invalid;
use crate::yaml::Node;
use crate::{HostPattern, Hosts, TlsConfig};

/// The upstream that has each pattern.
#[derive(Default)]
pub(super) struct Claimed(HashMap<String, String>);

/// `None` if the upstream has no `hosts`, or once a mistake in them is reported.
pub(super) fn read(
    reader: &mut Reader,
    upstream: &str,
    fields: &Fields,
    claimed: &mut Claimed,
) -> Option<Hosts> {
    let networks = fields.section("allow_networks");
    let Some(node) = fields.get("hosts") else {
        let message = "`allow_networks` is only for an upstream with `hosts`";
        conflict(reader, networks, message, "remove it: a `url` may be at any address");
        return None;
    };
    let unclaimed = |text: &str| {
        let pattern = pattern(text)?;
        match claimed.0.get(&pattern.to_string()) {
            Some(other) => Err(Invalid::new(format!("is also in the `hosts` of `{other}`"))
                .help("keep it in one upstream, so that a call has one set of limits")),
            None => Ok(pattern),
        }
    };
    let patterns = reader.some_values(node, "for every host, write `[\"*\"]`", unclaimed);
    claimed.0.extend(patterns.iter().map(|pattern| (pattern.to_string(), upstream.to_owned())));
    let allow_networks = networks.map(|node| reader.values(node, network)).unwrap_or_default();

    let message = "`headers` would go to whoever owns a host that matches `hosts`";
    let help = "give a host that needs a key an upstream of its own, with a `url`";
    conflict(reader, fields.section("headers"), message, help);
    let message = "a port of its own would not say which of the `hosts` a call is for";
    let help = "remove `listen`, and call `/NAME/https://host/path` or use the forward proxy";
    conflict(reader, fields.get("listen"), message, help);
    (!patterns.is_empty()).then_some(Hosts { patterns, allow_networks })
}

fn conflict(reader: &mut Reader, node: Option<&Node>, message: &str, help: &str) {
    if let Some(node) = node {
        reader.report_at(node, Fault::new("conflict", message).help(help));
    }
}

/// No name under `.invalid` resolves (RFC 6761), so it cannot be called by mistake.
pub(super) fn stand_in_url() -> Option<Url> {
    Url::parse("https://hosts.invalid").ok()
}

/// The profile that all of the patterns have.
pub(super) fn profile(hosts: &Hosts) -> Profile {
    let mut all = hosts.patterns.iter().map(|pattern| Profile::of_host(&pattern.to_string()));
    all.next().filter(|first| all.all(|other| other == *first)).unwrap_or(Profile::NONE)
}

/// `*` must not present the guard's certificate to any host that asks for one. One in `defaults`
/// is just for the upstreams that can use it.
pub(super) fn withhold_certificate(
    reader: &mut Reader,
    hosts: &Hosts,
    tls: &mut TlsConfig,
    own: Option<&Node>,
) {
    if hosts.patterns.contains(&HostPattern::Any) && tls.client.take().is_some() {
        let node = own.and_then(|own| own.get("cert_file").or(own.get("key_file")));
        let message = "with `*` in `hosts`, any host could ask for this client certificate";
        conflict(reader, node, message, "give the hosts that need it an upstream of their own");
    }
}

/// Refuses a `quota.usage` that has a `url`.
pub(super) fn allows_usage(reader: &mut Reader, usage: &Node) -> bool {
    let url = usage.get("url");
    let message = "`usage.url` is for one API, and this upstream has `hosts`";
    conflict(reader, url, message, "remove it, or give that API an upstream with a `url`");
    url.is_none()
}

pub(super) fn pattern(text: &str) -> Result<HostPattern, Invalid> {
    let name = |text| host_name(text).ok().filter(|name| !name.split('.').any(str::is_empty));
    let pattern = match (text.strip_prefix("*."), Host::parse(text)) {
        _ if text == "*" => Some(HostPattern::Any),
        (Some(rest), _) => name(rest).map(HostPattern::Below),
        (_, Ok(Host::Ipv6(address))) => Some(HostPattern::Exact(address.to_string())),
        _ => (text.parse::<IpAddr>().ok().map(|address| address.to_string()))
            .or_else(|| name(text))
            .map(HostPattern::Exact),
    };
    pattern.ok_or_else(|| {
        Invalid::new("is not a host or a pattern").help(
            "write `hooks.example.com`, `\"*.example.com\"` or `\"*\"`, with no scheme, port or path",
        )
    })
}

fn network(text: &str) -> Result<IpNet, Invalid> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network.map_err(|_| {
        Invalid::new("is not a network or an address")
            .help("write it like `10.0.0.0/8`, `fd00::/8` or `127.0.0.1`")
    })?;
    if network != network.trunc() {
        return Err(Invalid::new("is ambiguous: it is one address inside a network")
            .help("write the address alone, or the network's first address with its length")
            .tailored(format!("write `{}` or `{}`", network.addr(), network.trunc())));
    }
    Ok(network)
}
