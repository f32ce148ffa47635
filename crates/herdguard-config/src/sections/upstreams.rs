//! `upstreams`, the `defaults` beneath them and the `--upstream` flags above them.

use std::collections::HashSet;
use std::time::Duration;

use herdguard_core::detect::Thresholds;
use herdguard_core::policy::UpstreamPolicy;
use herdguard_core::redact;
use herdguard_meter::{ModelPrice, PriceTable, Prices};
use http::HeaderName;
use url::Url;

use super::alike::Alike;
use super::copy_budget::CopyBudget;
use super::headers::kept_header;
use super::layer::{Layer, POLICY_KEYS};
use super::listeners::Listeners;
use super::spend::Written;
use super::tls::{self, Tls};
use super::{SUGGESTED, alert_rules, caps, prices, routes, usage};
use crate::address::{name, upstream_url};
use crate::fault::Fault;
use crate::key::{Section, Shape, where_valid};
use crate::kind::{choice, duration, list};
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::table::{Table, keys};
use crate::units::{Invalid, positive_duration};
use crate::yaml::{Entry, Node, Value};
use crate::{Protocol, UpstreamConfig};

pub(super) const SECTION: Section = Section {
    name: "upstream",
    place: "in an upstream",
    example: "courier: {url: https://api.courier.example}",
    keys: &[&KEYS, &CONNECTION_KEYS, &POLICY_KEYS],
    types: &["object", "string"],
    ..Section::MAPPING
};

const KEYS: Table<()> = keys! {
    /// An http or https URL, with an optional path
    "url": Shape::Text;
    /// An address of its own, on which paths have no prefix
    "listen": Shape::Text;
    /// A call takes the first route that matches it
    "routes": Shape::Sections(&routes::SECTION);
    /// Thresholds of its own
    "alerts": Shape::Section(&alert_rules::IN_UPSTREAM);
};

pub(super) const DEFAULTS: Section = Section {
    name: "defaults",
    place: "in `defaults`",
    example: "defaults: {rate: 60/s}",
    keys: &[&CONNECTION_KEYS, &POLICY_KEYS],
    ..Section::MAPPING
};

const CONNECTION_KEYS: Table<Connection> = keys! {
    /// Certificates for connections to the upstream
    "tls": Shape::Section(&tls::SECTION);
    /// A connection this old is not used again
    connection_max_age: duration(positive_duration), default "60s";
    /// The version of HTTP in which calls go out
    protocol: choice::<Protocol>(), default "auto";
    /// Headers to let through that the guard would drop
    keep_headers: list(kept_header, |name| Shown::text(name), None), default [];
    /// Prices for a million tokens, over the built-in ones; `default` is for models with none
    "model_prices": Shape::Named(&prices::SECTION);
};

/// What an upstream inherits from `defaults`.
#[derive(Clone)]
struct Settings<'n> {
    layer: Layer<'n>,
    tls: Tls<'n>,
    connection: Connection,
    model_prices: Vec<(String, ModelPrice)>,
}

#[derive(Clone, Default)]
struct Connection {
    connection_max_age: Duration,
    protocol: Protocol,
    keep_headers: Vec<HeaderName>,
}

impl<'n> Settings<'n> {
    fn built_in(reader: &mut Reader, totals: Vec<Written<'n>>) -> Self {
        let mut connection = Connection::default();
        CONNECTION_KEYS.set_defaults(&mut connection, reader);
        Self {
            layer: Layer::built_in(totals),
            tls: Tls::default(),
            connection,
            model_prices: Vec::new(),
        }
    }

    fn apply(&mut self, reader: &mut Reader, fields: &Fields<'n>) {
        self.layer.apply(reader, fields);
        if let Some(node) = fields.section("tls") {
            self.tls.apply(reader, node);
        }
        CONNECTION_KEYS.read(&mut self.connection, reader, fields);
        if let Some(node) = fields.section("model_prices") {
            prices::apply(&mut self.model_prices, reader, node);
        }
    }

    /// The size of the lists that a copy holds.
    fn bytes(&self) -> usize {
        let names: usize = self.model_prices.iter().map(|(name, _)| name.len()).sum();
        self.layer.bytes() + size_of_val(self.model_prices.as_slice()) + names
    }
}

/// An upstream as the file, a flag or both give it.
struct Declared<'n> {
    name: String,
    url: Option<&'n Node>,
    fields: Fields<'n>,
}

impl<'n> Declared<'n> {
    fn by_flag((name, url): &'n (String, Node)) -> Self {
        Self { name: name.clone(), url: Some(url), fields: Fields::default() }
    }
}

/// What the top level and the command line give to the upstreams.
pub(super) struct Above<'a> {
    pub rules: &'a Thresholds,
    pub totals: Vec<Written<'a>>,
    pub price_table: &'a PriceTable,
    /// Each `--upstream`.
    pub flags: &'a [String],
    /// Each becomes an upstream, unless there is one at its host.
    pub implied: Vec<(String, Url)>,
}

pub(super) fn read(
    reader: &mut Reader,
    root: &Fields,
    Above { rules, totals, price_table, flags, implied }: Above,
    listeners: &mut Listeners,
) -> Vec<UpstreamConfig> {
    let mut defaults = Settings::built_in(reader, totals);
    if let Some(node) = root.section("defaults") {
        let fields = reader.mapping(node, &DEFAULTS);
        defaults.apply(reader, &fields);
        usage::refuse(reader, defaults.layer.quotas.take_usage());
    }

    let faults = reader.faults();
    let flags = read_flags(reader, flags);
    let mut declared = declare(reader, root.section("upstreams"), &flags);
    let implied = lacking(reader, &declared, implied);
    declared.extend(implied.iter().map(Declared::by_flag));
    if declared.is_empty() && reader.faults() == faults && !root.is_flawed() {
        reader.report(Fault::new("no-upstream", "there is no upstream to guard").help(
            "run `herdguard serve --upstream courier=https://api.courier.example`, or put \
             `upstreams: {courier: https://api.courier.example}` in herdguard.yaml",
        ));
    }

    // Every listener must be known before any URL is compared with them.
    let mut listen = |each: &Declared| {
        let owner = format!("the `listen` of `{}`", redact::setting(&each.name));
        listeners.add(reader, &owner, each.fields.get("listen")?)
    };
    let addresses: Vec<_> = declared.iter().map(&mut listen).collect();

    let mut budget = CopyBudget::default();
    let (mut upstreams, mut urls) = (Vec::new(), Vec::new());
    let mut alike = Alike::default();
    for (Declared { name, url, fields }, listen) in declared.into_iter().zip(addresses) {
        if !budget.covers(reader, defaults.bytes()) {
            break;
        }
        let mut settings = defaults.clone();
        settings.apply(reader, &fields);
        let Settings { mut layer, tls, connection, model_prices } = settings;
        layer.metering.has_model_prices = fields.section("model_prices").is_some();
        let url = url.and_then(|node| Some((node, reader.value(node, upstream_url)?)));
        if let Some((_, url)) = &url {
            layer.set_url(url);
        }
        let usage = layer.quotas.take_usage();
        let inherited = layer.for_route();
        let mut levels = vec![layer.metering.clone()];
        let (calls, limits) = layer.finish(reader);
        let routes = fields.section("routes");
        let routes =
            routes.map(|node| routes::read(reader, node, &inherited, &limits.quotas, &mut budget));
        let (routes, of_routes): (Vec<_>, Vec<_>) = routes.into_iter().flatten().unzip();
        levels.extend(of_routes);
        let currency = caps::currency(reader, &levels);
        let policy = alike.share(UpstreamPolicy {
            calls: calls.into(),
            limits,
            routes,
            currency,
            ..Default::default()
        });
        let prices = Prices { table: caps::table_for(currency, price_table), models: model_prices };
        let mut thresholds = rules.clone();
        let alerts = fields.section("alerts");
        let alerts = alerts.map(|node| reader.mapping(node, &alert_rules::IN_UPSTREAM));
        if let Some(node) = alerts.and_then(|alerts| alerts.section("rules")) {
            alert_rules::apply(&mut thresholds, reader, node);
        }

        let Some((node, url)) = url else { continue };
        listeners.check_target(reader, node, &url);
        caps::Reviewed { name: &name, url_at: node, policy: &policy, prices: &prices }
            .check(reader, &levels);
        urls.push(node);
        let tls = tls.finish(reader, &url, fields.section("tls"));
        let usage = usage.iter().map(|&(per, node)| usage::read(reader, node, per, &url)).collect();
        upstreams.push(UpstreamConfig {
            name,
            url,
            hosts: None,
            headers: Default::default(),
            tls,
            listen,
            connection_max_age: connection.connection_max_age,
            protocol: connection.protocol,
            keep_headers: connection.keep_headers,
            policy,
            prices,
            usage,
            thresholds,
        });
    }
    caps::warn_of_twins(reader, &upstreams, &urls);
    upstreams
}

/// Those of `implied` whose hosts have no upstream, as if each had been given by a flag.
fn lacking(
    reader: &mut Reader,
    declared: &[Declared],
    implied: Vec<(String, Url)>,
) -> Vec<(String, Node)> {
    if implied.is_empty() {
        return Vec::new();
    }
    let urls = declared.iter().filter_map(|each| reader.value(each.url?, upstream_url));
    let mut origins: HashSet<_> = urls.map(|url| url.origin()).collect();
    let mut lacking = Vec::new();
    for (mut name, url) in implied.into_iter().filter(|(_, url)| origins.insert(url.origin())) {
        while declared.iter().any(|each| each.name == name) {
            name += "-direct";
        }
        lacking.push((name, Node::flag("--max-spend", url.as_str())));
    }
    lacking
}

/// Each flag's name and URL.
fn read_flags(reader: &mut Reader, flags: &[String]) -> Vec<(String, Node)> {
    let mut read: Vec<(String, Node)> = Vec::new();
    for flag in flags {
        // In a bare URL, the first `=` would be that of its query.
        let Some((given, url)) =
            flag.split_once('=').filter(|(name, _)| !name.contains([':', '?']))
        else {
            let invalid = Invalid::new("is not NAME=URL")
                .help("write it like `--upstream courier=https://api.courier.example`");
            reader.invalid(&Node::flag("--upstream", flag), invalid);
            continue;
        };
        let node = Node::flag("--upstream", given);
        match reader.value(&node, name) {
            Some(name) if read.iter().any(|(other, _)| *other == name) => {
                reader.invalid(&node, Invalid::new("is given twice"));
            }
            Some(name) => {
                let url = Node::flag(&format!("--upstream {name}"), url);
                read.push((name, url));
            }
            None => {}
        }
    }
    read
}

fn declare<'n>(
    reader: &mut Reader,
    section: Option<&'n Node>,
    flags: &'n [(String, Node)],
) -> Vec<Declared<'n>> {
    let entries = section.map(|node| reader.entries(node, SECTION.example)).unwrap_or_default();
    let mut declared = Vec::new();
    for entry in entries {
        let flag = flags.iter().find(|(name, _)| name == entry.name()).map(|(_, url)| url);
        declared.extend(declare_entry(reader, entry, flag));
    }
    for flag in flags {
        if declared.iter().all(|each| each.name != flag.0) {
            declared.push(Declared::by_flag(flag));
        }
    }
    declared
}

fn declare_entry<'n>(
    reader: &mut Reader,
    entry: &'n Entry,
    flag: Option<&'n Node>,
) -> Option<Declared<'n>> {
    let node = &entry.value;
    if let Some(place) =
        where_valid(entry.name(), SUGGESTED).filter(|_| flag.is_none() && is_stray(entry))
    {
        let message = format!("`{}` stands where the name of an upstream should", entry.name());
        let fault = Fault::new("unknown-key", message);
        reader.report_at(&entry.key, fault.help(format!("check the indentation: {place}")));
        return None;
    }
    if let Err(invalid) = name(entry.name()) {
        reader.invalid(&entry.key, invalid);
    }
    let (url, fields) = if node.written().is_some() {
        (flag.or(Some(node)), Fields::default())
    } else {
        let fields = reader.mapping(node, &SECTION);
        let example = "https://api.courier.example";
        (flag.or_else(|| reader.require(node, &fields, "url", example)), fields)
    };
    Some(Declared { name: entry.name().to_owned(), url, fields })
}

/// Whether an entry that is named like a setting is one, and not an upstream called `auth`, say.
fn is_stray(entry: &Entry) -> bool {
    entry.name() == "url"
        || match &entry.value.value {
            Value::Text(text) => !text.contains("://") && !text.contains("${"),
            Value::Map(entries) => entries.iter().all(|each| each.name() != "url"),
            Value::List(_) | Value::Empty => true,
        }
}
