//! Where the provider's own count of a quota is read.

use herdguard_config::{Figure, UpstreamConfig, UsageEndpoint};
use herdguard_core::policy::Per;
use herdguard_runtime::driver::Guard;
use http::{HeaderMap, HeaderName};
use tokio::time::Instant;

use crate::upstream::{Clients, Endpoint};

/// How the provider's count for one quota is read.
pub struct Meter {
    pub per: Per,
    pub limit: u64,
    header: Option<(Figure, HeaderName)>,
    pub endpoint: Option<(UsageEndpoint, Endpoint)>,
}

impl Meter {
    pub fn all(upstream: &UpstreamConfig, clients: &mut Clients) -> Result<Vec<Self>, String> {
        let mut meters = Vec::new();
        for quota in &upstream.policy.limits.quotas {
            let Some(usage) = upstream.usage.iter().find(|usage| usage.per == quota.per) else {
                continue;
            };
            let endpoint = match &usage.endpoint {
                Some(asked) => Some((asked.clone(), Endpoint::new(&asked.url, upstream, clients)?)),
                None => None,
            };
            let header = usage.header.clone();
            meters.push(Self { per: quota.per, limit: quota.limit, header, endpoint });
        }
        Ok(meters)
    }

    /// Takes the count from an ordinary response, if it has one.
    pub fn read_header(&self, guard: &Guard, headers: &HeaderMap, asked_at: Instant) {
        let Some((figure, name)) = &self.header else { return };
        let text = headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(count) = text.and_then(|text| figure.count(text)) {
            guard.observe_usage(self.per, figure.used(count, self.limit), asked_at);
        }
    }
}
