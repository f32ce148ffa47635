//! The provider's own count of a quota, as ordinary responses carry it.

use herdguard_config::{Figure, UpstreamConfig};
use herdguard_core::{LimitId, RouteId};
use http::{HeaderMap, HeaderName};
use tokio::time::Instant;

use crate::driver::Guard;

pub(super) struct UsageHeaders(Vec<UsageHeader>);

struct UsageHeader {
    name: HeaderName,
    figure: Figure,
    quota: LimitId,
    limit: u64,
}

impl UsageHeaders {
    pub fn of(config: &UpstreamConfig) -> Self {
        let headers = config.policy.limits.quotas.iter().filter_map(|quota| {
            let usage = config.usage.iter().find(|usage| usage.per == quota.per)?;
            let (figure, name) = usage.header.clone()?;
            let id = LimitId::quota(RouteId::NONE, quota.per);
            Some(UsageHeader { name, figure, quota: id, limit: quota.limit })
        });
        Self(headers.collect())
    }

    pub fn read(&self, guard: &Guard, headers: &HeaderMap, asked_at: Instant) {
        for UsageHeader { name, figure, quota, limit } in &self.0 {
            let text = headers.get(name).and_then(|value| value.to_str().ok());
            if let Some(count) = text.and_then(|text| figure.count(text)) {
                guard.observe_usage(*quota, figure.used(count, *limit), asked_at);
            }
        }
    }
}
