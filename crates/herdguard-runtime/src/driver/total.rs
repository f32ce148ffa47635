//! Limits over all upstreams together.
//!
//! Such a limit has a guard of its own. A metered attempt that could leave is admitted there, as a
//! call that reserves what the attempt may cost, and that call is billed when the attempt is.

use std::sync::Arc;

use herdguard_core::policy::UpstreamPolicy;

use super::{Guard, Observer, StoreHandle, random_seed};

/// The name of the guard for the top-level `spend`, in the store and in reports. No upstream can
/// have it.
pub const TOTAL: &str = "*";

impl Guard {
    /// As [`Guard::new`], with a policy from [`UpstreamPolicy::for_total`].
    pub fn for_total(
        name: &str,
        policy: UpstreamPolicy,
        observer: Arc<dyn Observer>,
        store: Option<StoreHandle>,
    ) -> Result<Arc<Self>, std::io::Error> {
        Ok(Self::new(name, Arc::new(policy), random_seed()?, observer, store))
    }

    /// A new handle on the same state, whose calls are also under `total`.
    pub fn under(&self, total: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { policy: Arc::clone(&self.policy), shared: Arc::clone(&self.shared), total })
    }
}
