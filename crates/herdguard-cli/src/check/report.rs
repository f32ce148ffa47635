//! The report of `check`. Its JSON form is a public interface.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use herdguard_config::units::format_duration;
use herdguard_config::{
    Channel, Charge, Config, ConfigError, Loaded, Location, Mistake, Shown, Spelled,
    UpstreamConfig, Warning, WorstCase, show_cache, show_caller, show_each, show_policy,
    show_price, show_spend, show_usage,
};
use herdguard_core::policy::{
    CallPolicy, Priority, Profile, Quota, RoutePolicy, Timeouts, UpstreamPolicy,
};
use serde::Serialize;

use super::notes::{self, Note};

#[derive(Serialize)]
struct Finding {
    rule: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
}

impl From<&Warning> for Finding {
    fn from(warning: &Warning) -> Self {
        let Warning { rule, message, file, line } = warning.clone();
        Self { rule, message, file, line }
    }
}

impl From<&Mistake> for Finding {
    fn from(mistake: &Mistake) -> Self {
        let (message, file) = (mistake.summary(), mistake.file.clone());
        Self { rule: mistake.rule, message, file, line: mistake.line }
    }
}

/// The report on a configuration that cannot be used.
#[derive(Serialize)]
pub struct ErrorReport {
    findings: Vec<Finding>,
}

impl ErrorReport {
    pub fn new(error: &ConfigError) -> Self {
        Self { findings: error.mistakes().iter().map(Finding::from).collect() }
    }

    pub fn invalid(message: String) -> Self {
        Self { findings: vec![Finding { rule: "invalid-value", message, file: None, line: None }] }
    }
}

#[derive(Serialize)]
pub struct Report {
    findings: Vec<Finding>,
    pub notes: Vec<Note>,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    /// `token` or `none`.
    pub auth: &'static str,
    /// What opens the admin API: `admin_token`, `token` or `none`.
    pub admin_auth: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen_tls: Option<ListenTls>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub callers: BTreeMap<String, Shown>,
    /// Without its login.
    pub store: String,
    pub fleet_size: u32,
    /// Whether `fleet_size` applies.
    #[serde(skip)]
    pub shared: bool,
    /// By kind alone, as the rest of a channel is secret.
    pub alert_channels: Vec<&'static str>,
    pub intercept: bool,
    pub unknown_hosts: &'static str,
    pub proxy: Option<Proxy>,
    /// The limits over all upstreams, and the most that they allow in a day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spend: Option<Shown>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spend_per_day: Option<Cost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<Shown>,
    /// If any upstream is priced by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_table: Option<PriceTable>,
    pub upstreams: Vec<Upstream>,
}

#[derive(Serialize)]
pub struct ListenTls {
    cert_file: String,
    key_file: String,
}

/// Empty if the file says nothing of callers.
fn show_callers(Config { callers, .. }: &Config) -> BTreeMap<String, Shown> {
    let default = &callers.default;
    let is_set = !callers.listed.is_empty()
        || default.upstreams.is_some()
        || default.priority != Priority::default();
    let all = callers.listed.iter().chain([default]).filter(|_| is_set);
    all.map(|caller| (caller.name.clone(), show_caller(caller))).collect()
}

#[derive(Serialize)]
pub struct PriceTable {
    pub date: String,
}

fn uses_table(upstream: &UpstreamConfig) -> bool {
    let meters_tokens = |id| upstream.policy.calls_on(id).metering.reads_tokens();
    upstream.prices.table.is_some() && upstream.policy.route_ids().any(meters_tokens)
}

#[derive(Serialize)]
pub struct Proxy {
    /// Without its login.
    url: String,
    except: Vec<String>,
}

impl Report {
    pub fn new(Loaded { config, warnings }: &Loaded) -> Self {
        let auth = if config.token.is_some() { "token" } else { "none" };
        Self {
            findings: warnings.iter().map(Finding::from).collect(),
            notes: notes::of(config),
            listen: config.listen,
            admin: config.admin,
            auth,
            admin_auth: if config.admin_token.is_some() { "admin_token" } else { auth },
            listen_tls: config.listen_tls.as_ref().map(|tls| ListenTls {
                cert_file: tls.cert_file.display().to_string(),
                key_file: tls.key_file.display().to_string(),
            }),
            callers: show_callers(config),
            store: config.store.to_string(),
            fleet_size: config.fleet_size,
            shared: matches!(config.store, Location::Redis(_)),
            alert_channels: config.alerts.channels.iter().map(Channel::kind).collect(),
            intercept: config.forwarding.intercept,
            unknown_hosts: config.forwarding.unknown_hosts.spelling(),
            proxy: config.forwarding.proxy.as_ref().map(|proxy| Proxy {
                url: proxy.display_url(),
                except: proxy.except.split_terminator(',').map(str::to_owned).collect(),
            }),
            spend: show_spend(&config.spend),
            spend_per_day: WorstCase::of_total(&config.spend).map(Cost::from),
            each: show_each(&config.each),
            price_table: (config.upstreams.iter().any(uses_table))
                .then(|| PriceTable { date: config.price_table.date().to_owned() }),
            upstreams: config.upstreams.iter().map(|it| Upstream::new(it, &config.spend)).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Upstream {
    pub name: String,
    pub url: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_networks: Vec<String>,
    /// Their names alone, as a value is a key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<String>,
    pub listen: Option<SocketAddr>,
    pub protocol: &'static str,
    pub keep_headers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<Shown>,
    /// With those of its fallbacks, in the order in which they are tried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fallback: Vec<Fallback>,
    pub policy: Shown,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lanes: Option<Lanes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<Shown>,
    pub usage: Vec<Shown>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub model_prices: BTreeMap<String, Shown>,
    pub worst_case: WorstCaseReport,
    pub routes: Vec<Route>,
    /// Comments on `policy`, such as how its defaults differ from the same values written out.
    #[serde(skip)]
    pub notes: Vec<&'static str>,
}

#[derive(Serialize)]
pub struct Fallback {
    to: String,
    same_credentials: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    models: BTreeMap<String, String>,
}

fn notes_on_policy(policy: &UpstreamPolicy) -> Vec<&'static str> {
    let Timeouts { attempt, total, idle, .. } = policy.calls.timeout;
    let mut notes = Vec::new();
    if [attempt, total, idle].contains(&None) {
        notes.push("A timeout that is not set gives a POST, a PATCH or an event stream 10m.");
    }
    if policy.limits.concurrency.is_none() {
        notes.push("The default concurrency counts only calls that await their response's head.");
    }
    if !policy.each.is_empty() {
        notes.push("The worst case is for all labels together, which `each` does not bound.");
    }
    notes
}

fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl Upstream {
    fn new(upstream: &UpstreamConfig, total: &[Quota]) -> Self {
        let policy = &upstream.policy;
        Self {
            name: upstream.name.clone(),
            url: upstream.display_url(),
            hosts: texts(upstream.hosts.iter().flat_map(|hosts| &hosts.patterns)),
            allow_networks: texts(upstream.hosts.iter().flat_map(|hosts| &hosts.allow_networks)),
            headers: texts(upstream.headers.keys()),
            listen: upstream.listen,
            protocol: upstream.protocol.spelling(),
            keep_headers: texts(&upstream.keep_headers),
            cache: upstream.cache.as_ref().map(show_cache),
            fallback: (upstream.fallbacks.iter().cloned())
                .map(|it| Fallback {
                    to: it.to,
                    same_credentials: it.same_credentials,
                    models: it.models,
                })
                .collect(),
            policy: show_policy(&policy.calls, &policy.limits),
            lanes: Lanes::of(&policy.calls),
            each: show_each(&policy.each),
            usage: upstream.usage.iter().map(show_usage).collect(),
            model_prices: (upstream.prices.models.iter())
                .map(|(name, price)| (name.clone(), show_price(price)))
                .collect(),
            worst_case: WorstCase::of_upstream(policy, total).into(),
            notes: notes_on_policy(policy),
            routes: policy.routes.iter().map(|route| Route::new(policy, route, total)).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Route {
    pub name: String,
    pub path: String,
    /// Empty means every method.
    pub methods: Vec<String>,
    pub cost: u64,
    pub policy: Shown,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lanes: Option<Lanes>,
    pub worst_case: WorstCaseReport,
}

impl Route {
    fn new(upstream: &UpstreamPolicy, route: &RoutePolicy, total: &[Quota]) -> Self {
        Self {
            name: route.name.clone(),
            path: route.path.to_string(),
            methods: texts(&route.methods),
            cost: route.cost,
            policy: show_policy(&route.calls, &route.limits),
            lanes: Lanes::of(&route.calls),
            worst_case: WorstCase::of_route(upstream, route, total).into(),
        }
    }
}

/// The part of a profile that no key sets.
#[derive(Serialize)]
pub struct Lanes {
    fields: Vec<String>,
    buckets: BTreeSet<&'static str>,
}

impl Lanes {
    fn of(calls: &CallPolicy) -> Option<Self> {
        (calls.profile != Profile::NONE).then(|| Self {
            fields: calls.lane_fields.clone(),
            buckets: calls.buckets.iter().map(|&(_, name)| name).collect(),
        })
    }
}

#[derive(Serialize)]
pub struct WorstCaseReport {
    pub attempts: u8,
    pub wait: String,
    wait_seconds: f64,
    /// `None` means no limit.
    pub calls_per_day: Option<u64>,
    pub cost_per_day: Vec<Cost>,
    /// A call that costs more than it reserved can pass that cost.
    pub has_estimates: bool,
    /// Calls that the meter cannot read come on top of it, with no bound.
    pub has_unmetered: bool,
    /// Whether the cost is an overage, and not what a `spend` limit would cap.
    #[serde(skip)]
    pub is_overage: bool,
}

#[derive(Serialize)]
pub struct Cost {
    /// `None` means no limit.
    pub amount: Option<String>,
    pub currency: Option<String>,
}

impl From<WorstCase> for WorstCaseReport {
    fn from(worst: WorstCase) -> Self {
        Self {
            attempts: worst.attempts,
            wait: format_duration(worst.wait),
            wait_seconds: worst.wait.as_secs_f64(),
            calls_per_day: worst.calls_per_day,
            cost_per_day: worst.cost_per_day.into_iter().map(Cost::from).collect(),
            has_estimates: worst.has_estimates,
            has_unmetered: worst.has_unmetered,
            is_overage: !worst.is_priced,
        }
    }
}

impl From<Charge> for Cost {
    fn from(Charge { amount, currency }: Charge) -> Self {
        Self { amount: amount.map(|amount| amount.to_string()), currency }
    }
}
