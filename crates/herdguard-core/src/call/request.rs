//! What the policies know of a request: hashes and a few facts, never its content.

use std::time::Duration;

use crate::policy::RouteId;

/// Identifies a request by its method, path, query, body and credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(pub u64);

/// Identifies whose account a request runs on, without holding the credential.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Credential(pub u64);

/// What sending a request twice could do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Idempotency {
    #[default]
    Idempotent,
    /// Not idempotent, but it has an `Idempotency-Key`.
    Keyed,
    Unsafe,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Request {
    pub route: RouteId,
    /// `None` if the request cannot be told from others, which exempts it from the loop guard.
    pub fingerprint: Option<Fingerprint>,
    pub credential: Credential,
    pub idempotency: Idempotency,
    /// The caller's own deadline. It can only shorten `timeout.total`.
    pub timeout: Option<Duration>,
}
