//! The guard as a forward proxy, and the proxy that it goes out through.

use herdguard_core::policy::Mode;
use url::Url;

use super::listeners::Listeners;
use crate::key::{Section, Shape};
use crate::kind::{boolean, choice};
use crate::reader::{Fields, Reader};
use crate::spelling::{Spelled, switch};
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;
use crate::{Forwarding, OutboundProxy, Protocol, UnknownHosts};

/// These are at the top level.
pub(super) const KEYS: Table<Forwarding> = keys! {
    /// Whether to see into a CONNECT to an https upstream, with a local CA
    intercept: boolean(), default false;
    /// What the forward proxy does with hosts that are not upstreams. If `defaults` or `--observe`
    /// sets observe mode, the default is `tunnel`.
    unknown_hosts: choice::<UnknownHosts>(), default "refuse";
    /// A proxy to go out through. `proxy: URL` is short for `proxy.url`.
    "proxy": Shape::Section(&PROXY);
};

pub(super) const PROXY: Section = Section {
    name: "proxy",
    place: "in `proxy`",
    example: "proxy: {url: \"http://proxy.corp:3128\", except: [.corp]}",
    keys: &[&PROXY_KEYS],
    ..Section::MAPPING_OR_VALUE
};

const PROXY_KEYS: Table<()> = keys! {
    /// An http:// proxy, with an optional login, or `off`
    "url": Shape::Types(&["string", "boolean"]);
    /// What to reach directly: names (with their subdomains) or addresses, each with an optional
    /// port; networks; or `*`
    "except": Shape::List;
};

impl Spelled for UnknownHosts {
    const ALL: &'static [Self] = &[Self::Refuse, Self::Tunnel];

    fn spelling(self) -> &'static str {
        match self {
            Self::Refuse => "refuse",
            Self::Tunnel => "tunnel",
        }
    }
}

impl Spelled for Protocol {
    const ALL: &'static [Self] = &[Self::Auto, Self::Http1, Self::Http2];

    fn spelling(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Http1 => "http1",
            Self::Http2 => "http2",
        }
    }
}

pub(super) fn read(
    reader: &mut Reader,
    root: &Fields,
    listeners: &Listeners,
    mode: Mode,
) -> Forwarding {
    let mut forwarding = Forwarding::default();
    KEYS.set_defaults(&mut forwarding, reader);
    if mode == Mode::Observe {
        forwarding.unknown_hosts = UnknownHosts::Tunnel;
    }
    KEYS.read(&mut forwarding, reader, root);
    forwarding.proxy = root.section("proxy").and_then(|node| proxy(reader, node, listeners));
    forwarding
}

fn proxy(reader: &mut Reader, node: &Node, listeners: &Listeners) -> Option<OutboundProxy> {
    let (at, except) = if node.written().is_some() {
        (node, None)
    } else {
        let fields = reader.mapping(node, &PROXY);
        (reader.require(node, &fields, "url", "http://proxy.corp:3128")?, fields.section("except"))
    };
    let except = except.map(|list| reader.values(list, exception));
    let url = reader.value(at, |text| match switch(text) {
        Ok(false) => Ok(None),
        _ => proxy_url(text).map(Some),
    })??;
    listeners.check_target(reader, at, &url);
    Some(OutboundProxy { url, except: except.unwrap_or_default().join(",") })
}

fn exception(text: &str) -> Result<String, Invalid> {
    if text.contains("://") || text.contains('@') {
        return Err(Invalid::new("is not a host").help("write it like `.corp` or `10.0.0.0/8`"));
    }
    Ok(text.to_owned())
}

/// As in `HTTPS_PROXY`, the scheme may be left out.
pub fn proxy_url(text: &str) -> Result<Url, Invalid> {
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    url.ok().filter(|url: &Url| url.scheme() == "http" && url.has_host()).ok_or_else(|| {
        Invalid::new("is not the URL of an HTTP proxy")
            .help("write it like `http://user:password@proxy.corp:3128`")
    })
}
