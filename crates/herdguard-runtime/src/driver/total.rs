//! Limits over all upstreams together.
//!
//! Such a limit has a guard of its own. A metered attempt that could leave is admitted there, as a
//! call that reserves what the attempt may cost, and that call is billed when the attempt is.

use std::sync::Arc;

use herdguard_core::policy::{Quota, UpstreamPolicy};

use super::{Guard, Observer, StoreHandle, random_seed};

/// The name of the guard for the top-level `spend`, in the store and in reports. No upstream can
/// have it.
pub const TOTAL: &str = "*";

impl Guard {
    /// As [`Guard::new`], for these limits.
    pub fn for_total(
        name: &str,
        limits: &[Quota],
        observer: Arc<dyn Observer>,
        store: Option<StoreHandle>,
    ) -> Result<Arc<Self>, std::io::Error> {
        let policy = Arc::new(UpstreamPolicy::for_total(limits.to_vec()));
        Ok(Self::new(name, policy, random_seed()?, observer, store))
    }

    /// A new handle on the same state, whose calls are also under `total`.
    pub fn under(&self, total: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { policy: Arc::clone(&self.policy), shared: Arc::clone(&self.shared), total })
    }
}
