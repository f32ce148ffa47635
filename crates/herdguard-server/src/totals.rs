//! The guards of the limits over all upstreams: the top-level `spend`, and the cap on one run.

use std::io;
use std::sync::Arc;

use herdguard_config::Config;
use herdguard_core::policy::UpstreamPolicy;
use herdguard_runtime::driver::{Guard, StoreHandle, TOTAL, random_seed};
use herdguard_runtime::store::{MemoryStore, system_clock};
use tokio::runtime::Handle;

use crate::alerts::Alerts;

/// The name in reports of the cap on one run. No upstream can have it.
const RUN: &str = "this run";

#[derive(Default)]
pub struct Totals {
    /// It stays once a reload has removed the limit, as calls in progress may still settle on it.
    stored: Option<Arc<Guard>>,
    run: Option<Arc<Guard>>,
}

impl Totals {
    /// Starts on `runtime` those that `config` needs, and waits until they have heard from their stores.
    pub async fn start_new(
        &mut self,
        config: &Config,
        store: &StoreHandle,
        alerts: &Alerts,
        runtime: &Handle,
    ) -> io::Result<()> {
        let start = |name, policy, store| {
            let _on_store_thread = runtime.enter();
            Guard::for_total(name, policy, alerts.watch(name), Some(store))
        };
        if self.stored.is_none() && config.has_total() {
            self.stored.insert(start(TOTAL, config.total_policy(), store.clone())?).ready().await;
        }
        if self.run.is_none() && config.run_spend.is_some() {
            let memory = Arc::new(MemoryStore::new(system_clock()));
            let store = runtime.spawn(StoreHandle::start(memory, 1, random_seed()?)).await?;
            let policy =
                UpstreamPolicy::for_total(Vec::from_iter(config.run_spend.clone()), Vec::new());
            self.run.insert(start(RUN, policy, store)?).ready().await;
        }
        Ok(())
    }

    /// Puts `config` into force. Gives the guards that have a limit, each under the next.
    pub fn adopt(&mut self, config: &Config) -> Vec<Arc<Guard>> {
        let policy = config.total_policy();
        if let Some(guard) = self.stored.as_mut().filter(|guard| *guard.policy() != policy) {
            *guard = guard.reconfigure(Arc::new(policy));
        }
        let stored = self.stored.clone().filter(|_| config.has_total());
        let run = self.run.as_ref().map(|run| run.under(stored.clone()));
        run.into_iter().chain(stored).collect()
    }

    pub fn guards(&self) -> impl Iterator<Item = &Arc<Guard>> {
        self.run.iter().chain(&self.stored)
    }
}
