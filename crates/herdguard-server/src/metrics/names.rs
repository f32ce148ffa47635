//! Every metric. The names are a public interface, listed in `docs/metrics.md`.

use super::page::Metric;

pub const OUTBOUND: Metric =
    ("outbound_http_requests", "Attempts that left for the upstream, counted when they end.");
pub const UNSENT_ATTEMPTS: Metric =
    ("herdguard_unsent_attempts", "Attempts that got no connection.");
pub const DURATION: Metric = (
    "herdguard_attempt_duration_seconds",
    "Time from the start of an attempt that left to its response's head or its fault.",
);
pub const CALLS: Metric = ("herdguard_calls", "Calls that callers offered.");
pub const REPEATS: Metric = (
    "herdguard_repeated_calls",
    "Calls that were a caller's own retry of a request that had just failed.",
);
pub const RETRIES: Metric = ("herdguard_retries", "Retries that the guard made.");
pub const RETRIES_DENIED: Metric =
    ("herdguard_retries_denied", "Retries that were due when the retry budget was empty.");
pub const REFUSALS: Metric = ("herdguard_refusals", "Calls that the guard refused.");
pub const WOULD_REFUSE: Metric =
    ("herdguard_would_refuse", "Calls sent in observe mode that enforcing would have refused.");
pub const WOULD_TIME_OUT: Metric =
    ("herdguard_would_time_out", "Calls sent in observe mode that a timeout would have cut short.");
pub const OBSERVING: Metric = ("herdguard_observing", "1 while the route is in observe mode.");
pub const UNGUARDED_HOSTS: Metric = (
    "herdguard_unguarded_hosts",
    "Hosts that are not upstreams, and that the forward proxy has reached.",
);
pub const UNAUTHORISED: Metric =
    ("herdguard_auth_failures", "Attempts that the upstream answered with 401 or 403.");
pub const BREAKER_OPENS: Metric = ("herdguard_breaker_opens", "Times that the breaker opened.");
pub const HOLDS: Metric = ("herdguard_holds", "Times that the loop guard put a request on hold.");
pub const BREAKER_STATE: Metric =
    ("herdguard_breaker_state", "1 for the state that the breaker is in.");
pub const OPEN_BREAKERS: Metric =
    ("herdguard_open_breakers", "Breakers that are open, on some lanes or on all.");
pub const HOST_BREAKERS: Metric =
    ("herdguard_open_host_breakers", "Breakers that are open on the hosts of a pattern.");
pub const HELD: Metric = ("herdguard_held_requests", "Requests that the loop guard is holding.");
pub const PROVIDER_PAUSES: Metric =
    ("herdguard_provider_paused_accounts", "Accounts that the provider has asked to wait.");
pub const LEARNED_LIMITS: Metric =
    ("herdguard_learned_limits", "Learned limits that are in force.");
pub const LEARNED_LIMIT: Metric = (
    "herdguard_learned_limit",
    "The lowest of those limits: calls or tokens a second, or calls at once.",
);
pub const IN_FLIGHT: Metric = ("herdguard_in_flight_calls", "Calls in progress at the upstream.");
pub const WAITING: Metric =
    ("herdguard_waiting_calls", "Calls queued for a limit, the breaker or the store.");
pub const PAUSED: Metric = ("herdguard_paused", "1 while an operator has paused the upstream.");
pub const PAUSES: Metric =
    ("herdguard_pauses", "Callers, tenants, jobs and routes that an operator has paused.");
pub const EACH_LIVE: Metric =
    ("herdguard_each_live_labels", "Labels whose allowances under `each` are in memory.");
pub const EACH_UNLABELLED: Metric =
    ("herdguard_each_unlabelled_calls", "Calls that lacked the label of an `each` limit.");
pub const EACH_OVERFLOWED: Metric = (
    "herdguard_each_overflowed_calls",
    "Calls that shared one allowance, as too many labels were live.",
);
pub const QUOTA_LIMIT: Metric = ("herdguard_quota_limit_units", "The quota for one period.");
pub const QUOTA_USED: Metric = (
    "herdguard_quota_used_units",
    "Units that the whole fleet has used in this period, drift included.",
);
pub const QUOTA_DRIFT: Metric =
    ("herdguard_quota_drift_units", "Units that the provider counted and the fleet did not send.");
pub const QUOTA_FORECAST: Metric =
    ("herdguard_quota_forecast_units", "The fleet's demand by the period's end, at its mean pace.");
pub const QUOTA_RESET: Metric =
    ("herdguard_quota_reset_timestamp_seconds", "When the period ends.");
pub const QUOTA_RUNS_OUT: Metric = (
    "herdguard_quota_runs_out_timestamp_seconds",
    "When the limit will be reached, if that is within the period.",
);
pub const SPEND: Metric =
    ("herdguard_quota_spend", "What the fleet's overage has cost in this period.");
pub const SPEND_FORECAST: Metric =
    ("herdguard_quota_forecast_spend", "What the fleet's overage will cost by the period's end.");
pub const MAX_SPEND: Metric =
    ("herdguard_quota_max_spend", "The most that overage may cost in one period.");
pub const COST: Metric = ("herdguard_cost", "What this instance's metered calls have cost.");
pub const TOKENS: Metric = ("herdguard_tokens", "The tokens of this instance's metered calls.");
pub const UNMETERED: Metric = (
    "herdguard_unmetered_calls",
    "Calls that could cost money, and that the meter could not read.",
);
pub const SPEND_LIMIT: Metric = ("herdguard_spend_limit", "The spend limit for one period.");
pub const SPEND_USED: Metric =
    ("herdguard_spend_used", "What the whole fleet has spent in this period.");
pub const SPEND_RESERVED: Metric =
    ("herdguard_spend_reserved", "What is set aside for this instance's calls in progress.");
pub const SPEND_PROJECTED: Metric =
    ("herdguard_spend_forecast", "The spend by the period's end, at its mean pace.");
pub const CACHE_ANSWERS: Metric =
    ("herdguard_cache_answers", "Calls given another call's answer, or a stale one.");
pub const CACHE_ENTRIES: Metric = ("herdguard_cache_entries", "Requests that the cache remembers.");
pub const CACHE_BYTES: Metric = ("herdguard_cache_bytes", "The memory that those entries take.");
pub const CACHE_WAITING: Metric = (
    "herdguard_cache_waiting_calls",
    "Calls that have joined one in flight, and await its answer.",
);
pub const FALLBACK_CALLS: Metric =
    ("herdguard_fallback_calls", "Calls that went on to a fallback, by what became of them there.");
pub const STORE_UP: Metric = ("herdguard_store_up", "1 while the store answers this instance.");
pub const FLEET_SIZE: Metric = ("herdguard_fleet_size", "Instances that share the store.");
pub const ALERTS_FIRING: Metric =
    ("herdguard_alerts_firing", "Alerts that are firing on this instance.");
pub const DELIVERIES: Metric =
    ("herdguard_alert_deliveries", "Alert messages, by what became of them.");
pub const PENDING: Metric =
    ("herdguard_alert_pending_messages", "Alert messages that are waiting to be delivered.");
pub const LOG_DROPS: Metric =
    ("herdguard_access_log_dropped_lines", "Access log lines that could not be written.");
pub const BUILD: Metric = ("herdguard_build_info", "Always 1, with the version as a label.");
