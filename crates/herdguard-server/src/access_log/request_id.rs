//! The `request_id` of a line. A plain hash would give away a short secret in the request to anyone
//! who tried them all, so it is keyed. The key is in the store, which keeps it for the whole fleet.

use std::sync::Arc;

use arc_swap::ArcSwap;
use aws_lc_rs::hmac;
use herdguard_config::{Config, Location};
use herdguard_core::Fingerprint;
use herdguard_core::sync::{FactWrite, MAX_EXACT, When};
use herdguard_runtime::driver::{StoreHandle, random_seed};

const FACT: &str = "request-id-key";

pub struct RequestIds(ArcSwap<Key>);

struct Key {
    text: String,
    hmac: hmac::Key,
}

impl Key {
    fn new(text: String) -> Self {
        Self { hmac: hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes()), text }
    }
}

impl RequestIds {
    /// With a key of its own, until it has agreed on one.
    pub fn new() -> std::io::Result<Self> {
        let text = format!("{:016x}{:016x}", random_seed()?, random_seed()?);
        Ok(Self(ArcSwap::from_pointee(Key::new(text))))
    }

    /// Whether the key has to be the store's. A fleet's alerts take their ids from it, as one
    /// instance may resolve what another announced.
    pub fn are_shared(config: &Config) -> bool {
        let is_fleet = !matches!(config.store, Location::Folder(_));
        config.access_log.is_some() || (is_fleet && !config.alerts.channels.is_empty())
    }

    /// Takes the store's key, or gives the store this one if it has none.
    pub async fn agree(&self, store: &StoreHandle) {
        let own = self.0.load().text.clone();
        let written = store.write_fact(FactWrite::new(FACT, own, MAX_EXACT, When::MISSING)).await;
        if let Some(fact) = written.ok().and_then(|written| written.fact) {
            self.0.store(Arc::new(Key::new(fact.value)));
        }
    }

    pub fn of(&self, request: Fingerprint) -> String {
        let tag = hmac::sign(&self.0.load().hmac, &request.0.to_be_bytes());
        let start = tag.as_ref().first_chunk().copied().unwrap_or_default();
        format!("{:016x}", u64::from_be_bytes(start))
    }
}
