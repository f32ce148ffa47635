//! Telling whoever is interested of calls to hosts that are not upstreams.

use herdguard_runtime::driver::Identity;

/// A request that the forward proxy passes on with no policy, or a tunnel that it opens.
pub struct UnguardedCall<'a> {
    /// Such as `https://api.example`. A tunnel that carries neither TLS nor HTTP has the scheme `tcp`.
    pub url: &'a str,
    pub is_tunnel: bool,
    pub from: &'a Identity,
}

/// It runs on the call's own task, so it must not block.
pub trait UnguardedObserver: Send + Sync {
    fn on_call(&self, call: &UnguardedCall<'_>);
}
