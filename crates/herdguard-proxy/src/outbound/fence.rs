//! Keeping calls to a pattern's hosts away from addresses that are not public.

use std::net::SocketAddr;

use herdguard_core::Fault;
use herdguard_runtime::pipeline::Failure;
use ipnet::IpNet;

use super::clients::ProxyRules;
use super::failure::in_dialling;
use crate::net::reach::{self, Barred};
use crate::net::{Origin, lookup};

/// What all the hosts of one upstream share.
pub struct Fence {
    pub(super) allowed: Vec<IpNet>,
    pub(super) proxy: ProxyRules,
}

impl Fence {
    /// The addresses that may be dialled. The name must not be looked up again to dial them, as it
    /// could by then lead elsewhere.
    pub(super) async fn addresses(&self, origin: &Origin) -> Result<Vec<SocketAddr>, Failure> {
        let mut found = lookup::resolve(&origin.host, origin.port).await.map_err(in_dialling)?;
        let mut barred = None;
        found.retain(|&address| {
            reach::check_public(address, &self.allowed).map_err(|why| barred = Some(why)).is_ok()
        });
        match barred {
            Some(barred) if found.is_empty() => Err(Failure::new(Fault::Connect, barred)),
            _ => Ok(found),
        }
    }
}

pub fn barred_by(failure: &Failure) -> Option<Barred> {
    failure.error.downcast_ref().copied()
}
