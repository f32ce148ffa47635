//! The JSON of the admin API, which is a public interface. Times are RFC 3339 in UTC, and money is
//! a decimal string.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use herdguard_core::PauseTarget;
use herdguard_core::suggest::Suggestion;
pub use herdguard_runtime::driver::TOTAL;
use serde::{Deserialize, Serialize};

pub use crate::top::Measure;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub store: Store,
    pub upstreams: Vec<Upstream>,
    /// The limits over all upstreams. An older guard sends none of the fields about money.
    #[serde(default)]
    pub spend: Vec<Spend>,
    #[serde(default)]
    pub price_table: PriceTable,
    /// The top-level `each`. An older guard sends neither this nor `pauses`.
    #[serde(default)]
    pub each: Vec<Each>,
    #[serde(default)]
    pub pauses: Vec<Pause>,
    /// The most called first.
    #[serde(default)]
    pub unguarded_hosts: Vec<UnguardedHost>,
}

/// A host that is not an upstream, as this instance's forward proxy has seen it.
#[derive(Debug, Serialize, Deserialize)]
pub struct UnguardedHost {
    pub host: String,
    pub url: String,
    /// The requests in plain HTTP. Those within its `tunnels` cannot be counted.
    pub calls: u64,
    pub tunnels: u64,
    /// The heaviest few, by their calls and tunnels together.
    pub callers: Vec<HostCaller>,
    pub last_seen: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HostCaller {
    /// Or else its address and `User-Agent`.
    pub name: String,
    pub calls: u64,
}

/// The counts are this instance's, since it started. An upstream's include its routes'.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// `enforce` or `observe`. An older guard sends none of these fields.
    pub mode: String,
    pub would_refuse: u64,
    /// By the refusal's code, with no zeros.
    pub would_refuse_reasons: BTreeMap<String, u64>,
    pub would_time_out: u64,
}

/// The part of `/api/alerts` that `herdguard status` shows.
#[derive(Debug, Deserialize)]
pub struct Alerts {
    pub firing: Vec<FiringAlert>,
}

#[derive(Debug, Deserialize)]
pub struct FiringAlert {
    pub rule: String,
    pub upstream: String,
    pub route: Option<String>,
    pub caller: Option<String>,
    pub summary: String,
}

/// What `herdguard suggest` prints from. Unlike the rest, its form may change in any release.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Suggestions {
    pub fleet_size: u32,
    pub intercepts: bool,
    pub tunnels_unknown_hosts: bool,
    pub apis: Vec<Api>,
}

/// An upstream, or a host that could be one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Api {
    pub name: Option<String>,
    /// With `many_hosts`, its patterns.
    pub url: Option<String>,
    pub many_hosts: bool,
    pub profile: Option<String>,
    pub currency: Option<String>,
    /// Connections whose requests could not be seen.
    pub tunnels: u64,
    /// The calls that were a failed request, sent again by its caller.
    pub repeats: u64,
    /// Its calls were billed by the token.
    pub has_tokens: bool,
    /// An agent kept repeating its tool calls.
    pub has_agent_loop: bool,
    pub limits: Suggestion,
}

/// A caller, a tenant, a job or a route that an operator has paused.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pause {
    pub kind: String,
    pub name: String,
    /// `None` for all upstreams.
    pub upstream: Option<String>,
}

impl Pause {
    pub(super) fn new(target: &PauseTarget, upstream: Option<&str>) -> Self {
        let (kind, name) = (target.kind().to_owned(), target.name().to_owned());
        Self { kind, name, upstream: upstream.map(str::to_owned) }
    }
}

/// The limits are spelled as in the configuration. The counts are this instance's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Each {
    pub kind: String,
    pub concurrency: Option<u32>,
    pub rate: Vec<String>,
    pub quota: Vec<String>,
    pub tokens: Vec<String>,
    pub spend: Vec<String>,
    /// `allow` or `refuse`.
    pub unlabelled: String,
    pub live: usize,
    pub unlabelled_calls: u64,
    pub overflowed_calls: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PriceTable {
    pub date: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Store {
    /// The folder, or the URL without its login.
    pub location: String,
    pub shared: bool,
    pub healthy: bool,
    pub error: Option<String>,
    pub fleet_size: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Upstream {
    pub name: String,
    pub url: String,
    pub paused: bool,
    pub in_flight: u32,
    pub waiting: usize,
    /// Of the calls that match no route.
    #[serde(flatten)]
    pub health: Health,
    pub quotas: Vec<Quota>,
    pub routes: Vec<Route>,
    #[serde(default)]
    pub spend: Vec<Spend>,
    #[serde(flatten)]
    pub costs: Costs,
    #[serde(default)]
    pub each: Vec<Each>,
    /// It has `hosts` in place of a URL.
    #[serde(default)]
    pub many_hosts: bool,
    #[serde(default)]
    pub cache: Option<Cache>,
    /// In the order in which they are tried.
    #[serde(default)]
    pub fallbacks: Vec<Fallback>,
    #[serde(default)]
    pub learned: Vec<Learned>,
    #[serde(flatten)]
    pub observed: Observed,
}

impl Upstream {
    /// Whether any of it is in observe mode, or has had something to report while it was.
    pub fn has_observed(&self) -> bool {
        let mut all = self.routes.iter().map(|route| &route.observed).chain([&self.observed]);
        all.any(|it| it.mode == "observe" || it.would_refuse + it.would_time_out > 0)
    }
}

/// A limit that is in force, and that nobody has set.
#[derive(Debug, Serialize, Deserialize)]
pub struct Learned {
    pub route: Option<String>,
    /// Set on an upstream with `hosts`.
    pub host: Option<String>,
    /// The lanes that it is on, in words.
    pub calls: String,
    /// `rate` or `tokens`, each for a second, or `concurrency`.
    pub measure: String,
    pub limit: f64,
    pub from: String,
    pub why: String,
    pub on_trial: bool,
    pub age_seconds: u64,
}

/// This instance's own. The answers are counted since it started.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cache {
    pub entries: usize,
    pub bytes: u64,
    pub waiting: usize,
    pub joined: u64,
    pub stale: u64,
}

/// What became of the calls that this instance has sent on to it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fallback {
    pub to: String,
    pub served: u64,
    pub failed: u64,
    pub refused: u64,
}

/// Of this instance's calls, since it started.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Costs {
    pub currency: String,
    /// Calls that could cost money, and that the meter could not read.
    pub unmetered: u64,
    /// The dearest first.
    pub models: Vec<Model>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Model {
    /// `None` for calls that name no model.
    pub model: Option<String>,
    pub calls: u64,
    pub estimated_calls: u64,
    /// Those that were charged the default price.
    pub unpriced_calls: u64,
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub cost: String,
}

/// The figures from `used` on are `None` until the store has been reached.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spend {
    pub route: Option<String>,
    pub per: String,
    pub limit: String,
    pub currency: String,
    pub timezone: String,
    pub used: Option<String>,
    pub reserved: Option<String>,
    pub remaining: Option<String>,
    /// These two are always `None` for the cap on one run.
    pub resets_at: Option<String>,
    pub forecast: Option<SpendForecast>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SpendForecast {
    pub per_day: String,
    pub affordable_per_day: String,
    pub projected: String,
    pub runs_out_at: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Route {
    pub name: String,
    #[serde(flatten)]
    pub health: Health,
    #[serde(flatten)]
    pub observed: Observed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Health {
    /// `closed`, `open`, `recovering` or `off`: that of the least restricted lane in recent use.
    pub breaker: String,
    /// The breakers that are open on some lanes, or on all. An older guard does not send it.
    #[serde(default)]
    pub open_breakers: usize,
    pub held: usize,
    pub provider_pauses: usize,
}

/// The figures from `used` on are `None` until the store has been reached.
#[derive(Debug, Serialize, Deserialize)]
pub struct Quota {
    pub route: Option<String>,
    pub per: String,
    pub limit: u64,
    pub timezone: String,
    pub on_limit: String,
    pub currency: Option<String>,
    pub max_spend: Option<String>,
    pub used: Option<u64>,
    pub remaining: Option<u64>,
    pub drift: Option<u64>,
    pub resets_at: Option<String>,
    pub spend: Option<String>,
    pub forecast: Option<Forecast>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Forecast {
    pub per_day: u64,
    pub affordable_per_day: u64,
    pub projected: u64,
    pub runs_out_at: Option<String>,
    pub overage: u64,
    pub spend: Option<String>,
}

/// The heaviest on this instance, each list in the order of `by`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Top {
    /// `None` for all upstreams together.
    pub upstream: Option<String>,
    pub by: Measure,
    pub window_seconds: u64,
    pub spend_window_seconds: u64,
    /// There were too many names to keep them all, so a figure may be short.
    pub approximate: bool,
    pub callers: Vec<TopRow>,
    pub tenants: Vec<TopRow>,
    pub jobs: Vec<TopRow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopRow {
    /// `None` for an unnamed caller, which has the next two instead.
    pub name: Option<String>,
    pub peer: Option<IpAddr>,
    pub user_agent: Option<String>,
    pub calls: u64,
    /// Attempts, so retries count.
    pub failures: u64,
    pub refusals: u64,
    /// By currency.
    pub spend: BTreeMap<String, String>,
}

/// What a client needs in order to use the guard as its proxy.
#[derive(Debug, Serialize, Deserialize)]
pub struct Proxy {
    pub listen: SocketAddr,
    pub hosts: Vec<String>,
    pub unknown_hosts: String,
    /// The local CA in PEM, if the guard intercepts.
    pub certificate: Option<String>,
    /// Whether `listen` speaks TLS. An older guard sends neither of these two.
    #[serde(default)]
    pub tls: bool,
    /// If so, the token that opens the admin API is not one for callers.
    #[serde(default)]
    pub has_admin_token: bool,
}

/// The answer to a pause or a resume.
#[derive(Debug, Serialize, Deserialize)]
pub struct Paused {
    pub name: String,
    pub paused: bool,
    /// If not, it holds on this instance alone until the store is back.
    pub stored: bool,
    pub store_error: Option<String>,
}

/// It has exactly one of the last four.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetPause {
    pub upstream: Option<String>,
    pub caller: Option<String>,
    pub tenant: Option<String>,
    pub job: Option<String>,
    pub route: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PauseSet {
    #[serde(flatten)]
    pub pause: Pause,
    pub paused: bool,
    /// On the upstream, or with none on any.
    pub was_paused: bool,
    pub stored: bool,
    pub store_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetUsed<T = u64> {
    pub used: T,
    pub per: Option<String>,
    pub route: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UsedSet {
    pub name: String,
    pub quota: Quota,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SpendSet {
    pub name: String,
    pub spend: Spend,
}
