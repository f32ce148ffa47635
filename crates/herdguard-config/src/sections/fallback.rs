//! `fallback`, and the order in which an upstream's fallbacks and their own are tried.

use std::collections::{BTreeMap, HashMap};

use herdguard_core::fallback::limits_same_labels;
use herdguard_core::policy::MAX_ATTEMPTS;
use herdguard_core::{Label, Labels};

use crate::address::name;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::boolean;
use crate::reader::{Fields, Reader};
use crate::spelling::nearest;
use crate::table::{Table, keys};
use crate::units::Invalid;
use crate::yaml::Node;
use crate::{Fallback, UpstreamConfig};

/// With the upstream itself, each can still have an attempt.
const MAX_FALLBACKS: usize = MAX_ATTEMPTS as usize - 1;

const MAX_MODELS: usize = 1000;
const MAX_MODEL_NAME: usize = 256;

pub(super) const SECTION: Section = Section {
    name: "fallback",
    place: "in `fallback`",
    example: "fallback: {to: courier-eu, same_credentials: true}",
    keys: &[&KEYS],
    types: &["object", "string", "number", "null"],
    required: &["to"],
    ..Section::MAPPING
};

const KEYS: Table<Fallback> = keys! {
    /// The name of another upstream
    "to": Shape::Text;
    /// Send the request as it came, with the caller's keys
    same_credentials: boolean(), default false;
    /// The fallback's own name for each model
    "models": Shape::Types(&["object", "null"]);
};

/// One item of a `fallback`, with the place of its name.
pub(super) struct Written<'n> {
    fallback: Fallback,
    at: &'n Node,
}

pub(super) fn read<'n>(reader: &mut Reader, upstream: &Fields<'n>) -> Vec<Written<'n>> {
    let Some(node) = upstream.section("fallback") else { return Vec::new() };
    if upstream.get("hosts").is_some() {
        let message = "`fallback` is for one API, and this upstream has `hosts`";
        let help = "give the host that needs a fallback an upstream of its own, with a `url`";
        reader.report_at(node, Fault::new("conflict", message).help(help));
        return Vec::new();
    }
    let mut all: Vec<Written> = Vec::new();
    for item in reader.items(node) {
        let Some(one) = read_one(reader, item) else { continue };
        if all.iter().any(|earlier| earlier.fallback.to == one.fallback.to) {
            reader.invalid(one.at, Invalid::new("is listed twice").help("remove one"));
        } else {
            all.push(one);
        }
    }
    all
}

fn read_one<'n>(reader: &mut Reader, node: &'n Node) -> Option<Written<'n>> {
    let (mut fallback, mut at) = (Fallback::default(), node);
    if node.written().is_none() {
        let fields = reader.mapping(node, &SECTION);
        KEYS.read(&mut fallback, reader, &fields);
        if let Some(models) = fields.section("models") {
            fallback.models = read_models(reader, models);
        }
        at = reader.require(node, &fields, "to", "courier-eu")?;
    }
    let as_name = |text: &str| match text.contains("://") {
        true => Err(Invalid::new("is a URL, and not the name of an upstream")
            .help("add an upstream with that `url`, and give its name here")),
        false => name(text),
    };
    fallback.to = reader.value(at, as_name)?;
    Some(Written { fallback, at })
}

fn read_models(reader: &mut Reader, node: &Node) -> BTreeMap<String, String> {
    let model = |text: &str| {
        let is_name = text.len() <= MAX_MODEL_NAME
            && !text.contains(char::is_control)
            && text.contains(char::is_alphanumeric);
        is_name.then(|| text.to_owned()).ok_or_else(|| Invalid::new("is not the name of a model"))
    };
    let entries = reader.entries(node, "models: {gpt-4o: my-deployment}");
    if entries.len() > MAX_MODELS {
        let message = format!("`models` holds at most {MAX_MODELS} names");
        reader.report_at(node, Fault::new("too-large", message));
        return BTreeMap::new();
    }
    let pairs = entries.into_iter();
    pairs
        .filter_map(|it| reader.value(&it.key, model).zip(reader.value(&it.value, model)))
        .collect()
}

/// Gives each upstream all the fallbacks that it leads to. `written` is in the order of `upstreams`,
/// and `declared` also has the names of those that were left out for a mistake.
pub(super) fn resolve(
    reader: &mut Reader,
    upstreams: &mut [UpstreamConfig],
    written: &[Vec<Written>],
    declared: &[String],
) {
    if written.iter().all(Vec::is_empty) {
        return;
    }
    let graph = Graph(upstreams.iter().zip(written).map(|it| (it.0.name.as_str(), it)).collect());
    let mut orders = Vec::new();
    for (upstream, own) in upstreams.iter().zip(written) {
        for one in own {
            graph.check(reader, upstream, one, declared);
        }
        let (mut path, mut order) = (vec![upstream.name.as_str()], Vec::new());
        if let Err(mistake) = graph.follow(&mut path, None, &mut order) {
            let (at, fault) = *mistake;
            reader.report_at(at, fault);
        }
        if let Some(first) = own.first() {
            graph.warn_of_labels(reader, upstream, &order, first.at);
        }
        orders.push(order);
    }
    for (upstream, order) in upstreams.iter_mut().zip(orders) {
        upstream.fallbacks = order;
    }
}

struct Graph<'a>(HashMap<&'a str, (&'a UpstreamConfig, &'a Vec<Written<'a>>)>);

impl<'a> Graph<'a> {
    fn check(
        &self,
        reader: &mut Reader,
        from: &UpstreamConfig,
        one: &Written,
        declared: &[String],
    ) {
        let Written { fallback: Fallback { to, same_credentials, .. }, at } = one;
        let Some((target, _)) = self.0.get(to.as_str()) else {
            if !declared.contains(to) {
                let others = declared.iter().map(String::as_str).filter(|it| *it != from.name);
                let help = match nearest(to, others) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "add it under `upstreams`".to_owned(),
                };
                reader.invalid(at, Invalid::new("is not an upstream").help(help));
            }
            return;
        };
        if target.hosts.is_some() {
            let invalid = Invalid::new("has `hosts`, and so no URL to send a call to");
            reader.invalid(at, invalid.help("name an upstream that has a `url`"));
        } else if *same_credentials && !from.headers.is_empty() && target.headers.is_empty() {
            let message = format!(
                "`same_credentials` passes on the caller's keys, and not the `headers` of `{}`; \
                 give `{to}` `headers` of its own",
                from.name
            );
            reader.warn(at, "fallback-without-key", message);
        }
    }

    /// Adds the fallbacks of the last upstream of `path`, each followed by its own. `way` leads
    /// there from the first.
    fn follow(
        &self,
        path: &mut Vec<&'a str>,
        way: Option<&Fallback>,
        order: &mut Vec<Fallback>,
    ) -> Result<(), Box<(&'a Node, Fault)>> {
        let Some(&(_, own)) = path.last().and_then(|name| self.0.get(name)) else { return Ok(()) };
        for Written { fallback, at } in own {
            let to = fallback.to.as_str();
            if let Some(start) = path.iter().position(|name| *name == to) {
                return Err(self.cycle(&path[start..], at).into());
            }
            // What the first upstream says of a fallback wins over what another says of it.
            let first = path.first().and_then(|name| self.0.get(name)).filter(|_| way.is_some());
            let is_listed = first.is_some_and(|(_, own)| own.iter().any(|it| it.fallback.to == to));
            if is_listed || order.iter().any(|earlier| earlier.to == to) {
                continue;
            }
            if order.len() == MAX_FALLBACKS {
                let message = format!("`{}` leads to more than {MAX_FALLBACKS} fallbacks", path[0]);
                let help = "a fallback's own fallbacks count too; remove some";
                return Err((*at, Fault::new("too-large", message).help(help)).into());
            }
            let way = way.map_or_else(|| fallback.clone(), |way| way.then(fallback));
            order.push(way.clone());
            path.push(to);
            self.follow(path, Some(&way), order)?;
            path.pop();
        }
        Ok(())
    }

    /// It reads the same from whichever upstream it is found, and so is reported once.
    fn cycle(&self, members: &[&str], found_at: &'a Node) -> (&'a Node, Fault) {
        let mut names = members.to_vec();
        names.rotate_left((0..members.len()).min_by_key(|&at| members[at]).unwrap_or(0));
        let closing = names.last().and_then(|last| {
            self.0.get(last)?.1.iter().find(|it| Some(&it.fallback.to.as_str()) == names.first())
        });
        names.extend_from_within(..1);
        let message = format!("the fallbacks form a cycle: {}", names.join(" → "));
        let fault = Fault::new("fallback-cycle", message).help("remove one of these fallbacks");
        (closing.map_or(found_at, |it| it.at), fault)
    }

    fn warn_of_labels(
        &self,
        reader: &mut Reader,
        from: &UpstreamConfig,
        order: &[Fallback],
        at: &Node,
    ) {
        let any = Label::of("any");
        let labels = Labels { tenant: any, job: any, ..Labels::default() };
        let mut targets = order.iter().filter_map(|it| Some(self.0.get(it.to.as_str())?.0));
        if let Some(open) =
            targets.find(|it| !limits_same_labels(&from.policy, &it.policy, &labels))
        {
            let message = format!(
                "`{0}` lacks limits that `{1}` has in `each`, so a call under those will \
                 not fall back to it; give `{0}` the same `each`",
                open.name, from.name
            );
            reader.warn(at, "fallback-without-each", message);
        }
    }
}
