//! What the policies know of a request: hashes and a few facts, never its content.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::label::Labels;
use crate::policy::{RouteId, Timeouts};

/// Identifies a request by its method, path, query, body and credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(pub u64);

/// Identifies whose account a request runs on, without holding the credential.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Credential(pub u64);

/// A request's path with its ids folded, as a hash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint(pub u32);

/// The model that a request names, as a hash. The default stands for a request that names none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Model(pub u32);

/// The provider's own name for the rate limit that a request counts against, as a hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bucket(pub u32);

impl Bucket {
    pub fn named(name: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(name) as u32)
    }
}

/// The program that sent a request, as a hash of its `User-Agent`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client(pub u32);

/// What a request's headers show of its caller's own retries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CallerRetries {
    #[default]
    Unknown,
    /// An SDK that retries unless `x-should-retry` or its twin says not to.
    UnlessForbidden,
    /// An SDK that retries whatever the guard says.
    Regardless,
}

/// What sending a request twice could do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Idempotency {
    #[default]
    Idempotent,
    /// Not idempotent, but it has an `Idempotency-Key`.
    Keyed,
    Unsafe,
    /// It has a precondition that it breaks by succeeding, so a second copy would get a false 412.
    Conditional,
    /// It has a nonce or the like, so the API would reject a second copy as a replay.
    SingleUse,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Request {
    pub route: RouteId,
    pub labels: Labels,
    /// `None` if the request cannot be told from others, which exempts it from the loop guard.
    pub fingerprint: Option<Fingerprint>,
    /// A hash of the headers that the fingerprint leaves out, less those known to be new each time.
    /// One of them may be why the request fails.
    pub other_headers: u32,
    pub credential: Credential,
    pub endpoint: Endpoint,
    pub model: Model,
    /// Known before the response only if a profile says which bucket the request falls in.
    pub bucket: Option<Bucket>,
    pub idempotency: Idempotency,
    pub client: Option<Client>,
    pub caller_retries: CallerRetries,
    /// A POST or a PATCH, which the default timeouts give longer.
    pub is_long_running: bool,
    pub is_json_rpc: bool,
    pub is_graphql: bool,
    /// Its body is still arriving, so an attempt is not sent in full as it leaves.
    pub is_uploading: bool,
    /// How long the caller says that it will wait. It can only lengthen the default timeouts.
    pub announced_timeout: Option<Duration>,
    /// The caller's own deadline. It cannot lengthen a timeout that the user set.
    pub timeout: Option<Duration>,
    /// `timeout` is what an earlier upstream has left of the call's time, and so lengthens nothing.
    pub is_timeout_inherited: bool,
    /// It is in observe mode whatever its route's is, as at a limit over all upstreams.
    pub is_observed: bool,
}

impl Request {
    /// The least that the default timeouts give it.
    pub fn stretch(&self) -> Duration {
        let own = self.timeout.filter(|_| !self.is_timeout_inherited);
        Timeouts::stretch(self.is_long_running, self.announced_timeout.max(own))
    }
}
