//! Everything that reports on the guard. All of it reads the one stream of events.

use std::sync::{Arc, Weak};

use axum::Router;
use herdguard_config::Config;
use herdguard_core::Event;
use herdguard_runtime::driver::{CachedAnswer, Context, Journal, Observer};
use tokio::time::sleep;

use crate::access_log::AccessLog;
use crate::alerts::Alerts;
use crate::costs::Costs;
use crate::counters::Counts;
use crate::dashboard::Dashboard;
use crate::error::ServeError;
use crate::learned::LaneLabels;
use crate::metrics;
use crate::shared::Shared;
use crate::top::Top;
use crate::traces::Traces;
use crate::traffic::SAMPLE_EVERY;
use crate::unguarded::Unguarded;

pub struct Reporters {
    journal: Arc<Journal>,
    pub access_log: Arc<AccessLog>,
    pub alerts: Arc<Alerts>,
    pub counts: Arc<Counts>,
    pub unguarded: Arc<Unguarded>,
    pub costs: Arc<Costs>,
    pub top: Arc<Top>,
    pub lanes: Arc<LaneLabels>,
    dashboard: Arc<Dashboard>,
    traces: Option<Arc<Traces>>,
}

struct All<const N: usize>([Arc<dyn Observer>; N]);

impl Reporters {
    pub fn open(config: &Config, is_embedded: bool) -> Result<Self, ServeError> {
        let access_log = AccessLog::open(config).map_err(ServeError::Setup)?;
        Ok(Self {
            journal: Arc::default(),
            alerts: Alerts::open(config, Arc::clone(&access_log.ids)).map_err(ServeError::Setup)?,
            access_log,
            counts: Arc::default(),
            unguarded: Arc::default(),
            costs: Arc::default(),
            top: Arc::default(),
            lanes: Arc::default(),
            dashboard: Arc::default(),
            traces: Traces::open(config, is_embedded),
        })
    }

    /// The observer for an upstream whose guard is about to start.
    pub fn watch(&self, upstream: &str) -> Arc<dyn Observer> {
        let always = Arc::new(All([
            self.counts.watch(upstream),
            self.alerts.watch(upstream),
            self.costs.watch(upstream),
            self.top.watch(upstream),
            self.dashboard.watch(upstream),
            Arc::clone(&self.lanes) as _,
            Arc::clone(&self.access_log) as _,
            Arc::clone(&self.journal) as _,
        ]));
        match &self.traces {
            Some(traces) => Arc::new(All([always, Arc::clone(traces) as _])),
            None => always,
        }
    }

    /// At the start and after each reload, once the guards of `config` exist.
    pub fn configure(&self, config: &Config) {
        self.access_log.configure(config);
        self.alerts.configure(config);
        self.counts.configure(config);
        self.unguarded.forget_guarded(config);
        self.costs.forget_removed();
        self.top.forget_removed();
        self.dashboard.configure(config);
        self.traces.iter().for_each(|traces| traces.configure(config));
    }

    /// Starts the background work, on the main thread. Alerts start later, once the previous guard
    /// has given up its own.
    pub fn start(&self, shared: &Arc<Shared>) {
        self.dashboard.start(shared);
        tokio::spawn(sample_traffic(Arc::downgrade(shared)));
    }

    /// What each of them serves at the admin address.
    pub fn routes(&self, shared: &Arc<Shared>) -> Router {
        self.alerts
            .routes()
            .merge(metrics::routes(shared, &self.alerts))
            .merge(self.dashboard.routes(shared))
    }

    /// After the drain, while the guards can still reach the store.
    pub async fn stop(&self) {
        match &self.traces {
            Some(traces) => tokio::join!(self.alerts.stop(), traces.stop()).0,
            None => self.alerts.stop().await,
        }
        self.access_log.stop();
    }
}

async fn sample_traffic(shared: Weak<Shared>) {
    while let Some(()) = shared.upgrade().map(|shared| shared.sample_traffic()) {
        sleep(SAMPLE_EVERY).await;
    }
}

impl<const N: usize> Observer for All<N> {
    fn observe(&self, events: &[Event], context: &Context<'_>) {
        self.0.iter().for_each(|observer| observer.observe(events, context));
    }

    fn on_cached(&self, answer: &CachedAnswer, context: &Context<'_>) {
        self.0.iter().for_each(|observer| observer.on_cached(answer, context));
    }
}
