//! `upstreams`, the `defaults` beneath them and the `--upstream` flags above them.

use std::time::Duration;

use herdguard_core::detect::Thresholds;
use herdguard_core::policy::{Mode, UpstreamPolicy};
use herdguard_core::redact;
use herdguard_meter::{ModelPrice, PriceTable, Prices};
use http::HeaderName;
use url::Url;

use super::alike::Alike;
use super::cache::{self, Cache};
use super::copy_budget::CopyBudget;
use super::declared::{Declared, declare, lacking, read_flags};
use super::each::{self, EachSettings};
use super::headers::{self, kept_header};
use super::hosts::{self, Claimed};
use super::layer::{Layer, POLICY_KEYS};
use super::listeners::Listeners;
use super::spend::Written;
use super::tls::{self, Tls};
use super::{alert_rules, caps, fallback, prices, routes, usage};
use crate::address::upstream_url;
use crate::fault::Fault;
use crate::key::{Section, Shape};
use crate::kind::{choice, duration, list};
use crate::reader::{Fields, Reader};
use crate::shown::Shown;
use crate::table::{Table, keys};
use crate::units::positive_duration;
use crate::yaml::Node;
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
    /// An http or https URL, with an optional path. It may have no credentials, query or fragment,
    /// and may not be the guard itself. An upstream needs `url` or `hosts`.
    "url": Shape::Text;
    /// In place of `url`: a list of hosts and patterns, such as `*.example.com` or `*`. Each host
    /// has a breaker of its own.
    "hosts": Shape::List;
    /// The loopback, private or link-local networks that `hosts` may reach, such as `[10.0.0.0/8,
    /// 127.0.0.1]`
    "allow_networks": Shape::List;
    /// Headers to set on every call in place of the caller's, such as the API's key. They are never
    /// printed. `Host`, `Herdguard-*` and the headers that frame a message cannot be set.
    "headers": Shape::Headers;
    /// An address of its own, on which paths have no prefix
    "listen": Shape::Text;
    /// A call takes the first route that matches it
    "routes": Shape::Sections(&routes::SECTION);
    /// Another upstream that takes its calls in an outage, or a list of them in order
    "fallback": Shape::Sections(&fallback::SECTION);
    /// The upstream's own `rules`, which override the top-level thresholds field by field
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
    /// Limits for each caller, tenant, job, credential or host, or `off`
    "each": Shape::Section(&each::SECTION);
    /// `on` joins identical GETs in flight. With `stale`, the cache also serves the last good
    /// answer in an outage. The default is `off`.
    "cache": Shape::Section(&cache::SECTION);
};

/// What an upstream inherits from `defaults`.
#[derive(Clone)]
struct Settings<'n> {
    layer: Layer<'n>,
    each: EachSettings<'n>,
    cache: Cache<'n>,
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
    fn built_in(reader: &mut Reader, totals: Vec<Written<'n>>, observe: bool) -> Self {
        let mut connection = Connection::default();
        CONNECTION_KEYS.set_defaults(&mut connection, reader);
        Self {
            layer: Layer::built_in(totals, observe),
            each: EachSettings::default(),
            cache: Cache::default(),
            tls: Tls::default(),
            connection,
            model_prices: Vec::new(),
        }
    }

    fn apply(&mut self, reader: &mut Reader, fields: &Fields<'n>) {
        self.layer.apply(reader, fields);
        if let Some(node) = fields.section("each") {
            self.each.apply(reader, node);
        }
        if let Some(node) = fields.section("cache") {
            self.cache.apply(reader, node);
        }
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
        self.layer.bytes() + self.each.bytes() + size_of_val(self.model_prices.as_slice()) + names
    }
}

/// What the top level and the command line give to the upstreams.
pub(super) struct Above<'a> {
    pub rules: &'a Thresholds,
    pub totals: Vec<Written<'a>>,
    pub price_table: &'a PriceTable,
    /// Each `--upstream`.
    pub flags: &'a [String],
    pub observe: bool,
    /// Each becomes an upstream, unless there is one at its host.
    pub implied: Vec<(String, Url)>,
}

/// Also gives the mode of `defaults`.
pub(super) fn read(
    reader: &mut Reader,
    root: &Fields,
    Above { rules, totals, price_table, flags, observe, implied }: Above,
    listeners: &mut Listeners,
) -> (Vec<UpstreamConfig>, Mode) {
    let mut defaults = Settings::built_in(reader, totals, observe);
    if let Some(node) = root.section("defaults") {
        let fields = defaults_fields(reader, node);
        defaults.apply(reader, &fields);
        usage::refuse(reader, defaults.layer.quotas.take_usage());
    }

    let faults = reader.faults();
    let flags = read_flags(reader, flags);
    let mut declared = declare(reader, root.section("upstreams"), &flags, &SECTION);
    let implied = lacking(reader, &declared, implied);
    declared.extend(implied.iter().map(Declared::by_flag));
    let mode = defaults.layer.mode();
    if declared.is_empty()
        && mode == Mode::Enforce
        && reader.faults() == faults
        && !root.is_flawed()
    {
        reader.report(Fault::new("no-upstream", "there is no upstream to guard").help(
            "run `herdguard serve --upstream courier=https://api.courier.example`, or put \
             `upstreams: {courier: https://api.courier.example}` in herdguard.yaml; \
             `--observe` needs none, and lists the hosts that are called",
        ));
    }

    // Every listener must be known before any URL is compared with them.
    let mut listen = |each: &Declared| {
        let owner = format!("the `listen` of `{}`", redact::setting(&each.name));
        listeners.add(reader, &owner, each.fields.get("listen")?)
    };
    let addresses: Vec<_> = declared.iter().map(&mut listen).collect();

    let mut budget = CopyBudget::default();
    let names: Vec<_> = declared.iter().map(|each| each.name.clone()).collect();
    let (mut upstreams, mut urls, mut fallbacks) = (Vec::new(), Vec::new(), Vec::new());
    let (mut alike, mut claimed) = (Alike::default(), Claimed::default());
    for (Declared { name, url, fields }, listen) in declared.into_iter().zip(addresses) {
        if !budget.covers(reader, defaults.bytes()) {
            break;
        }
        let mut settings = defaults.clone();
        settings.apply(reader, &fields);
        let Settings { mut layer, each, cache, tls, connection, model_prices } = settings;
        layer.metering.has_model_prices = fields.section("model_prices").is_some();
        layer.metering.put_under(each.spend(), each.has_tokens());
        let each = each.finish(reader);
        let hosts = hosts::read(reader, &name, &fields, &mut claimed);
        let url = match hosts {
            Some(_) => fields.get("hosts").zip(hosts::stand_in_url()),
            None => url.and_then(|node| Some((node, reader.value(node, upstream_url)?))),
        };
        if let Some((_, url)) = &url {
            layer.set_target(url, hosts.as_ref());
        }
        let mut usage = layer.quotas.take_usage();
        let inherited = layer.for_route();
        let mut levels = vec![layer.metering.clone()];
        let (calls, limits) = layer.finish(reader);
        let of_each = each.iter().flat_map(|each| &each.limits.quotas);
        let quotas: Vec<_> = limits.quotas.iter().chain(of_each).cloned().collect();
        let routes = fields.section("routes");
        let routes =
            routes.map(|node| routes::read(reader, node, &inherited, &quotas, &mut budget));
        let (routes, of_routes): (Vec<_>, Vec<_>) = routes.into_iter().flatten().unzip();
        levels.extend(of_routes);
        let currency = caps::currency(reader, &levels);
        let policy = alike.share(UpstreamPolicy {
            calls: calls.into(),
            limits,
            routes,
            currency,
            each,
            has_many_hosts: hosts.is_some(),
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
        fallbacks.push(fallback::read(reader, &fields));
        let mut tls = tls.finish(reader, &url, fields.section("tls"));
        if let Some(hosts) = &hosts {
            hosts::withhold_certificate(reader, hosts, &mut tls, fields.section("tls"));
            usage.retain(|(_, node)| hosts::allows_usage(reader, node));
        }
        let headers = fields.section("headers").map(|node| headers::of_upstream(reader, node));
        let usage = usage.iter().map(|&(per, node)| usage::read(reader, node, per, &url)).collect();
        upstreams.push(UpstreamConfig {
            name,
            url,
            hosts,
            headers: headers.unwrap_or_default(),
            tls,
            listen,
            connection_max_age: connection.connection_max_age,
            protocol: connection.protocol,
            keep_headers: connection.keep_headers,
            policy,
            cache: cache.finish(reader),
            fallbacks: Vec::new(),
            prices,
            usage,
            thresholds,
        });
    }
    fallback::resolve(reader, &mut upstreams, &fallbacks, &names);
    caps::warn_of_twins(reader, &upstreams, &urls);
    (upstreams, mode)
}

/// As an unknown key, `headers` would be taken for a misspelt `keep_headers`.
fn defaults_fields<'n>(reader: &mut Reader, node: &'n Node) -> Fields<'n> {
    const WITH_HEADERS: Section = Section { keys: &[&DEFAULTS.keys, &["headers"]], ..DEFAULTS };
    let Some(headers) = node.get("headers") else { return reader.mapping(node, &DEFAULTS) };
    let fault = Fault::new("unknown-key", "`headers` in `defaults` would send a key to every API");
    reader.report_at(headers, fault.help("move it to the upstream that the key is for"));
    reader.mapping(node, &WITH_HEADERS)
}
