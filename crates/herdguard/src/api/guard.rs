//! The handle on one upstream's state.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use herdguard_config::{Callers, UpstreamConfig};
use herdguard_core::RouteId;
use herdguard_runtime::driver::{self, Identity};
#[cfg(feature = "tower")]
use herdguard_runtime::pipeline::Pipeline;

use crate::{Builder, Call, Refusal, SetupError};

/// Guards the calls to one upstream.
///
/// Clones are cheap and share all limits, so make one guard for each upstream and pass it round.
#[derive(Clone)]
pub struct Guard {
    pub(super) upstream: Arc<Running>,
    /// Set by [`Guard::route`].
    pub(super) route: Option<RouteId>,
    pub(super) identity: Arc<Identity>,
    /// Set by [`Guard::priority`], after which a caller's name no longer changes it.
    pub(super) has_own_priority: bool,
}

pub(super) struct Running {
    pub(super) config: UpstreamConfig,
    pub(super) callers: Arc<Callers>,
    pub(super) driver: Arc<driver::Guard>,
    #[cfg(feature = "tower")]
    pub(super) pipeline: Pipeline,
    total: Option<Arc<Total>>,
    closed: AtomicBool,
}

/// The limits over all the upstreams of one configuration.
pub(super) struct Total {
    driver: Arc<driver::Guard>,
    /// How many of those have not been shut down.
    open: AtomicUsize,
}

impl Total {
    pub(super) fn new(driver: Arc<driver::Guard>, upstreams: usize) -> Self {
        Self { driver, open: upstreams.into() }
    }
}

impl Guard {
    pub(super) fn new(
        config: UpstreamConfig,
        callers: Arc<Callers>,
        driver: &driver::Guard,
        total: Option<Arc<Total>>,
    ) -> Self {
        let driver = driver.under(total.as_ref().map(|total| Arc::clone(&total.driver)));
        let identity =
            Arc::new(Identity { priority: callers.default.priority, ..Identity::default() });
        let running = Running {
            #[cfg(feature = "tower")]
            pipeline: Pipeline::new(Arc::clone(&driver), &config),
            config,
            callers,
            driver,
            total,
            closed: AtomicBool::new(false),
        };
        Self { upstream: Arc::new(running), route: None, identity, has_own_priority: false }
    }

    /// Begins to set up a guard in code. Guards with one name and one Redis share their limits.
    pub fn builder(name: &str) -> Builder {
        Builder::new(name)
    }

    /// The upstream's name.
    pub fn name(&self) -> &str {
        &self.upstream.config.name
    }

    /// Begins to describe a call of any async operation.
    ///
    /// `key` tells the loop guard which calls are the same, so it should name the operation and
    /// its arguments, as `track/5512` does. It appears in the log, so keep secrets out of it.
    pub fn call(&self, key: &str) -> Call {
        Call::new(self.clone(), key)
    }

    /// A handle on the same guard whose calls all take the route of this name.
    ///
    /// HTTP requests find their route by method and path. An operation has neither.
    ///
    /// # Errors
    ///
    /// If the upstream has no such route.
    pub fn route(&self, name: &str) -> Result<Self, SetupError> {
        let routes = &self.upstream.config.policy.routes;
        match routes.iter().find(|route| route.name == name) {
            Some(route) => Ok(Self { route: Some(route.id), ..self.clone() }),
            None => Err(unknown("route", name, routes.iter().map(|route| route.name.as_str()))),
        }
    }

    /// Returns unspent leases to the store, and refuses new calls on every clone from now on.
    ///
    /// It does not wait for calls in progress, so let those end first. A guard that is only dropped
    /// is like one that crashed: the quota units that it had leased count as used.
    pub async fn shutdown(&self) {
        let was_open = !self.upstream.closed.swap(true, Ordering::Relaxed);
        self.upstream.driver.leave().await;
        if let Some(total) = self.upstream.total.as_ref().filter(|_| was_open)
            && total.open.fetch_sub(1, Ordering::Relaxed) == 1
        {
            total.driver.leave().await;
        }
    }

    pub(super) fn check_open(&self) -> Result<(), Refusal> {
        if self.upstream.closed.load(Ordering::Relaxed) {
            return Err(Refusal::new(self.name(), None));
        }
        Ok(())
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("name", &self.name()).finish_non_exhaustive()
    }
}

pub(super) fn unknown<'a>(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> SetupError {
    let known = known.collect::<Vec<_>>().join(", ");
    SetupError::new(format!("there is no {kind} called {name:?}; the {kind}s are [{known}]"))
}
