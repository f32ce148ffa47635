//! What all of the guard's outgoing connections have in common.

use std::sync::Arc;

use herdguard_config::{OutboundProxy, TlsConfig};
use herdguard_runtime::trust::Trust;
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::ClientConfig;

use super::no_proxy;
use crate::net::Origin;

pub struct Clients {
    /// Upstreams with the same settings share one, and so one copy of the system's roots.
    tls: Vec<(TlsConfig, Arc<ClientConfig>)>,
    pub(super) proxy: ProxyRules,
}

/// The outbound proxy, with the hosts that are reached directly.
#[derive(Clone)]
pub struct ProxyRules(Option<Arc<(Matcher, String)>>);

impl Clients {
    pub fn new(proxy: Option<&OutboundProxy>) -> Self {
        let proxy =
            proxy.map(|it| (Matcher::builder().all(it.url.as_str()).build(), it.except.clone()));
        Self { tls: Vec::new(), proxy: ProxyRules(proxy.map(Arc::new)) }
    }

    pub(super) fn tls(&mut self, settings: &TlsConfig) -> Result<Arc<ClientConfig>, String> {
        if let Some((_, client)) = self.tls.iter().find(|(known, _)| known == settings) {
            return Ok(Arc::clone(client));
        }
        let client =
            Trust::new(settings.ca_file.as_deref())?.client_with(settings.client.as_ref())?;
        let client = Arc::new(client);
        self.tls.push((settings.clone(), Arc::clone(&client)));
        Ok(client)
    }
}

impl ProxyRules {
    pub(super) fn proxy_for(&self, origin: &Uri) -> Option<Intercept> {
        let ((proxy, except), at) = (self.0.as_deref()?, Origin::of(origin)?);
        proxy.intercept(origin).filter(|_| !no_proxy::covers(except, &at))
    }
}
