//! Where a provider is asked for its own count of a quota.

use herdguard_config::{UpstreamConfig, UsageEndpoint};
use herdguard_core::policy::Per;

use super::{Clients, Endpoint};

pub struct UsageSource {
    pub per: Per,
    pub limit: u64,
    pub config: UsageEndpoint,
    pub endpoint: Endpoint,
}

impl UsageSource {
    pub fn all(upstream: &UpstreamConfig, clients: &mut Clients) -> Result<Vec<Self>, String> {
        let mut sources = Vec::new();
        for quota in &upstream.policy.limits.quotas {
            let usage = upstream.usage.iter().find(|usage| usage.per == quota.per);
            if let Some(config) = usage.and_then(|usage| usage.endpoint.clone()) {
                let endpoint = Endpoint::new(&config.url, upstream, clients)?;
                sources.push(Self { per: quota.per, limit: quota.limit, config, endpoint });
            }
        }
        Ok(sources)
    }
}
