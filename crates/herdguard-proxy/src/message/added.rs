//! `headers`: what the guard sets on an upstream's requests, in place of the caller's own.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use super::mask::Keys;

pub struct AddedHeaders {
    headers: HeaderMap,
    /// `None` if none of them is a key.
    pub keys: Option<Arc<Keys>>,
}

impl AddedHeaders {
    pub fn new(headers: &HeaderMap) -> Option<Self> {
        let mut headers = headers.clone();
        // This keeps them out of `Debug` output, and out of HTTP/2's compression tables.
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        let keys = Keys::among(&headers).map(Arc::new);
        (!headers.is_empty()).then_some(Self { headers, keys })
    }

    pub fn sets(&self, name: &HeaderName) -> bool {
        self.headers.contains_key(name)
    }

    pub fn set_on(&self, request: &mut HeaderMap) {
        let mut previous = None;
        for (name, value) in &self.headers {
            if previous.replace(name) == Some(name) {
                request.append(name, value.clone());
            } else {
                request.insert(name, value.clone());
            }
        }
    }
}
