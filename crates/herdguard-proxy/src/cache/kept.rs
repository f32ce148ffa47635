//! A good answer, in the form in which it waits for an outage.

use std::time::Duration;

use bytes::Bytes;
use http::header::{AGE, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

/// It owns every byte, as a slice of a connection's buffer would keep all of that alive.
pub struct Kept {
    status: StatusCode,
    headers: Vec<(HeaderName, HeaderValue)>,
    body: Bytes,
}

impl Kept {
    pub fn new(status: StatusCode, headers: &HeaderMap) -> Self {
        let copy = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        let headers = headers.iter().filter(|(name, _)| *name != SET_COOKIE).filter_map(copy);
        Self { status, headers: headers.collect(), body: Bytes::new() }
    }

    pub(super) fn with_body(self, body: &[u8]) -> Self {
        Self { body: Bytes::copy_from_slice(body), ..self }
    }

    pub(super) fn bytes(&self) -> u64 {
        let text = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        let list = self.headers.capacity() * size_of::<(HeaderName, HeaderValue)>();
        (list + text.sum::<usize>() + self.body.len()) as u64
    }

    /// Its `Age` adds the time that it had already spent in other caches.
    pub fn response(&self, age: Duration) -> Response<Bytes> {
        let mut response = Response::new(self.body.clone());
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        *headers = self.headers.iter().cloned().collect();
        let before = headers.get(AGE).and_then(|age| age.to_str().ok()?.parse::<u64>().ok());
        headers.insert(AGE, age.as_secs().saturating_add(before.unwrap_or(0)).into());
        response
    }
}
