//! The request that a fallback is sent. It is always made from the caller's own, and never from an
//! earlier fallback's.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use herdguard_config::Fallback;
use herdguard_core::HeaderFacts;
use herdguard_core::cache::is_stream;
use herdguard_core::fallback::{body_has_secret, goes_on, rename_in_path};
use herdguard_core::policy::CallPolicy;
use herdguard_meter::rename_model;
use herdguard_runtime::pipeline::{KeptBody, can_edit_body, decode};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Uri, request};

use super::destination::{Addressed, Route};
use crate::message::headers::HeaderFlags;
use crate::message::{CallerBody, ContinueGate};
use crate::settings::Target;

/// The most of a compressed body that is unpacked to look for a key.
const MAX_DECODED: usize = 32 << 20;

/// The caller's request, before the first upstream's attempts took its headers.
pub struct Original<'a> {
    pub head: request::Parts,
    /// How many bytes of the path only chose the upstream.
    pub prefix: usize,
    pub route: &'a Route<'a>,
    pub policy: &'a CallPolicy,
    pub flags: HeaderFlags,
    pub gate: Option<ContinueGate>,
}

pub struct Onward<'a> {
    pub route: Route<'a>,
    pub head: request::Parts,
    pub flags: HeaderFlags,
    pub facts: HeaderFacts,
    pub body: CallerBody,
}

impl Original<'_> {
    /// Reads a body of named fields to its end, if a key or a model is to be looked for in it.
    /// `None` if it breaks off.
    pub async fn read_body(
        &self,
        body: KeptBody<CallerBody>,
        fallback: &Fallback,
    ) -> Option<KeptBody<CallerBody>> {
        let kind = self.head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let kind = kind.unwrap_or_default().to_ascii_lowercase();
        let has_fields = ["json", "urlencoded"].iter().any(|word| kind.contains(word))
            && !self.flags.grpc
            && !is_stream(&self.head.headers);
        if !has_fields || (fallback.same_credentials && fallback.models.is_empty()) {
            return Some(body);
        }
        if let Some(gate) = &self.gate {
            gate.open();
        }
        let idle = self.policy.timeout.idle(Duration::ZERO);
        body.read_on(idle).await.ok()
    }

    /// `None`, with the body untouched, if it has a key that must not go there.
    pub fn for_fallback<'t>(
        &self,
        fallback: &Fallback,
        target: &'t Target,
        body: &mut KeptBody<CallerBody>,
    ) -> Option<Onward<'t>> {
        if !fallback.same_credentials && self.has_secret(&body.start()) {
            return None;
        }
        let mut head = self.head.clone();
        // The first upstream's `headers` are its own, whatever the fallback's credentials.
        let headers = self.head.headers.iter().filter(|(name, value)| {
            !self.route.added.is_some_and(|added| added.sets(name))
                && (fallback.same_credentials || goes_on(name, value))
        });
        head.headers = headers.map(|(name, value)| (name.clone(), value.clone())).collect();
        let added = target.added.as_ref();
        if let Some(added) = added {
            added.set_on(&mut head.headers);
        }
        let renamed = self.rename_model(fallback, &mut head, body);
        let gate = self.gate.clone().filter(|gate| !gate.is_open());
        let body = CallerBody::again(renamed.map_or_else(|| body.take(), Into::into), gate);

        let (mut flags, facts, _) = HeaderFlags::of_request(&head.headers);
        flags.over_tls = self.flags.over_tls;
        let addressed = match self.route.addressed {
            by_prefix @ Addressed::ByPrefix(_) => by_prefix,
            _ => Addressed::ByOthersHost(self.prefix),
        };
        Some(Onward {
            route: Route { target, addressed, added, chosen: None },
            head,
            flags,
            facts,
            body,
        })
    }

    fn has_secret(&self, body: &[u8]) -> bool {
        let content = decode(&self.head.headers, body, MAX_DECODED).unwrap_or(Cow::Borrowed(body));
        body_has_secret(&self.head.headers, &content, self.policy)
    }

    /// Changes the path, and gives the body if that changes too. A signed request is left as it is.
    fn rename_model(
        &self,
        fallback: &Fallback,
        head: &mut request::Parts,
        body: &KeptBody<CallerBody>,
    ) -> Option<Bytes> {
        let query = self.head.uri.query();
        let names =
            query.into_iter().flat_map(|query| url::form_urlencoded::parse(query.as_bytes()));
        let signs_url =
            || names.into_iter().any(|(name, _)| name.to_ascii_lowercase().contains("sig"));
        if fallback.models.is_empty() || !can_edit_body(&self.head.headers) || signs_url() {
            return None;
        }
        let rename = |model: &str| fallback.models.get(model).map(String::as_str);
        let (prefix, path) = self.head.uri.path().split_at_checked(self.prefix)?;
        if let Some(path) = rename_in_path(path, rename) {
            let mark = if query.is_some() { "?" } else { "" };
            let mut parts = head.uri.clone().into_parts();
            parts.path_and_query = [prefix, &path, mark, query.unwrap_or("")].concat().parse().ok();
            head.uri = Uri::from_parts(parts).ok()?;
        }
        let KeptBody::Whole(body) = body else { return None };
        let renamed = rename_model(body, rename)?;
        if let Some(length) = head.headers.get_mut(CONTENT_LENGTH) {
            *length = renamed.len().into();
        }
        Some(renamed.into())
    }
}
