//! The life of each upstream's guard, which outlasts any one version of the settings.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use herdguard_config::{Config, UpstreamConfig};
use herdguard_core::policy::Limits;
use herdguard_proxy::Lent;
use herdguard_runtime::driver::{Guard, StoreHandle, random_seed};
use herdguard_runtime::store::{self, Options};
use tokio::task::JoinSet;

use crate::access_log::RequestIds;
use crate::error::ServeError;
use crate::pauses;
use crate::reporters::Reporters;
use crate::side_thread::SideThread;
use crate::totals::Totals;

pub struct Guards {
    store: StoreHandle,
    /// Runs the store's connections, and each guard's syncs.
    store_thread: SideThread,
    pub reporters: Arc<Reporters>,
    /// Includes upstreams that a reload removed, until their calls have ended. One that comes
    /// back meanwhile takes up its old state, as the store cannot tell two guards of it apart.
    by_name: HashMap<String, Lent>,
    totals: Totals,
}

impl Guards {
    pub async fn open(config: &Config, is_embedded: bool) -> Result<Self, ServeError> {
        let instance = format!("{:016x}", random_seed()?);
        let lazy = !config.store_is_written && !config.has_quota();
        let (store_thread, location) = (SideThread::start("sync").await?, config.store.clone());
        let (fleet_size, seed) = (config.fleet_size, random_seed()?);
        let open = async move {
            let store = store::open(&location, Options { instance, lazy }).await?;
            Ok::<_, ServeError>(StoreHandle::start(store, fleet_size, seed).await)
        };
        let store = store_thread.runtime.spawn(open).await.map_err(io::Error::other)??;
        let reporters = Arc::new(Reporters::open(config, is_embedded)?);
        tokio::spawn(Arc::clone(&reporters.access_log).keep_agreeing(store.clone()));
        Ok(Self {
            store,
            store_thread,
            reporters,
            by_name: HashMap::new(),
            totals: Totals::default(),
        })
    }

    /// Starts the guards that `config` lacks, and waits until they have heard from the store.
    pub async fn start_new(&mut self, config: &Config) -> Result<(), ServeError> {
        let running: Vec<_> = self.by_name.values().map(|lent| Arc::clone(&lent.guard)).collect();
        let mut started = Vec::new();
        for upstream in &config.upstreams {
            if !self.by_name.contains_key(&upstream.name) {
                let policy = Arc::clone(&upstream.policy);
                let observer = self.reporters.watch(&upstream.name);
                let store = Some(self.store.clone());
                let _on_store_thread = self.store_thread.runtime.enter();
                let guard = Guard::new(&upstream.name, policy, random_seed()?, observer, store);
                started.push(Arc::clone(&guard));
                self.by_name.insert(upstream.name.clone(), Lent::new(guard));
            }
        }
        for guard in &started {
            guard.ready().await;
        }
        pauses::extend_to(&started, &running).await;
        let (alerts, runtime) = (&self.reporters.alerts, &self.store_thread.runtime);
        self.totals.start_new(config, &self.store, alerts, runtime).await?;
        if RequestIds::are_shared(config) {
            self.reporters.access_log.ids.agree(&self.store).await;
        }
        Ok(())
    }

    fn guards(&self) -> impl Iterator<Item = &Arc<Guard>> {
        self.by_name.values().map(|lent| &lent.guard).chain(self.totals.guards())
    }

    /// Why calls under a quota would be refused from the first, if they would.
    pub fn why_quotas_would_refuse(&self) -> Option<String> {
        let has_ceiling = |limits: &Limits| limits.counted().any(|it| it.ceiling().is_some());
        self.guards().find_map(|guard| {
            let error =
                guard.policy().has_limit(has_ceiling).then(|| guard.status().store_error)??;
            Some(format!(
                "{} has a quota or a spend limit, and this guard cannot count it: {error}",
                guard.name()
            ))
        })
    }

    /// Puts the policies of `config` into force, and gives the guards in its order, and the totals'.
    pub fn adopt(&mut self, config: &Config) -> (Vec<Lent>, Vec<Arc<Guard>>) {
        let totals = self.totals.adopt(config);
        self.reporters.configure(config);
        self.reporters.alerts.configure_totals(config, &totals);
        let lend = |upstream: &UpstreamConfig| {
            let lent = self.by_name.get_mut(&upstream.name)?;
            if *lent.guard.policy() != *upstream.policy {
                lent.guard = lent.guard.reconfigure(Arc::clone(&upstream.policy));
            }
            lent.guard = lent.guard.under(totals.first().cloned());
            lent.configure(config, upstream);
            Some(lent.clone())
        };
        (config.upstreams.iter().filter_map(lend).collect(), totals)
    }

    /// States this process's slots in flight and its rate in the store, and then frees the folder's
    /// lock for a successor. This process goes on using the store. Calling it again does no harm.
    pub async fn share_store(&self) {
        self.store.share().await;
    }

    /// Takes the folder's lock back, after a successor has failed to start.
    pub async fn reclaim_store(&self) {
        self.store.reclaim().await;
    }

    pub fn sweep_caches(&self) {
        self.by_name
            .values()
            .filter_map(|lent| lent.cache.as_ref())
            .for_each(|cache| cache.sweep());
    }

    /// Returns the leases of removed upstreams whose last call has ended.
    pub async fn retire_idle(&mut self) {
        // Once a response has begun, its call holds a slot and no longer the settings.
        let idle = self
            .by_name
            .extract_if(|_, lent| lent.loan.is_last() && lent.guard.load().in_flight == 0);
        leave(idle.map(|(_, lent)| lent.guard)).await;
    }

    pub async fn leave_all(self) {
        self.reporters.stop().await;
        leave(self.guards().cloned()).await;
    }
}

/// All at once, so that a store which is down costs one wait and not one for each.
async fn leave(guards: impl Iterator<Item = Arc<Guard>>) {
    let mut leaving: JoinSet<_> = guards.map(|guard| async move { guard.leave().await }).collect();
    while leaving.join_next().await.is_some() {}
}
