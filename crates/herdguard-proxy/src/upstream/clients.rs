//! What all of the guard's outgoing connections have in common.

use std::sync::Arc;

use herdguard::config::{Config, TlsConfig};
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::ClientConfig;

use super::tls;

pub struct Clients {
    /// Upstreams with the same settings share one, and so one copy of the system's roots.
    tls: Vec<(TlsConfig, Arc<ClientConfig>)>,
    proxy: Option<Matcher>,
}

impl Clients {
    pub fn new(config: &Config) -> Self {
        let proxy = config.forwarding.proxy.as_ref();
        let proxy = proxy.map(|it| Matcher::builder().all(it.url.as_str()).no(&it.except).build());
        Self { tls: Vec::new(), proxy }
    }

    pub(super) fn tls(&mut self, settings: &TlsConfig) -> Result<Arc<ClientConfig>, String> {
        if let Some((_, client)) = self.tls.iter().find(|(known, _)| known == settings) {
            return Ok(Arc::clone(client));
        }
        let client = Arc::new(tls::client(settings)?);
        self.tls.push((settings.clone(), Arc::clone(&client)));
        Ok(client)
    }

    pub(super) fn proxy_for(&self, origin: &Uri) -> Option<Intercept> {
        self.proxy.as_ref()?.intercept(origin)
    }
}
