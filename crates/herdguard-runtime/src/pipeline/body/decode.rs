//! Undoes `Content-Encoding` on a copy of a body, for the rules to read. SDKs ask for compression,
//! so an error's JSON often comes compressed.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{GzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

/// `None` for an unknown coding, damaged data, or more than `limit` bytes.
pub fn decode<'a>(headers: &HeaderMap, body: &'a [u8], limit: usize) -> Option<Cow<'a, [u8]>> {
    let Some(coding) = headers.get(CONTENT_ENCODING) else { return Some(body.into()) };
    let reader: Box<dyn Read> = match coding.to_str().ok()?.trim().to_ascii_lowercase().as_str() {
        "identity" => return Some(body.into()),
        "gzip" | "x-gzip" => Box::new(GzDecoder::new(body)),
        "deflate" => Box::new(ZlibDecoder::new(body)),
        // This marks a "large window" of up to 1 GiB, which is no part of HTTP's Brotli.
        "br" if body.first().is_some_and(|byte| byte & 0x7f == 0x11) => return None,
        "br" => Box::new(brotli_decompressor::Decompressor::new(body, 4096)),
        _ => return None,
    };
    let mut decoded = Vec::new();
    reader.take(limit as u64 + 1).read_to_end(&mut decoded).ok()?;
    (decoded.len() <= limit).then_some(decoded.into())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    #[test]
    fn a_body_is_decoded_up_to_the_limit_only() {
        let mut packed = Vec::new();
        GzEncoder::new(&[7; 1000][..], Compression::fast()).read_to_end(&mut packed).unwrap();
        let gzip = HeaderMap::from_iter([(CONTENT_ENCODING, "GZIP".parse().unwrap())]);
        assert_eq!(decode(&gzip, &packed, 1000).as_deref(), Some(&[7; 1000][..]));
        assert_eq!(decode(&gzip, &packed, 999), None);
        assert_eq!(decode(&gzip, b"not gzip", 1000), None);
    }
}
