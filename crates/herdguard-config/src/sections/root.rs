//! The top level.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use herdguard_core::detect::Thresholds;

use super::listeners::Listeners;
use super::{Section, access, alert_rules, alerts, forwarding, upstreams};
use crate::address::{host_name, listener, loopback};
use crate::reader::Reader;
use crate::spelling::switch;
use crate::units::{Invalid, parse_count, span_of_time};
use crate::yaml::Node;
use crate::{AccessLogTarget, Config, DEFAULT_ADMIN, Location, Overrides, Secret};

pub(super) const SECTION: Section = Section {
    place: "at the top level",
    example: "upstreams: {courier: https://api.courier.example}",
    keys: &[&[
        "listen",
        "admin",
        "auth",
        "allowed_hosts",
        "workers",
        "drain",
        "store",
        "fleet_size",
        "access_log",
        "intercept",
        "unknown_hosts",
        "proxy",
        "alerts",
        "defaults",
        "upstreams",
    ]],
};

/// The result means something only if the reader finishes without a mistake.
pub(crate) fn read(reader: &mut Reader, root: &Node, overrides: &Overrides) -> Config {
    let fields = reader.mapping(root, &SECTION);
    let auth = fields.section("auth");
    let token = auth.and_then(|node| access::token(reader, node));

    let mut listeners = Listeners::new(auth.is_some());
    let flag = |flag, text: &Option<String>| text.as_ref().map(|text| Node::flag(flag, text));
    let (listen, admin) = (flag("--listen", &overrides.listen), flag("--admin", &overrides.admin));
    let listen = listen.as_ref().or(fields.get("listen"));
    let admin = admin.as_ref().or(fields.get("admin"));
    let (default_listen, default_admin) = (loopback(7480), DEFAULT_ADMIN);
    // Defaults take their ports first, so that a clash is shown at an address that was written.
    if listen.is_none() {
        listeners.add_default("`listen`", default_listen);
    }
    if admin.is_none() {
        listeners.add_default("`admin`", default_admin);
    }
    let listen = listen.and_then(|node| listeners.add(reader, "`listen`", node));
    let admin = admin.and_then(|node| listeners.add(reader, "`admin`", node));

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
    let mut config = Config {
        listen: listen.unwrap_or(default_listen),
        admin: admin.unwrap_or(default_admin),
        token,
        allowed_hosts: allowed_hosts.unwrap_or_default(),
        workers: None,
        drain: Duration::from_secs(30),
        store,
        store_is_written: fields.get("store").is_some(),
        fleet_size: 10,
        access_log: None,
        alerts: alerts::read(reader, &alerts, data_folder.join("alerts")),
        upstreams: upstreams::read(reader, &fields, &overrides.upstreams, &rules, &mut listeners),
        forwarding: forwarding::read(reader, &fields, &listeners),
        data_folder,
    };
    let workers = |text: &str| parse_count(text, 1..=256).map(Some);
    reader.set(&mut config.workers, fields.get("workers"), workers);
    reader.set(&mut config.drain, fields.get("drain"), span_of_time);
    let instances = |text: &str| parse_count(text, 1..=100_000);
    reader.set(&mut config.fleet_size, fields.get("fleet_size"), instances);
    reader.set(&mut config.access_log, fields.get("access_log"), |text| access_log(text, folder));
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
    access::token(reader, node)
}

/// Blind to what the other keys are.
fn lone_key<'n>(reader: &mut Reader, root: &'n Node, key: &str) -> Option<&'n Node> {
    let entries = reader.entries(root, SECTION.example);
    entries.into_iter().find(|entry| entry.name() == key).map(|entry| &entry.value)
}
