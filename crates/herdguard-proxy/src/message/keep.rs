//! `keep_headers`, and telling the operator of a header that it would have let through.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderMap, HeaderName};

/// Headers that carry a caller's address.
const ADDRESSES: [&str; 7] = [
    "forwarded",
    "x-forwarded-for",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-envoy-external-address",
];

pub fn is_address(name: &str) -> bool {
    ADDRESSES.contains(&name)
}

#[derive(Default)]
pub struct KeptHeaders {
    /// `None` for a host that has no settings.
    upstream: Option<String>,
    names: Vec<HeaderName>,
    /// A bit for each header that the log has told of.
    warned: AtomicU8,
}

impl KeptHeaders {
    pub fn new(upstream: &str, names: &[HeaderName]) -> Self {
        Self { upstream: Some(upstream.to_owned()), names: names.to_vec(), warned: 0.into() }
    }

    /// For working out what a request comes to, with nothing said in the log.
    pub fn unreported<'a>(names: impl Iterator<Item = &'a HeaderName>) -> Self {
        Self { names: names.cloned().collect(), ..Self::default() }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.iter().any(|kept| kept.as_str() == name)
    }

    /// Logs, once for each, the headers that an application may have meant for the API.
    /// `Proxy-Authorization` is one of them, unless the guard was called as a proxy.
    pub fn warn_of_dropped(&self, headers: &HeaderMap, is_proxy_request: bool) {
        let Some(upstream) = &self.upstream else { return };
        let names =
            ADDRESSES.into_iter().chain((!is_proxy_request).then_some("proxy-authorization"));
        let is_news = |&(bit, name): &(usize, &str)| {
            self.warned.load(Relaxed) & 1 << bit == 0
                && headers.contains_key(name)
                && !self.contains(name)
                && self.warned.fetch_or(1 << bit, Relaxed) & 1 << bit == 0
        };
        let news: Vec<_> = names.enumerate().filter(is_news).map(|(_, name)| name).collect();
        if !news.is_empty() {
            let names = news.join(", ");
            tracing::warn!(
                "{upstream}: dropping {names} from requests; if the API needs that, \
                 set `keep_headers: [{names}]`"
            );
        }
    }
}
