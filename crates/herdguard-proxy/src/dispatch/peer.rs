//! The other end of a caller's connection, and the labels on its calls.

use std::cell::RefCell;
use std::net::IpAddr;
use std::sync::Arc;

use herdguard_config::CallerConfig;
use herdguard_core::policy::Priority;
use herdguard_runtime::driver::{Identity, MAX_NAME, Name};

use crate::message::claims::{Claim, Claims};

pub struct Peer {
    pub address: Option<IpAddr>,
    /// It reached the guard's listener over TLS.
    pub is_tls: bool,
    /// That of its latest call. The next is nearly always the same, and then allocates nothing.
    latest: RefCell<Option<Arc<Identity>>>,
}

/// It never compares two empty slices: their pointers dangle, and glibc's `memcmp` for AVX-512
/// then takes some 200 ns.
fn holds(name: &Option<Name>, value: &[u8]) -> bool {
    name.as_ref().map_or(value.is_empty(), |name| name.as_str().as_bytes() == value)
}

/// An error never quotes the value, which may be anything.
fn update(name: &mut Option<Name>, value: &[u8], what: &str) -> Result<(), String> {
    if !holds(name, value) {
        let new = (!value.is_empty()).then(|| Name::new(value)).transpose();
        *name = new.map_err(|problem| format!("{what} {problem}"))?;
    }
    Ok(())
}

fn given_twice(what: &str) -> String {
    format!("{what} is given twice, with different values")
}

pub fn asked_priority(claim: Claim<'_>) -> Result<Option<Priority>, String> {
    if claim.value.is_empty() {
        return Ok(None);
    }
    let is_asked =
        |priority: &Priority| claim.value.eq_ignore_ascii_case(priority.name().as_bytes());
    match Priority::ALL.into_iter().find(is_asked) {
        _ if claim.is_contradicted => Err(given_twice("Herdguard-Priority")),
        None => Err("Herdguard-Priority must be high, normal or low".to_owned()),
        asked => Ok(asked),
    }
}

impl Peer {
    pub fn new(address: Option<IpAddr>, is_tls: bool) -> Self {
        Self { address, is_tls, latest: RefCell::default() }
    }

    /// For a request that has not been given an identity.
    pub(super) fn describe(&self, user_agent: &[u8]) -> Option<String> {
        let user_agent = Name::shortened(user_agent);
        Identity { peer: self.address, user_agent, ..Identity::default() }.sender()
    }

    pub(super) fn identity(
        &self,
        claims: &Claims<'_>,
        listed: Option<&CallerConfig>,
        priority: Priority,
    ) -> Result<Arc<Identity>, String> {
        const CALLER: &str = "the caller's name (Herdguard-Caller, the proxy's user or /@NAME)";
        let Claims { token, caller, tenant, job, user_agent, .. } = claims;
        let all = [
            (token, "Herdguard-Token"),
            (caller, CALLER),
            (tenant, "Herdguard-Tenant"),
            (job, "Herdguard-Job"),
        ];
        if let Some((_, what)) = all.iter().find(|(claim, _)| claim.is_contradicted) {
            return Err(given_twice(what));
        }
        let caller = listed.map_or(caller.value, |listed| listed.name.as_bytes());
        let agent =
            if caller.is_empty() { &user_agent[..user_agent.len().min(MAX_NAME)] } else { b"" };

        let mut latest = self.latest.borrow_mut();
        let is_same = |it: &&Arc<Identity>| {
            (it.priority, it.is_listed) == (priority, listed.is_some())
                && holds(&it.caller, caller)
                && holds(&it.tenant, tenant.value)
                && holds(&it.job, job.value)
                && holds(&it.user_agent, agent)
        };
        if let Some(same) = latest.as_ref().filter(is_same) {
            return Ok(Arc::clone(same));
        }
        // Taken out, so that an error does not leave one that is half changed.
        let mut shared = latest.take().unwrap_or_default();
        let identity = Arc::make_mut(&mut shared);
        update(&mut identity.caller, caller, CALLER)?;
        update(&mut identity.tenant, tenant.value, "Herdguard-Tenant")?;
        update(&mut identity.job, job.value, "Herdguard-Job")?;
        if !holds(&identity.user_agent, agent) {
            identity.user_agent = Name::shortened(agent);
        }
        identity.peer = self.address.filter(|_| caller.is_empty());
        identity.priority = priority;
        identity.is_listed = listed.is_some();
        Ok(Arc::clone(latest.insert(shared)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::headers::HeaderFlags;
    use crate::message::headers::tests::headers;

    fn identity(peer: &Peer, pairs: &[(&str, &str)]) -> Result<Arc<Identity>, String> {
        peer.identity(&HeaderFlags::of_request(&headers(pairs)).2, None, Priority::Normal)
    }

    #[test]
    fn an_identity_is_reused_until_a_label_changes() {
        let peer = Peer::new(Some([10, 0, 0, 1].into()), false);
        let acme = [("user-agent", "curl/8"), ("herdguard-tenant", "acme"), ("herdguard-job", "")];
        let first = identity(&peer, &acme).unwrap();
        assert!(Arc::ptr_eq(&first, &identity(&peer, &acme).unwrap()));
        let named = identity(&peer, &[acme[0], ("herdguard-caller", "batch")]).unwrap();
        assert_eq!(named.describe().unwrap(), "batch");
        assert_eq!(first.describe().unwrap(), "10.0.0.1 (curl/8), tenant acme");
    }

    #[test]
    fn a_bad_label_leaves_nothing_behind_for_the_next_call() {
        let peer = Peer::new(Some([10, 0, 0, 1].into()), false);
        identity(&peer, &[]).unwrap();
        let error = identity(&peer, &[("herdguard-caller", "batch"), ("herdguard-job", "a\tb")]);
        assert_eq!(error.unwrap_err(), "Herdguard-Job is not printable UTF-8 text");
        assert_eq!(identity(&peer, &[("herdguard-caller", "batch")]).unwrap().peer, None);
    }
}
