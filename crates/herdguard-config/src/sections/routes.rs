//! `routes`.

use herdguard_core::policy::{PathPattern, Quota, RouteId, RoutePolicy};
use http::Method;

use super::copy_budget::CopyBudget;
use super::layer::{Layer, POLICY_KEYS};
use super::metering::MeterSettings;
use super::{quota, usage};
use crate::address::name;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::reader::Reader;
use crate::spelling::{listed, nearest};
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;

pub(super) const SECTION: Section = Section {
    name: "route",
    place: "in a route",
    example: "routes: [{name: reserve, path: /v1/slots}]",
    keys: &[&KEYS, &POLICY_KEYS],
    required: &["name", "path"],
    ..Section::MAPPING
};

const KEYS: Table<()> = keys! {
    /// A name that is unique within the upstream, of at most 64 ASCII letters, digits, `-`, `_` and
    /// `.`
    "name": Shape::Text;
    /// A prefix of the path after the upstream's name. It matches whole segments, in their letter
    /// case. `*` or `{name}` stands for one segment.
    "path": Shape::Text;
    /// The methods that match, such as `[GET, HEAD]`. By default all do.
    "methods": Shape::List;
    /// The quota units that one attempt spends, from 0 up to what the tightest quota lets through
    "cost": Shape::Number, default 1;
};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// Any token is a valid method, but a misspelt one would make a route that matches nothing.
const RARE_METHODS: [&str; 14] = [
    "TRACE",
    "QUERY",
    "PURGE",
    "SEARCH",
    "REPORT",
    "MERGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "MKCALENDAR",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
];

pub(super) fn read<'n>(
    reader: &mut Reader,
    node: &'n Node,
    upstream: &Layer<'n>,
    quotas: &[Quota],
    budget: &mut CopyBudget,
) -> Vec<(RoutePolicy, MeterSettings<'n>)> {
    let (mut routes, mut settings) = (Vec::new(), Vec::new());
    for item in reader.items(node) {
        if !budget.covers(reader, upstream.bytes()) {
            break;
        }
        let Some((route, metering)) = route(reader, item, upstream, quotas, &routes) else {
            continue;
        };
        if let Some(earlier) = shadow(&route, &routes) {
            let message = format!(
                "no call reaches route `{}`, as `{}` matches first; move it above that route",
                route.name, earlier.name
            );
            reader.warn(item, "shadowed-route", message);
        }
        routes.push(route);
        settings.push(metering);
    }
    routes.into_iter().zip(settings).collect()
}

fn route<'n>(
    reader: &mut Reader,
    node: &'n Node,
    upstream: &Layer<'n>,
    quotas: &[Quota],
    earlier: &[RoutePolicy],
) -> Option<(RoutePolicy, MeterSettings<'n>)> {
    let fields = reader.mapping(node, &SECTION);
    let unused_name = |text: &str| {
        if earlier.iter().any(|route| route.name == text) {
            return Err(Invalid::new("is the name of an earlier route"));
        }
        name(text)
    };
    let name = reader.require(node, &fields, "name", "reserve");
    let name = name.and_then(|node| reader.value(node, unused_name));
    let path = reader.require(node, &fields, "path", "/v1/slots");
    let path = path.and_then(|node| reader.value(node, pattern));
    let methods = fields.get("methods");
    let methods =
        methods.map(|node| reader.some_values(node, "for every method, leave it out", method));

    let mut layer = upstream.clone();
    layer.apply(reader, &fields);
    usage::refuse(reader, layer.quotas.take_usage());
    let metering = layer.metering.clone();
    let (calls, limits) = layer.finish(reader);
    let cost = fields.get("cost").and_then(|node| cost(reader, node, quotas, &limits.quotas));
    let methods = methods.unwrap_or_default();
    let name = name?;
    let route = RoutePolicy {
        id: RouteId::of(&name),
        name,
        path: path?,
        methods,
        cost: cost.unwrap_or(1),
        calls: calls.into(),
        limits,
    };
    Some((route, metering))
}

fn cost(reader: &mut Reader, node: &Node, upstream: &[Quota], own: &[Quota]) -> Option<u64> {
    let cost = reader.value(node, quota::units)?;
    let ceilings = upstream.iter().chain(own).filter_map(|each| Some((each.ceiling()?, each.per)));
    if let Some((ceiling, per)) =
        ceilings.min_by_key(|&(ceiling, _)| ceiling).filter(|at| cost > at.0)
    {
        let message = format!(
            "`cost` is above the {ceiling} units that the quota allows each {}, so no call could leave",
            per.name()
        );
        reader
            .report_at(node, Fault::new("conflict", message).help("lower it, or raise the limit"));
    }
    Some(cost)
}

/// The first of the earlier routes that, between them, take every call that `route` matches.
fn shadow<'r>(route: &RoutePolicy, earlier: &'r [RoutePolicy]) -> Option<&'r RoutePolicy> {
    let first_match = |method: Option<&Method>| {
        earlier.iter().find(|other| {
            (other.methods.is_empty() || method.is_some_and(|each| other.methods.contains(each)))
                && other.path.covers(&route.path)
        })
    };
    let first = first_match(route.methods.first())?;
    route.methods.iter().all(|method| first_match(Some(method)).is_some()).then_some(first)
}

/// Refuses the patterns of other routers, which would be taken literally and match nothing.
fn pattern(text: &str) -> Result<PathPattern, Invalid> {
    if !text.starts_with('/') {
        return Err(Invalid::new("does not start with `/`")
            .help("write the path as callers do after the upstream's name, such as `/v1/slots`"));
    }
    if text.contains(|c: char| "?#".contains(c) || c.is_whitespace() || c.is_control()) {
        return Err(Invalid::new("has a query, a fragment or a space")
            .help("a route matches on the path alone"));
    }
    for segment in text.split('/') {
        let inner = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        let partial = segment != "*" && inner.unwrap_or(segment).contains(['*', '{', '}']);
        if partial || segment.starts_with([':', '<']) {
            return Err(Invalid::new("has a wildcard of a kind that is not supported").help(
                "write `*` or `{name}` for one whole segment; a path already matches all below it",
            ));
        }
        if segment == "." || segment == ".." {
            return Err(Invalid::new("has a `.` or `..` segment"));
        }
    }
    Ok(PathPattern::new(text))
}

fn method(text: &str) -> Result<Method, Invalid> {
    let known = || METHODS.into_iter().chain(RARE_METHODS);
    let found = known().find(|method| method.eq_ignore_ascii_case(text));
    found.and_then(|method| method.parse().ok()).ok_or_else(|| {
        Invalid::new("is not a known method").help(match nearest(text, known()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("write a list such as `[{}]`", listed(METHODS.into_iter())),
        })
    })
}
