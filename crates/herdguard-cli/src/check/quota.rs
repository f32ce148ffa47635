//! Quotas in the configuration's own keys. Money is text, so that no reader takes it for a float.

use herdguard_config::units::format_duration;
use herdguard_config::{Figure, Spelled, UsageConfig};
use herdguard_core::policy::{self, Per};
use serde::Serialize;

#[derive(Serialize)]
pub struct Quota {
    limit: u64,
    per: &'static str,
    timezone: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    reset_day: Option<u8>,
    on_limit: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    overage: Option<Overage>,
}

#[derive(Serialize)]
struct Overage {
    price: String,
    per: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    currency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_spend: Option<String>,
}

impl From<&policy::Quota> for Quota {
    fn from(quota: &policy::Quota) -> Self {
        Self {
            limit: quota.limit,
            per: quota.per.spelling(),
            timezone: quota.timezone.iana_name().unwrap_or("UTC").to_owned(),
            reset_day: (quota.per == Per::Month).then_some(quota.reset_day),
            on_limit: quota.on_limit.spelling(),
            overage: quota.overage.as_ref().map(|overage| Overage {
                price: overage.price.to_string(),
                per: overage.per,
                currency: overage.currency.clone(),
                max_spend: overage.max_spend.map(|most| most.to_string()),
            }),
        }
    }
}

/// It stands apart from the policy, as without its credentials it cannot be pasted back.
#[derive(Serialize)]
pub struct Usage {
    per: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    every: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    used: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    used_header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining_header: Option<String>,
}

impl From<&UsageConfig> for Usage {
    fn from(UsageConfig { per, endpoint, header }: &UsageConfig) -> Self {
        let endpoint = endpoint.as_ref();
        let pointer = |figure| Some(endpoint.filter(|at| at.figure == figure)?.pointer.clone());
        let header = |figure| Some(header.as_ref().filter(|at| at.0 == figure)?.1.to_string());
        Self {
            per: per.spelling(),
            url: endpoint.map(|endpoint| endpoint.display_url()),
            every: endpoint.map(|endpoint| format_duration(endpoint.every)),
            used: pointer(Figure::Used),
            remaining: pointer(Figure::Remaining),
            used_header: header(Figure::Used),
            remaining_header: header(Figure::Remaining),
        }
    }
}
