//! Deciding where a request goes: by its path, by its port, or by the host that it names.

use http::header::{HOST, USER_AGENT};
use http::uri::Authority;
use http::{Method, Version, request};

use super::Entry;
use super::answer::OwnAnswer;
use super::identify::{Door, KeyHeaders};
use crate::message::AddedHeaders;
use crate::net::listener::own_addresses;
use crate::net::{Origin, Site};
use crate::settings::{Port, Settings, Target};

pub enum Destination<'a> {
    Upstream(Route<'a>),
    Connect,
    Unguarded(Origin),
}

pub struct Route<'a> {
    pub target: &'a Target,
    pub addressed: Addressed,
    /// The upstream's `headers`, if the request is under the URL that they are for.
    pub added: Option<&'a AddedHeaders>,
    /// `None` if the request goes to the upstream's own URL.
    pub chosen: Option<Box<ChosenHost<'a>>>,
}

/// A host that the caller chose, and that a pattern allows.
pub struct ChosenHost<'a> {
    pub site: Site,
    /// The upstream whose `allow_networks` and TLS settings the connection has. Another may match
    /// the host better, and then that one's limits apply.
    pub pattern: &'a Target,
}

/// How the caller named the upstream.
#[derive(Clone, Copy)]
pub enum Addressed {
    /// With so many bytes of the path, which stand for the upstream's URL.
    ByPrefix(usize),
    /// By its own host, so the path is already the upstream's and URLs need no rewriting.
    ByHost,
    /// With so many bytes of the path, which end in a scheme and a host.
    AsUrl(usize),
    /// It is the fallback of one that was named by its host, and whose URL has so many bytes of the path.
    ByOthersHost(usize),
}

/// A [`Route`] that borrows nothing, for a task of its own.
pub struct OwnedRoute {
    target: String,
    addressed: Addressed,
    has_added: bool,
    /// With the name of its pattern's upstream.
    chosen: Option<(Site, String)>,
}

impl Route<'_> {
    /// The host, if it is not the upstream's own.
    pub fn other_host(&self) -> Option<String> {
        self.chosen.as_ref().filter(|_| self.target.has_hosts()).map(|it| it.site.authority())
    }

    pub fn to_owned(&self) -> OwnedRoute {
        let name = |target: &Target| target.guard().name().to_owned();
        OwnedRoute {
            target: name(self.target),
            addressed: self.addressed,
            has_added: self.added.is_some(),
            chosen: self.chosen.as_ref().map(|it| (it.site.clone(), name(it.pattern))),
        }
    }
}

impl OwnedRoute {
    /// `settings` are those that it was found in.
    pub fn within(self, settings: &Settings) -> Option<Route<'_>> {
        let target = settings.target(&self.target)?;
        let chosen = match self.chosen {
            Some((site, name)) => {
                Some(ChosenHost { site, pattern: settings.target(&name)? }.into())
            }
            None => None,
        };
        let added = target.added.as_ref().filter(|_| self.has_added);
        Some(Route { target, addressed: self.addressed, added, chosen })
    }
}

type Found<'a> = Result<Destination<'a>, OwnAnswer<'a>>;

pub fn key_headers<'a>(found: &Found<'a>) -> KeyHeaders<'a> {
    match found {
        Ok(Destination::Upstream(Route { added: Some(added), .. })) => KeyHeaders::Replaced(added),
        Ok(Destination::Upstream(_) | Destination::Unguarded(_)) => KeyHeaders::PassedOn,
        Ok(Destination::Connect) | Err(_) => KeyHeaders::Unused,
    }
}

/// An error may list the upstreams, so it is only for a caller that then passes the access check.
pub fn find<'a, 'r>(
    settings: &'a Settings,
    entry: &'r Entry,
    head: &'r request::Parts,
) -> (Door<'r>, Found<'a>) {
    let port = match entry {
        Entry::Tunnel(site, pass) => {
            return (Door::Tunnel(pass), within_tunnel(settings, site, head));
        }
        Entry::Listener(port) => *port,
    };
    // In HTTP/2 every request has an authority, so that does not mark one meant for a proxy.
    let has_host = head.uri.host().is_some();
    if head.method == Method::CONNECT || (has_host && head.version != Version::HTTP_2) {
        return (Door::Proxy, as_proxy(settings, port, head));
    }
    let (caller, found) = match port {
        // Here the whole path is the API's, and may start with `/@`, as an npm registry's do.
        Port::Own(port) => {
            ("", by_name(settings, settings.name_on(port).unwrap_or_default(), 0, head))
        }
        Port::Shared => by_path(settings, head),
    };
    (
        Door::BaseUrl(caller),
        found.unwrap_or_else(|| Err(OwnAnswer::unknown_upstream(&settings.names))),
    )
}

/// The tunnel's host decides, as a `Host` header could name another upstream's.
fn within_tunnel<'a>(settings: &'a Settings, site: &Site, head: &request::Parts) -> Found<'a> {
    if head.method == Method::CONNECT {
        return Err(OwnAnswer::bad_request(None, "it is a CONNECT within a tunnel"));
    }
    let found =
        by_host(settings, &site.origin, head).or_else(|| by_pattern(settings, site.clone()));
    found.ok_or_else(|| OwnAnswer::unknown_host(&site.origin))
}

fn as_proxy<'a>(settings: &'a Settings, port: Port, head: &request::Parts) -> Found<'a> {
    match (port, Origin::of(&head.uri), head.uri.scheme_str()) {
        (Port::Own(_), ..) => {
            Err(OwnAnswer::bad_request(None, "an upstream's own port is not a forward proxy"))
        }
        _ if head.method == Method::CONNECT => Ok(Destination::Connect),
        (_, Some(origin), Some(scheme @ ("http" | "https"))) => {
            let meant = proxied_twice(&origin, head).unwrap_or(origin.clone());
            if let Some(found) = by_host(settings, &meant, head) {
                return Ok(found);
            }
            let Some(mut site) = site_of(settings, head, scheme == "https")? else {
                return Ok(Destination::Unguarded(meant));
            };
            site.origin.port = meant.port;
            let found =
                by_host(settings, &site.origin, head).or_else(|| by_pattern(settings, site));
            Ok(found.unwrap_or(Destination::Unguarded(meant)))
        }
        _ => Err(OwnAnswer::bad_request(None, "only http and https URLs can be proxied")),
    }
}

/// The host that a proxy's request names, in its one true spelling. If it is malformed, that
/// matters only where there is a pattern to match it against.
pub fn site_of(
    settings: &Settings,
    head: &request::Parts,
    is_secure: bool,
) -> Result<Option<Site>, OwnAnswer<'static>> {
    match Site::read(head.uri.authority().map_or("", Authority::as_str), is_secure) {
        Ok(site) => Ok(Some(site)),
        Err(_) if settings.patterns.all().next().is_none() => Ok(None),
        Err(problem) => Err(OwnAnswer::bad_request(None, problem)),
    }
}

fn first_segment(path: &str) -> &str {
    let path = path.strip_prefix('/').unwrap_or_default();
    let end = path.bytes().position(|byte| byte == b'/');
    end.and_then(|end| path.get(..end)).unwrap_or(path)
}

/// Also gives the caller's name, from a path such as `/@batch/courier`.
fn by_path<'a, 'r>(
    settings: &'a Settings,
    head: &'r request::Parts,
) -> (&'r str, Option<Found<'a>>) {
    let path = head.uri.path();
    let first = first_segment(path);
    let (caller, skipped) = match first.strip_prefix('@').or_else(|| first.strip_prefix("%40")) {
        Some(caller) => (caller, first.len() + 1),
        None => ("", 0),
    };
    let name = if skipped == 0 { first } else { first_segment(&path[skipped..]) };
    match by_name(settings, name, skipped + name.len() + 1, head) {
        Some(found) => (caller, Some(found)),
        None => ("", by_authority(settings, head)),
    }
}

/// A gRPC client cannot add a prefix, but it can set its authority.
fn by_authority<'a>(settings: &'a Settings, head: &request::Parts) -> Option<Found<'a>> {
    let origin = Origin::of(&head.uri)?;
    let secure = Origin { port: head.uri.port_u16().unwrap_or(443), ..origin.clone() };
    by_name(settings, head.uri.host()?, 0, head).or_else(|| {
        by_host(settings, &secure, head).or_else(|| by_host(settings, &origin, head)).map(Ok)
    })
}

fn by_name<'a>(
    settings: &'a Settings,
    name: &str,
    prefix: usize,
    head: &request::Parts,
) -> Option<Found<'a>> {
    let target = settings.target(name)?;
    if target.has_hosts() {
        return Some(by_url(settings, target, head.uri.path(), prefix));
    }
    let (addressed, added) = (Addressed::ByPrefix(prefix), target.added.as_ref());
    Some(Ok(Destination::Upstream(Route { target, addressed, added, chosen: None })))
}

/// For `/NAME/https://host/path`. Such a URL is often a customer's. If it leads to another
/// upstream's host it gets that upstream's limits, but never its keys or its private address.
fn by_url<'a>(settings: &'a Settings, pattern: &'a Target, path: &str, prefix: usize) -> Found<'a> {
    let (name, rest) = (pattern.guard().name(), path.get(prefix..).unwrap_or_default());
    let (site, length) =
        Site::at_start_of(rest).map_err(|problem| OwnAnswer::bad_request(Some(name), problem))?;
    let origin = &site.origin;
    if !settings.patterns.of(name).any(|pattern| pattern.matches(&origin.host)) {
        return Err(OwnAnswer::unmatched_host(name, origin));
    }
    let exact = settings.target_at(origin, rest.get(length..).unwrap_or_default());
    let target = exact.or_else(|| settings.target_matching(&origin.host)).unwrap_or(pattern);
    let (addressed, chosen) = (Addressed::AsUrl(prefix + length), ChosenHost { site, pattern });
    Ok(Destination::Upstream(Route { target, addressed, added: None, chosen: Some(chosen.into()) }))
}

fn by_pattern(settings: &Settings, site: Site) -> Option<Destination<'_>> {
    let target = settings.target_matching(&site.origin.host)?;
    let chosen = Some(Box::new(ChosenHost { site, pattern: target }));
    Some(Destination::Upstream(Route { target, addressed: Addressed::ByHost, added: None, chosen }))
}

fn by_host<'a>(
    settings: &'a Settings,
    origin: &Origin,
    head: &request::Parts,
) -> Option<Destination<'a>> {
    let target = settings.target_at(origin, head.uri.path())?;
    let added = target.added.as_ref().filter(|_| target.surely_holds(head.uri.path()));
    Some(Destination::Upstream(Route { target, addressed: Addressed::ByHost, added, chosen: None }))
}

/// Where a request was meant to go, if its URL has the proxy's port in place of its own.
///
/// axios up to 1.18.0 and Node's own agent both apply `HTTP_PROXY`. The second takes the port that
/// the first chose to connect to, and writes it into the URL. Only `Host` still has the right one.
fn proxied_twice(origin: &Origin, head: &request::Parts) -> Option<Origin> {
    let host = head.headers.get(HOST).filter(|_| head.uri.port().is_some())?.as_bytes();
    if head.uri.authority()?.as_str().as_bytes() == host {
        return None;
    }
    let host = Authority::try_from(host).ok()?;
    let default_port = if head.uri.scheme_str() == Some("https") { 443 } else { 80 };
    let meant = Origin::new(host.host(), host.port_u16().unwrap_or(default_port));
    // In a container, the port that the caller knows may not be one that the guard listens on.
    let is_axios =
        head.headers.get(USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"axios/"));
    let is_own_port = || own_addresses().iter().any(|address| address.port() == origin.port);
    (meant.host == origin.host && (is_axios || is_own_port())).then_some(meant)
}
