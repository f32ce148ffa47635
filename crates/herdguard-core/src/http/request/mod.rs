//! Describing an HTTP request to the policies.
//!
//! Fingerprints, credentials and lanes are shared through the store, so instances of different
//! versions must compute the same values.
//!
//! This runs on every call. It reads the headers, the path, the query and the body once each, and
//! allocates nothing. A body is read again only if it has parts to leave out of its fingerprint, or
//! if nothing else surely names the account.

mod authorization;
mod body;
mod caller;
mod fields;
mod fingerprint;
mod headers;
mod json;
mod jwt;
mod nested;
mod path;
mod role;
#[cfg(test)]
mod tests;

use http::Method;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::body::Body;
use self::fields::FieldFacts;
pub use self::headers::HeaderFacts;
use self::path::PathFacts;
pub use self::path::endpoint_label;
use self::role::Role;
use crate::call::{Credential, Endpoint, Idempotency, Model, Request};
use crate::policy::{CallPolicy, Profile, RouteId};

/// The parts of an HTTP request that identify it.
#[derive(Debug, Clone, Copy)]
pub struct HttpRequest<'a> {
    pub method: &'a Method,
    /// With the host before it, if that is not the upstream's own.
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a HeaderFacts,
    /// The body, or a prefix of fixed length. `None` if too little has arrived to tell.
    pub body: Option<&'a [u8]>,
}

/// The parts of a lane that its path does not show, as the request spells them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LaneNames<'a> {
    /// The operation, where one path serves many.
    pub operation: Option<&'a [u8]>,
    pub model: Option<&'a [u8]>,
}

/// Hashes are chained through the seed, so no two splits of the same bytes collide.
fn chain(hash: u64, bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, hash)
}

/// The hash of one part of an account. The parts are summed, so that their order does not matter.
fn account_part(bytes: &[u8]) -> u64 {
    chain(2, bytes)
}

/// A short hash that is never 0, which stands for none.
fn narrow(hash: u64) -> u32 {
    (hash as u32).max(1)
}

fn model_part(name: &[u8]) -> u64 {
    chain(3, name)
}

/// What stands before and after the first `mark`.
pub(crate) fn split_at_byte(bytes: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    let (before, after) = bytes.split_at(bytes.iter().position(|&byte| byte == mark)?);
    Some((before, &after[1..]))
}

impl<'a> HttpRequest<'a> {
    pub fn describe(&self, route: RouteId, policy: &CallPolicy) -> Request {
        self.describe_with_names(&[], route, policy).0
    }

    /// `start` is as much of the body as has arrived. It is read only if `body` is `None`.
    pub fn describe_with_names(
        &self,
        start: &'a [u8],
        route: RouteId,
        policy: &CallPolicy,
    ) -> (Request, LaneNames<'a>) {
        let headers = self.headers;
        let body = Body::new(self.body.unwrap_or(start), self.body.is_some(), headers);
        let fields = FieldFacts::of(self.query, &body, policy);
        let path = PathFacts::of(self.method, self.path);

        let (credential, outside_fields) = self.account(&fields, &path, &body);
        let loops = policy.loops.as_ref().filter(|_| self.body.is_some());
        let fingerprint =
            loops.map(|loops| fingerprint::of(self, outside_fields, &body, &fields, loops));

        let operation =
            headers.operation().or(fields.operation()).or_else(|| body.xml_rpc_method());
        let endpoint = operation.map_or(path.endpoint, |name| chain(path.endpoint, name));
        // Azure goes by the deployment in the path, whatever the body says.
        let model = path.model.map(|name| (name, model_part(name))).or(fields.model);

        let other_headers =
            headers.others.wrapping_add(headers.likely_credentials).wrapping_add(headers.session);
        let request = Request {
            route,
            fingerprint,
            other_headers: other_headers as u32,
            credential,
            endpoint: Endpoint(narrow(endpoint)),
            model: Model(model.map_or(0, |(_, hash)| narrow(hash))),
            idempotency: self.idempotency(&fields, &body, &policy.profile),
            client: headers.caller.client,
            caller_retries: headers.caller.retries(),
            is_long_running: matches!(*self.method, Method::POST | Method::PATCH),
            is_json_rpc: fields.is_json_rpc(),
            is_graphql: fields.is_graphql,
            announced_timeout: headers.caller.timeout.max(fields.long_poll),
            ..Request::default()
        };
        (request, LaneNames { operation, model: model.map(|(name, _)| name) })
    }

    /// The account, and the part of it that a fingerprint starts from.
    ///
    /// A name such as `client_id` or `token` is as often the subject of a request as its
    /// credential. Each subject taken for an account would slip past a provider's pause, so the
    /// doubtful kinds count only where nothing surer does.
    fn account(
        &self,
        fields: &FieldFacts<'_>,
        path: &PathFacts<'_>,
        body: &Body<'_>,
    ) -> (Credential, u64) {
        let headers = self.headers;
        let outside = headers.credentials.wrapping_add(fields.query_credentials);
        let sure = outside.wrapping_add(fields.credentials).wrapping_add(path.credentials);
        if sure != 0 {
            return (Credential(sure), outside);
        }
        let in_path = if fields.is_json_rpc() { path.any_keys } else { path.likely_keys };
        let likely = headers
            .likely_credentials
            .wrapping_add(fields.likely_credentials)
            .wrapping_add(nested::account(body))
            .wrapping_add(in_path);
        if likely != 0 {
            return (Credential(likely), headers.likely_credentials);
        }
        match fields.login() {
            Some(user) => (Credential(user), 0),
            None => (Credential(headers.session), headers.session),
        }
    }

    fn idempotency(
        &self,
        fields: &FieldFacts<'_>,
        body: &Body<'_>,
        profile: &Profile,
    ) -> Idempotency {
        let (method, headers) = (self.method, self.headers);
        let has_precondition = headers.has_precondition
            || fields.has(Role::Precondition)
            || (fields.has(Role::Revision) && method.is_idempotent());
        let may_send = profile.sends_by_get && fields.model.is_some();
        let has_key = headers.has_standard_key
            || (headers.idempotency_key().is_some() && !profile.needs_standard_key);
        if headers.has_nonce || fields.is_single_use(headers) || body.has_soap_nonce() {
            Idempotency::SingleUse
        } else if has_precondition && !method.is_safe() {
            Idempotency::Conditional
        } else if method.is_idempotent() && !may_send {
            Idempotency::Idempotent
        } else if has_key {
            Idempotency::Keyed
        } else {
            Idempotency::Unsafe
        }
    }
}
