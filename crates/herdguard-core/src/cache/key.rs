//! Which requests are the same.
//!
//! The loop guard's fingerprint is no use here: it leaves out most headers on purpose.

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use xxhash_rust::xxh3::xxh3_64;

/// These are new for each request, and do not change its answer. `baggage` is not among them, as
/// applications put their own data in it.
pub const TRACING_HEADERS: [&str; 20] = [
    "traceparent",
    "tracestate",
    "b3",
    "x-b3-traceid",
    "x-b3-spanid",
    "x-b3-parentspanid",
    "x-b3-sampled",
    "x-b3-flags",
    "uber-trace-id",
    "sentry-trace",
    "newrelic",
    "x-amzn-trace-id",
    "x-cloud-trace-context",
    "x-datadog-trace-id",
    "x-datadog-parent-id",
    "x-datadog-sampling-priority",
    "x-datadog-origin",
    "x-datadog-tags",
    "x-request-id",
    "x-correlation-id",
];

/// What a write changes: a path at a host, with any query and for any caller.
///
/// Paths that a lenient server might take for one are the same resource. To confuse two only drops
/// an answer too many.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource(u64);

impl Resource {
    pub fn at(host: &str, path: &str) -> Self {
        let mut name: Vec<u8> = host.bytes().chain(percent_decode_str(path)).collect();
        name.make_ascii_lowercase();
        while name.pop_if(|last| *last == b'/').is_some() {}
        Self(xxh3_64(&name))
    }
}

/// The keys of one resource sort together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub resource: Resource,
    /// A keyed hash of [`RequestView::to_bytes`], so that no credential is kept.
    pub digest: u128,
}

/// A GET as the API sees it, and who it is from.
#[derive(Debug, Clone, Copy)]
pub struct RequestView<'a> {
    pub caller: Option<&'a str>,
    pub tenant: Option<&'a str>,
    /// How the caller addressed the guard, which decides how URLs in the answer are rewritten.
    pub address: &'a str,
    /// The path and the query.
    pub target: &'a str,
    pub headers: &'a HeaderMap,
}

impl RequestView<'_> {
    /// Each part has its length before it, so two views give the same bytes only if they are equal.
    /// The order of different headers does not count, and that of one header's values does.
    pub fn to_bytes(&self) -> Vec<u8> {
        let counts = |name: &str| name != "connection" && !TRACING_HEADERS.contains(&name);
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let mut headers: Vec<_> = headers.filter(|(name, _)| counts(name)).collect();
        headers.sort_by_key(|&(name, _)| name);

        // No caller or tenant has an empty name.
        let labels = [self.caller, self.tenant].map(Option::unwrap_or_default);
        let parts = labels.into_iter().chain([self.address, self.target]).map(str::as_bytes);
        let mut bytes = Vec::with_capacity(512);
        for part in parts.chain(headers.iter().flat_map(|(name, value)| [name.as_bytes(), value])) {
            bytes.extend(part.len().to_le_bytes());
            bytes.extend(part);
        }
        bytes
    }
}
