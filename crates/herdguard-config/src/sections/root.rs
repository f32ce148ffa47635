//! The top level.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use herdguard_core::detect::Thresholds;
use herdguard_meter::PriceTable;

use super::each::{self, EachSettings};
use super::listeners::Listeners;
use super::upstreams::Above;
use super::{
    access, alert_rules, alerts, callers, caps, forwarding, prices, spend, tls, upstreams,
};
use crate::address::{host_name, listener, loopback};
use crate::key::{Section, Shape};
use crate::kind::{count, duration};
use crate::reader::Reader;
use crate::spelling::switch;
use crate::table::{Table, keys};
use crate::units::{Invalid, duration_or_zero};
use crate::yaml::Node;
use crate::{AccessLogTarget, Config, DEFAULT_ADMIN, Location, Overrides, Secret, llm_hosts};

pub(super) const SECTION: Section = Section {
    place: "at the top level",
    example: "upstreams: {courier: https://api.courier.example}",
    keys: &[&KEYS, &forwarding::KEYS, &SECTION_KEYS],
    listed_first: &["upstreams", "defaults"],
    ..Section::MAPPING
};

const KEYS: Table<Config> = keys! {
    /// The address for callers
    "listen": Shape::Text, default "127.0.0.1:7480";
    /// The address of the admin API
    "admin": Shape::Text, default "127.0.0.1:7481";
    /// Tokens, or `none`. A listener that is not on loopback needs one or the other.
    "auth": Shape::Section(&access::SECTION);
    /// A certificate with which every listener speaks TLS
    "listen_tls": Shape::Section(&tls::LISTEN);
    /// The services that call, by name, up to 1,000. Names follow the rule for upstreams. `default`
    /// gives the `priority` and `upstreams` of callers that are unnamed or not listed.
    "callers": Shape::Named(&callers::SECTION);
    /// Public DNS names that a request's `Host` may have, on every listener. IP addresses and
    /// private names always pass, and with a token any name does.
    "allowed_hosts": Shape::List;
    /// Threads that serve callers, 1 to 256. The default is the number of cores, but at most 8.
    workers: count(1..=256usize).optional();
    /// How long calls in progress may take to finish on SIGTERM or SIGINT, or after `serve
    /// --replace`. If it is not set, a guard that is replaced has `10m`.
    drain: duration(duration_or_zero), default "30s";
    /// Where rates, quotas, breakers, holds and pauses are kept: a folder, or a Redis URL for a
    /// fleet. A folder serves one guard at a time. `memory`, `none`, `off` and the like are
    /// refused; write `./memory` for a folder of that name.
    "store": Shape::Text, default "herdguard-data";
    /// The number of instances that a guard assumes until it has reached its Redis, 1 to 100,000
    fleet_size: count(1..=100_000u32), default 10;
    /// `stdout` or a file, for a line of JSON on each attempt or refusal. `-` and `stderr` are
    /// refused.
    "access_log": Shape::Text, default "off";
    /// Money in a period for all upstreams together, such as `200 USD/day`, or a list of limits
    "spend": Shape::Sections(&spend::SECTION);
    /// Money over all upstreams for each caller, tenant, job, credential or host
    "each": Shape::Section(&each::TOTAL);
    /// The path of a newer copy of genai-prices' data file, to use in place of the built-in one
    "price_table": Shape::Text;
};

const SECTION_KEYS: Table<()> = keys! {
    /// Channels, and the detectors' rules
    "alerts": Shape::Section(&alerts::SECTION);
    /// Settings for every upstream
    "defaults": Shape::Section(&upstreams::DEFAULTS);
    /// The APIs to guard, by name, each with a URL or with settings. A name has at most 64 ASCII
    /// letters, digits, `-`, `_` and `.`.
    "upstreams": Shape::Named(&upstreams::SECTION);
};

/// The result means something only if the reader finishes without a mistake.
pub(crate) fn read(
    reader: &mut Reader,
    root: &Node,
    overrides: &Overrides,
    file: Option<&Path>,
    env: &dyn Fn(&str) -> Option<String>,
) -> Config {
    let fields = reader.mapping(root, &SECTION);
    let auth = fields.section("auth").map(|node| access::read(reader, node)).unwrap_or_default();
    let callers = callers::read(reader, fields.section("callers"), &auth);
    let listen_tls = fields.section("listen_tls");

    let mut listeners = Listeners::new(&auth, callers.may_need_token());
    let flag = |flag, text: &Option<String>| text.as_ref().map(|text| Node::flag(flag, text));
    let (listen, admin) = (flag("--listen", &overrides.listen), flag("--admin", &overrides.admin));
    let listen = listen.as_ref().or(fields.get("listen"));
    let admin = admin.as_ref().or(fields.get("admin"));
    let varies =
        |node: &Node| node.span.is_none() || node.written().is_some_and(|text| text.contains("${"));
    let identifying_file = file.filter(|_| !listen.into_iter().chain(admin).any(varies));
    let (default_listen, default_admin) = (loopback(7480), DEFAULT_ADMIN);
    // Defaults take their ports first, so that a clash is shown at an address that was written.
    if listen.is_none() {
        listeners.add_default("`listen`", default_listen);
    }
    if admin.is_none() {
        listeners.add_default("`admin`", default_admin);
    }
    let listen = listen.and_then(|node| listeners.add(reader, "`listen`", node));
    let admin = admin.and_then(|node| listeners.add_admin(reader, node));

    let allowed_hosts = fields.section("allowed_hosts").map(|node| reader.values(node, host_name));
    let folder = reader.folder();
    let default_store = folder.join("herdguard-data");
    let mut store = Location::Folder(default_store.clone());
    reader.set(&mut store, fields.get("store"), |text| store_location(text, folder));
    let data_folder = match &store {
        Location::Folder(folder) => folder.clone(),
        Location::Redis(_) => default_store,
    };
    let alerts = fields.section("alerts").map(|node| reader.mapping(node, &alerts::SECTION));
    let (alerts, mut rules) = (alerts.unwrap_or_default(), Thresholds::default());
    if let Some(node) = alerts.section("rules") {
        alert_rules::apply(&mut rules, reader, node);
    }
    let mut price_table = PriceTable::built_in();
    reader.set(&mut price_table, fields.get("price_table"), |text| prices::table(text, folder));
    let total = fields.section("spend").map(|node| spend::read(reader, node, None));
    let (total, mut each) = (total.unwrap_or_default(), EachSettings::of_total());
    if let Some(node) = fields.section("each") {
        each.apply(reader, node);
    }
    let stored: Vec<_> = total.iter().cloned().chain(each.spend()).collect();
    let max_spend = flag("--max-spend", &overrides.max_spend);
    let run = max_spend.as_ref().and_then(|node| Some((reader.value(node, spend::for_run)?, node)));
    let above = Above {
        rules: &rules,
        totals: stored.iter().chain(&run).cloned().collect(),
        price_table: &price_table,
        flags: &overrides.upstreams,
        observe: overrides.observe,
        implied: if run.is_some() { llm_hosts::all(env) } else { Vec::new() },
    };
    let faults = reader.faults();
    let (upstreams, mode) = upstreams::read(reader, &fields, above, &mut listeners);
    let is_complete = reader.faults() == faults && !fields.is_flawed();

    let mut config = Config {
        listen: listen.unwrap_or(default_listen),
        admin: admin.unwrap_or(default_admin),
        identifying_file: identifying_file.map(Path::to_owned),
        token: auth.token,
        admin_token: auth.admin_token,
        callers: callers.finish(reader, is_complete.then_some(&upstreams)),
        listen_tls: listen_tls.and_then(|node| tls::server_certificate(reader, node)),
        each: each.finish(reader),
        drain_is_written: fields.get("drain").is_some(),
        allowed_hosts: allowed_hosts.unwrap_or_default(),
        store,
        store_is_written: fields.get("store").is_some(),
        access_log: None,
        alerts: alerts::read(reader, &alerts, data_folder.join("alerts")),
        upstreams,
        forwarding: forwarding::read(reader, &fields, &listeners, mode),
        data_folder,
        thresholds: rules,
        spend: total.iter().map(|(limit, _)| limit.clone()).collect(),
        run_spend: run.map(|(limit, _)| limit),
        price_table,
        // `KEYS` fills these in.
        workers: None,
        drain: Duration::ZERO,
        fleet_size: 0,
    };
    KEYS.set_defaults(&mut config, reader);
    KEYS.read(&mut config, reader, &fields);
    reader.set(&mut config.access_log, fields.get("access_log"), |text| access_log(text, folder));
    if let Some((_, node)) = stored.first() {
        caps::warn_of_tunnels(reader, node, config.forwarding.unknown_hosts);
    }
    config.alerts.proxy.clone_from(&config.forwarding.proxy);
    config
}

fn store_location(text: &str, folder: &Path) -> Result<Location, Invalid> {
    let is_word = |word| text.eq_ignore_ascii_case(word);
    if switch(text).is_ok() || ["memory", ":memory:", "none"].into_iter().any(is_word) {
        return Err(Invalid::new("is not a folder or a Redis URL").help(
            "leave `store` out, and nothing is written until there is a rate, quota or pause to \
             keep; for a folder of this name, put `./` before it",
        ));
    }
    Location::parse(text, folder).map_err(|why| Invalid::new(format!("cannot be used: {why}")))
}

fn access_log(text: &str, folder: &Path) -> Result<Option<AccessLogTarget>, Invalid> {
    match switch(text) {
        Ok(false) => Ok(None),
        _ if text.eq_ignore_ascii_case("stdout") => Ok(Some(AccessLogTarget::Stdout)),
        Err(_) if text != "-" && !text.eq_ignore_ascii_case("stderr") => {
            Ok(Some(AccessLogTarget::File(folder.join(text).components().collect())))
        }
        _ => Err(Invalid::new("is not a place for the access log")
            .help("write `stdout`, a file such as `./access.log`, or `off`")),
    }
}

pub(crate) fn admin_address(reader: &mut Reader, root: &Node) -> Option<SocketAddr> {
    let node = lone_key(reader, root, "admin")?;
    reader.value(node, listener)
}

pub(crate) fn admin_token(reader: &mut Reader, root: &Node) -> Option<Secret> {
    let node = lone_key(reader, root, "auth").filter(|node| !node.is_empty())?;
    access::first_token(reader, node, &["admin_token", "token"])
}

pub(crate) fn caller_token(reader: &mut Reader, root: &Node) -> Option<Secret> {
    let node = lone_key(reader, root, "auth").filter(|node| !node.is_empty())?;
    access::first_token(reader, node, &["token"])
}

pub(crate) fn listen_certificate(reader: &mut Reader, root: &Node) -> Option<PathBuf> {
    let node = lone_key(reader, root, "listen_tls").filter(|node| !node.is_empty())?;
    tls::server_cert_file(reader, node)
}

/// Finds one top-level key, without checking the others.
fn lone_key<'n>(reader: &mut Reader, root: &'n Node, key: &str) -> Option<&'n Node> {
    let entries = reader.entries(root, SECTION.example);
    entries.into_iter().find(|entry| entry.name() == key).map(|entry| &entry.value)
}
