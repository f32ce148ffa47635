//! A copy of a request's headers, which every call makes and only a retry reads.
//!
//! A clone of each name and value would count a reference to it, and later release that. Copying
//! their bytes into one buffer costs less.

use http::{HeaderMap, HeaderName, HeaderValue};

/// Enough for the headers of most SDKs.
const USUAL_SIZE: usize = 1024;

/// A line for each header: whether it is sensitive, its name, a colon and its value. No name holds a
/// colon, and no value a line feed.
#[derive(Default)]
pub struct PackedHeaders(Vec<u8>);

impl PackedHeaders {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut bytes = Vec::with_capacity(USUAL_SIZE);
        for (name, value) in headers {
            bytes.push(value.is_sensitive().into());
            bytes.extend_from_slice(name.as_ref());
            bytes.push(b':');
            bytes.extend_from_slice(value.as_bytes());
            bytes.push(b'\n');
        }
        Self(bytes)
    }

    pub fn unpack(&self) -> HeaderMap {
        let header = |line: &[u8]| {
            let (&is_sensitive, line) = line.split_first()?;
            let colon = line.iter().position(|&byte| byte == b':')?;
            let mut value = HeaderValue::from_bytes(&line[colon + 1..]).ok()?;
            value.set_sensitive(is_sensitive == 1);
            Some((HeaderName::from_lowercase(&line[..colon]).ok()?, value))
        };
        self.0.split(|&byte| byte == b'\n').filter_map(header).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::headers::tests::headers;

    #[test]
    fn every_name_that_either_version_of_http_allows_comes_back() {
        let names = (0..=u8::MAX).flat_map(|byte| {
            [HeaderName::from_bytes(&[byte]), HeaderName::from_lowercase(&[byte])]
        });
        let sent: HeaderMap = names.flatten().map(|name| (name, 1.into())).collect();
        assert_eq!(PackedHeaders::of(&sent).unpack(), sent);
    }

    #[test]
    fn headers_come_back_whole_and_in_order() {
        let mut sent = headers(&[("b", "a: b"), ("host", ""), ("a", "1"), ("a", "\t2")]);
        let mut key = HeaderValue::from_bytes(b"caf\xe9").unwrap();
        key.set_sensitive(true);
        sent.append("x-key", key);
        let again = PackedHeaders::of(&sent).unpack();
        assert!(again.iter().eq(&sent));
        assert!(again["x-key"].is_sensitive() && !again["b"].is_sensitive());
    }
}
