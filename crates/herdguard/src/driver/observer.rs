//! The one stream from which everything that reports on the guard reads.

use herdguard_core::Event;
use herdguard_core::policy::UpstreamPolicy;
use http::{HeaderValue, Method, Uri};

/// Receives every decision. It runs on the call's own task, so it must not block.
pub trait Observer: Send + Sync {
    fn observe(&self, event: &Event, context: &Context<'_>);
}

/// What an event's ids stand for.
pub struct Context<'a> {
    pub upstream: &'a str,
    pub policy: &'a UpstreamPolicy,
    /// The request whose call set the event off.
    pub subject: Option<&'a Subject>,
    /// For `StoreDown`, the cause.
    pub detail: Option<&'a str>,
}

/// Enough of a request to name it later. Most calls never are, so the name is made on demand.
#[derive(Clone)]
pub struct Subject {
    method: Method,
    uri: Uri,
    prefix: usize,
    traceparent: Option<HeaderValue>,
}

impl Subject {
    /// The first `prefix` bytes of the path only chose the upstream.
    pub fn new(method: Method, uri: Uri, prefix: usize) -> Self {
        Self { method, uri, prefix, traceparent: None }
    }

    pub fn traced(self, traceparent: Option<HeaderValue>) -> Self {
        Self { traceparent, ..self }
    }

    /// The caller's W3C trace context, as it was sent.
    pub fn traceparent(&self) -> Option<&str> {
        self.traceparent.as_ref()?.to_str().ok()
    }

    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The method, path and query, without secrets.
    pub fn label(&self) -> String {
        let path = self.uri.path().get(self.prefix..).unwrap_or_default();
        herdguard_core::label(&self.method, path, self.uri.query().unwrap_or_default())
    }
}

impl Context<'_> {
    /// `courier`, or `courier/reserve` for an event on a route.
    pub fn place(&self, event: &Event) -> String {
        match self.policy.route(event.route) {
            Some(route) => format!("{}/{}", self.upstream, route.name),
            None => self.upstream.to_owned(),
        }
    }

    pub fn request(&self) -> String {
        self.subject.map_or_else(|| "a request".to_owned(), Subject::label)
    }
}
