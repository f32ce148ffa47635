//! What is known of each provider, as defaults for its settings. `docs/profiles.md` gives the
//! source of each fact.

use super::RetryOn::{self, Status};
use super::{NonIdempotent, PathPattern, Preset};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Profile {
    /// The spelling in the configuration.
    pub name: &'static str,
    /// A leading `*` stands for any start.
    hosts: &'static [&'static str],
    /// Added to the default `retry.when`.
    pub when: &'static [RetryOn],
    pub non_idempotent: NonIdempotent,
    /// It honours an idempotency key under no other name than `Idempotency-Key`.
    pub needs_standard_key: bool,
    /// A GET with one of the `lane_fields` may send a message, as a POST does.
    pub sends_by_get: bool,
    /// The default of `retry.unprocessed`.
    pub unprocessed: &'static [u16],
    /// Added to the default `presets`.
    pub presets: &'static [Preset],
    /// Its calls are metered unless `meter` says otherwise.
    pub is_llm: bool,
    /// The request's fields that choose its lane, besides its account and endpoint.
    pub lane_fields: &'static [&'static str],
    /// Paths, each with the provider's name for its rate limit. The first match wins.
    buckets: &'static [(&'static str, &'static str)],
}

impl Profile {
    pub const NONE: Self = Self {
        name: "none",
        hosts: &[],
        when: &[],
        non_idempotent: NonIdempotent::Unsent,
        needs_standard_key: false,
        sends_by_get: false,
        unprocessed: &[],
        presets: &[],
        is_llm: false,
        lane_fields: &["model"],
        buckets: &[],
    };

    /// Each of these providers applies its rate limit before it acts.
    const PROVIDER: Self = Self { unprocessed: &[429], ..Self::NONE };

    const LLM: Self = Self { is_llm: true, ..Self::PROVIDER };

    pub const ALL: [Self; 9] = [
        Self {
            name: "openai",
            hosts: &["api.openai.com", "*.api.openai.com", "*.openai.azure.com"],
            when: &[Status(409)],
            ..Self::LLM
        },
        Self {
            name: "anthropic",
            hosts: &["api.anthropic.com"],
            when: &[Status(409)],
            unprocessed: &[429, 529],
            ..Self::LLM
        },
        Self {
            name: "gemini",
            hosts: &[
                "generativelanguage.googleapis.com",
                "aiplatform.googleapis.com",
                "*-aiplatform.googleapis.com",
            ],
            ..Self::LLM
        },
        Self {
            name: "stripe",
            // Not `connect.stripe.com`, where an OAuth code can be used only once.
            hosts: &["api.stripe.com", "files.stripe.com", "meter-events.stripe.com"],
            when: &[Status(409)],
            non_idempotent: NonIdempotent::Keyed,
            needs_standard_key: true,
            ..Self::PROVIDER
        },
        Self {
            name: "github",
            hosts: &["api.github.com", "uploads.github.com"],
            buckets: GITHUB_BUCKETS,
            ..Self::PROVIDER
        },
        Self {
            name: "slack",
            hosts: &["slack.com", "www.slack.com", "api.slack.com", "hooks.slack.com"],
            presets: &[Preset::Slack],
            lane_fields: &["channel"],
            sends_by_get: true,
            ..Self::PROVIDER
        },
        Self {
            name: "telegram",
            hosts: &["api.telegram.org"],
            lane_fields: &["chat_id"],
            sends_by_get: true,
            ..Self::PROVIDER
        },
        Self {
            name: "shopify",
            hosts: &["*.myshopify.com"],
            presets: &[Preset::Shopify],
            ..Self::PROVIDER
        },
        Self::NONE,
    ];

    pub fn name(self) -> &'static str {
        self.name
    }

    /// `host` is in lower case, as a parsed URL has it.
    pub fn of_host(host: &str) -> Self {
        let host = host.trim_end_matches('.');
        let is_match = |pattern: &&str| match pattern.strip_prefix('*') {
            Some(end) => host.ends_with(end),
            None => host == *pattern,
        };
        Self::ALL.into_iter().find(|it| it.hosts.iter().any(is_match)).unwrap_or(Self::NONE)
    }

    /// The buckets, by the path that a caller writes to an upstream whose URL has the path `base`.
    pub fn buckets_below(&self, base: &str) -> Vec<(PathPattern, &'static str)> {
        let below = |&(path, name)| Some((PathPattern::new(path).below(base)?, name));
        self.buckets.iter().filter_map(below).collect()
    }
}

const GITHUB_BUCKETS: &[(&str, &str)] = &[
    ("/search/code", "code_search"),
    ("/search", "search"),
    ("/graphql", "graphql"),
    // It is answered even when every limit is spent, so it must share a pause with none of them.
    ("/rate_limit", "rate_limit"),
    ("/scim", "scim"),
    ("/app-manifests/*/conversions", "integration_manifest"),
    ("/repos/*/*/dependency-graph/snapshots", "dependency_snapshots"),
    ("/repos/*/*/dependency-graph/sbom", "dependency_sbom"),
    ("/orgs/*/audit-log", "audit_log"),
    ("/enterprises/*/audit-log", "audit_log"),
    // GitHub Enterprise Server.
    ("/api/v3/search/code", "code_search"),
    ("/api/v3/search", "search"),
    ("/api/v3/rate_limit", "rate_limit"),
    ("/api/graphql", "graphql"),
    ("/", "core"),
];
